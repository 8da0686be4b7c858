"""The record that every command returns, and from which every table, chart and file is drawn."""

from datetime import UTC, datetime
from textwrap import shorten
from typing import Literal

import msgspec

import ggufprobe
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.contents import FileFacts, Format, Inspection, Rounding, StoredFile
from ggufprobe.records.lineup import Lineup
from ggufprobe.records.machine import Machine
from ggufprobe.records.memory import Memory
from ggufprobe.records.mixing import Mix, Probing, Sensitivity
from ggufprobe.records.quality import Quality
from ggufprobe.records.rows import Row, rows_of
from ggufprobe.records.section import Section
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase, Speed, Trace
from ggufprobe.records.tuning import Draft, Trial, Tuning

SCHEMA = 1
Outcome = Literal["pass", "fail", "undecided"]
Placement = Literal["all on the GPU", "experts in RAM", "split", "RAM only"]
# What a verdict rests on: KL on a text, KL on the reference's replies, the user's expected answers, or built-in ones.
Basis = Literal["text", "replies", "examples", "questions"]


class Verdict(Section):
    outcome: Outcome
    reason: str
    outdone_by: str | None = None  # a file that is smaller, faster and no worse


class Entry(Section):
    """One file under one set of engine settings."""

    name: str
    error: str | None = None
    settings: Settings | None = None
    file: FileFacts | None = None
    inspection: Inspection | None = None
    memory: Memory | None = None
    placement: Placement | None = None
    backend: str | None = None
    load_s: float | None = None
    speed: list[Speed] = []
    trace: Trace | None = None
    quality: Quality | None = None
    verdict: Verdict | None = None
    server_command: str | None = None  # the llama-server line that runs it as it was placed
    notes: list[str] = []
    trial: Trial | None = None

    def first_speed(self, phase: Phase) -> Speed | None:
        return next((row for row in self.speed if row.phase == phase), None)


class Comparison(Section):
    """Entry `name` against entry `baseline`, from paired samples."""

    name: str
    baseline: str
    measure: str  # a test's name such as "tg128", or "kld", or "answers"
    ratio: Estimate | None = None
    difference: Estimate | None = None
    p_value: float | None = None
    distinguishable: bool | None = None


class Recommendation(Section):
    name: str | None
    reason: str
    runner_up: str | None = None
    compare_command: str | None = None  # that would measure quality, where the choice was made without it


class Budget(Section):
    """What a file must meet to be recommended."""

    max_kld: float | None = None  # a KL above it fails a file
    max_lost: int | None = None
    min_tokens_per_s: float | None = None
    memory_bytes: int | None = None
    passing_kld: float | None = None  # a KL within it passes a file
    margin_points: float | None = None
    basis: Basis | None = None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Record(Section, kw_only=True):
    schema: int = SCHEMA
    command: str
    created: str = msgspec.field(default_factory=_now)
    version: str = ggufprobe.__version__
    status: Literal["done", "partial"] = "done"
    machine: Machine | None = None
    models: list[Entry] = []
    comparisons: list[Comparison] = []
    recommendation: Recommendation | None = None
    budget: Budget | None = None
    material: str | None = None  # a digest of the text, prompts and examples that `compare` gave the files
    builtin_text: bool = False  # KL was scored on the text that comes with this version
    passed: bool | None = None  # what `--check` or `--fail-slower` tests
    findings: list[str] = []  # conclusions besides the recommendation
    notes: list[str] = []
    elapsed_s: dict[str, float] = {}  # by part of the run
    engine_s: float | None = None  # of the elapsed time, that spent inside llama.cpp
    stored: list[StoredFile] = []
    formats: list[Format] = []
    rounding: list[Rounding] = []
    lineup: Lineup | None = None
    tuning: Tuning | None = None
    drafts: list[Draft] = []
    sensitivity: list[Sensitivity] = []  # worst first
    probing: Probing | None = None
    mix: Mix | None = None

    @property
    def is_by_replies(self) -> bool:
        """Whether KL on the reference's replies takes the place of KL on the text."""
        return self.budget is not None and self.budget.basis == "replies"

    def rows(self) -> list[Row]:
        """One dictionary for each test or file, as `-o rows` prints them and `pandas.DataFrame` takes them."""
        return rows_of(self)

    def __repr__(self) -> str:
        names = [entry.name for entry in self.models]
        names += [source.source for source in self.lineup.sources] if self.lineup else []
        of = f" of {shorten(', '.join(names), 100, placeholder=' ...')!r}" if names else ""
        chosen = self.recommendation and self.recommendation.name
        return f"<Record: {self.command}{of}, {self.status}{f', recommends {chosen!r}' if chosen else ''}>"

    def _repr_html_(self) -> str:
        """What a notebook shows. It calls the public API as the notebook's user would: records know no renderer."""
        return ggufprobe.to_text(self, "notebook")
