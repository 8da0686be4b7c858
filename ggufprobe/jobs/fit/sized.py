"""What `fit` knows of one row: its entry, and what the prediction and the choice need besides."""

from typing import NamedTuple

from ggufprobe.engine.dry_run import Placed
from ggufprobe.header.model_file import ModelFile
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings


class Sized(NamedTuple):
    entry: Entry  # named after its file alone
    asked: Settings
    model: object  # equal for the formats of one model
    source: ModelFile | None = None  # the file that was named; None for a number of weights
    recipe: str | None = None  # the format that the source would be turned into
    header: ModelFile | None = None  # in that format, if the engine could size it
    placed: list[Placed] | None = None
    reads: dict[int, dict[str, float]] | None = None  # the bytes that decoding a token reads, by depth and pool
    failed: bool = False  # for another cause than a file that is newer than the engine
