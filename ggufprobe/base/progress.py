"""How a job tells its caller what it is doing, without printing."""

from collections.abc import Callable
from typing import NamedTuple


class Step(NamedTuple):
    """Work under way. It replaces the previous step."""

    text: str
    fraction: float | None = None
    seconds_left: float | None = None


class Note(NamedTuple):
    """Something to keep on screen, such as where a file was written."""

    text: str


Progress = Callable[[Step | Note], None]


def silent(event: Step | Note) -> None:
    """The default callback."""
