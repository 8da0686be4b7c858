"""The measured speeds of a run, in the one shape that records and llama-bench's results are compared in."""

from typing import NamedTuple

import msgspec

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.lineup import Source
from ggufprobe.records.names import file_name
from ggufprobe.records.record import Record
from ggufprobe.records.speed import Speed

# Tokens or bytes a second outside these come from a damaged file.
LOWEST_RATE, HIGHEST_RATE = 1e-9, 1e18


class Timing(NamedTuple):
    name: str
    file: FileFacts
    speed: Speed
    rate: Estimate
    settings: dict[str, str]  # those that are known, but for the two below
    threads: int | None
    parallel: int = 1
    host_bytes_per_s: float | None = None  # the machine's bandwidth, where the model ran from RAM
    reruns: tuple[Estimate, ...] = ()  # the rates that `rate` is the mean of, if it is one


class Run(NamedTuple):
    source: Source
    timings: list[Timing]
    notes: list[str]


def is_rate(value: float | None) -> bool:
    return value is not None and LOWEST_RATE < value < HIGHEST_RATE


def settings_as_text(values: dict[str, object]) -> dict[str, str]:
    return {
        key: ("on" if value else "off") if isinstance(value, bool) else str(value)
        for key, value in values.items()
        if value is not None
    }


def run_of(record: Record, label: str) -> Run:
    """A record's measured speeds. Predictions and failed tests are left out."""
    bandwidth = record.machine.read_bytes_per_s if record.machine else None
    timings, notes = [], []
    for entry in record.models:
        values = msgspec.structs.asdict(entry.settings) if entry.settings else {}
        threads, parallel = values.pop("threads", None), values.pop("parallel", 1)
        if entry.settings:
            values["override_tensor"] = entry.settings.override_tensor or "none"
        settings = settings_as_text(values | {"backend": entry.backend})
        name = file_name(entry.name, entry.settings) if entry.settings else entry.name
        for speed in entry.speed:
            if speed.tokens_per_s and is_rate(speed.tokens_per_s.value) and not speed.predicted:
                host = bandwidth.value if bandwidth and not speed.device_share else None
                file, rate = entry.file or FileFacts(), speed.tokens_per_s
                timings.append(Timing(name, file, speed, rate, settings, speed.threads or threads, parallel, host))
        if error := entry.error or next((speed.error for speed in entry.speed if speed.error), None):
            notes.append(f"{entry.name} failed: {error}")
    if record.status == "partial":
        notes.append("the run did not finish, so it may lack some tests.")
    return Run(Source(label, created=record.created, machine=record.machine), timings, notes)
