"""The measured speeds of a run, in the one shape that records and llama-bench's results are compared in."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.lineup import Source
from ggufprobe.records.machine import Machine
from ggufprobe.records.names import file_name
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.speed import Speed

# Tokens or bytes a second outside these come from a damaged file.
LOWEST_RATE, HIGHEST_RATE = 1e-9, 1e18


class ModelTest(NamedTuple):
    """What two speeds must share for one to be divided by the other."""

    model: str
    test: str
    parallel: int


class MeasuredSpeed(NamedTuple):
    model: str
    file: FileFacts
    speed: Speed
    rate: Estimate
    settings: dict[str, str]  # those that are known, but for the two below
    threads: int | None
    parallel: int = 1
    processor: str | None = None
    probe_bytes_per_s: float | None = None  # the bandwidth that was measured beside this file's tests
    host_bytes_per_s: float | None = None  # the machine's bandwidth, where the model ran from RAM
    reruns: tuple[Estimate, ...] = ()  # the rates that `rate` is the mean of, if it is one
    steadied_reruns: tuple[Estimate, ...] = ()  # the same at one bandwidth, if they are seen to follow it
    occasions: int = 1  # how many of the reruns were far apart in time

    @property
    def model_test(self) -> ModelTest:
        return ModelTest(self.model, self.speed.test, self.parallel)

    @property
    def rates(self) -> tuple[Estimate, ...]:
        return self.reruns or (self.rate,)

    def differences(self, other: "MeasuredSpeed") -> int:
        """How many settings are known to differ."""
        ours, theirs = ({**each.settings, "threads": each.threads} for each in (self, other))
        return sum(ours[key] != theirs[key] for key in ours.keys() & theirs.keys())


class Run(NamedTuple):
    source: Source
    speeds: list[MeasuredSpeed]
    notes: list[str]
    complete: bool = True  # False if a test failed, or the run was cut short

    @property
    def label(self) -> str:
        return self.source.source

    def labelled(self, label: str) -> "Run":
        return self._replace(source=msgspec.structs.replace(self.source, source=label))


def by_model_test(speeds: Iterable[MeasuredSpeed]) -> dict[ModelTest, list[MeasuredSpeed]]:
    groups = defaultdict(list)
    for speed in speeds:
        groups[speed.model_test].append(speed)
    return dict(groups)


def is_rate(value: float | None) -> bool:
    return value is not None and LOWEST_RATE < value < HIGHEST_RATE


def median_rate(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None and is_rate(value)]
    return statistics.median(known) if known else None


def settings_as_text(values: dict[str, object]) -> dict[str, str]:
    return {key: _as_text(value) for key, value in values.items() if value is not None}


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or "none"
    return str(value)


def run_of(record: Record, label: str) -> Run:
    """A record's measured speeds, with its warnings. Predictions and failed tests are left out."""
    speeds = [speed for entry in record.models for speed in _speeds(entry, record.machine or Machine())]
    problems = [f"{entry.name} failed: {error}" for entry in record.models if (error := _error(entry))]
    if record.status == "partial" and not problems:
        problems = ["the run did not finish, so it may lack some tests."]
    notes = problems + record.notes if speeds else problems
    return Run(Source(label, created=record.created, machine=record.machine), speeds, notes, complete=not problems)


def _error(entry: Entry) -> str | None:
    return entry.error or next((speed.error for speed in entry.speed if speed.error), None)


def _speeds(entry: Entry, machine: Machine) -> Iterator[MeasuredSpeed]:
    values = msgspec.structs.asdict(entry.settings) if entry.settings else {}
    threads, parallel = values.pop("threads", None), values.pop("parallel", 1)
    if entry.settings:
        values["override_tensor"] = entry.settings.override_tensor or "none"
    from_ram = machine.read_bytes_per_s if not any(speed.device_share for speed in entry.speed) else None
    file = entry.file or FileFacts()
    for speed in entry.speed:
        if speed.tokens_per_s and is_rate(speed.tokens_per_s.value) and not (speed.predicted or speed.error):
            beside = [other for other in entry.speed if other.threads == speed.threads]
            yield MeasuredSpeed(
                model=file_name(entry.name, entry.settings) if entry.settings else entry.name,
                file=file,
                speed=speed,
                rate=speed.tokens_per_s,
                settings=settings_as_text(values | {"backend": entry.backend}),
                threads=speed.threads or threads,
                parallel=parallel,
                processor=machine.processor,
                probe_bytes_per_s=_probed(speed) or median_rate(map(_probed, beside)),
                host_bytes_per_s=median_rate([from_ram.value]) if from_ram else None,
            )


def _probed(speed: Speed) -> float | None:
    """A test's ceiling, if it was measured. One that never moved was given with `--bandwidth`."""
    readings = [sample.ceiling_bytes_per_s for sample in speed.samples if sample.ceiling_bytes_per_s]
    given = len(readings) > 1 and math.isclose(min(readings), max(readings))
    return speed.ceiling_bytes_per_s if is_rate(speed.ceiling_bytes_per_s) and not given else None
