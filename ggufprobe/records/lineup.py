"""Several records side by side."""

from collections import defaultdict
from collections.abc import Collection, Iterable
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
    """One source's speed on one test, beside that of the first source that ran it."""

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
    assumed_spread: float | None = None  # a run's standard deviation, where the baselines could not give it
    machine_allowance: float | None = None  # the factor in `fails_below` for a machine that was slower itself


class MissingTest(Section):
    """A test of the baseline that a later source lacks, or failed in. It fails the gate."""

    source: str
    model: str
    test: str
    parallel: int = 1
    threads: int | None = None
    settings: dict[str, str] = {}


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
    missing: list[MissingTest] = []


def varied_keys(rows: Iterable[Standing | MissingTest]) -> list[str]:
    """The settings in which the rows differ."""
    values = defaultdict(set)
    for row in rows:
        for key, value in row.settings.items():
            values[key].add(value)
    return [key for key in values if len(values[key]) > 1]


def settings_text(row: Standing | MissingTest, keys: Collection[str]) -> str:
    return " ".join(f"{key}={value}" for key, value in row.settings.items() if key in keys)
