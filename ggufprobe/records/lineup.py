"""Several records side by side."""

from typing import Literal

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.machine import Machine
from ggufprobe.records.section import Section
from ggufprobe.records.speed import Phase


class Source(Section):
    """One record, one build in a llama-bench file, or the baseline records taken together."""

    source: str  # its label
    tool: Literal["ggufprobe", "llama-bench"] = "ggufprobe"
    created: str | None = None
    runs: int = 1
    machine: Machine | None = None


class Standing(Section):
    """One source's speed on one workload, beside that of the first source that ran it."""

    source: str
    model: str
    test: str
    phase: Phase
    tokens_per_s: Estimate
    parallel: int = 1
    threads: int | None = None
    settings: dict[str, str] = {}
    runs: int = 1
    matched_by: Literal["fingerprint", "size"] | None = None
    against: str | None = None  # the source that `ratio` is taken over
    against_tokens_per_s: float | None = None
    ratio: Estimate | None = None  # its interval covers the noise between runs
    bandwidth_ratio: float | None = None
    explained: float | None = None  # log(bandwidth_ratio) ÷ log(ratio), kept within 0 and 1
    fails_below: float | None = None  # the ratio under which the gate fails
    gate: Literal["ok", "unclear", "slower"] | None = None


class RecentRun(Section):
    """A run in the data folder. `report` takes its name in place of a path."""

    name: str
    command: str
    created: str
    status: str
    models: list[str]


class Lineup(Section):
    """What `report` makes of several records, or of none."""

    sources: list[Source] = []
    standings: list[Standing] = []
    fail_slower_percent: float | None = None
    recent: list[RecentRun] = []
