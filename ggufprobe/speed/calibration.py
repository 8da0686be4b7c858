"""Kernel timings for this machine and engine build, kept between runs.

A machine's speed drifts, so each timing is kept relative to two yardsticks that were timed beside it, one bound by
memory and one by arithmetic. Timing the yardsticks again rescales everything that is kept.
"""

import hashlib
import statistics
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ggufprobe import __version__
from ggufprobe.base.errors import ResourceError
from ggufprobe.base.folders import atomically, cache_folder
from ggufprobe.engine.kernels import F16, Kernels, Layer, Product
from ggufprobe.engine.worker import Worker
from ggufprobe.header.tensor_types import TYPES
from ggufprobe.host.bandwidth import cache_bytes
from ggufprobe.records.machine import Machine

Work = Product | Layer
Q8_0 = 8
ROUNDS = 7
BUDGET_S = 12.0  # for all that one command has to calibrate; each piece still gets one round
GRAPH_BYTES = 96 * 2**20
MOST_COPIES = 128


class Timing(NamedTuple):
    """In units of the two yardsticks' own times."""

    memory: float
    compute: float


def _bytes(work: Work) -> int:
    if isinstance(work, Product):
        return TYPES[work.type_id].size_of(work.columns * work.rows)
    head = TYPES[work.key_type_id].size_of(work.key_width) + TYPES[work.value_type_id].size_of(work.value_width)
    return head * work.cache_heads * (work.depth + work.tokens)


def _yardsticks(work: Work) -> tuple[Product, Product]:
    plain = "CPU" if work.buffer_type.startswith(("CPU", "AMX")) else work.buffer_type
    return Product(plain, F16, 4096, 4096, 1), Product(plain, Q8_0, 2048, 1024, 128)


class Calibration:
    def __init__(self, worker: Worker, machine: Machine) -> None:
        build = (
            __version__,
            machine.processor,
            machine.cache_bytes,
            machine.usable_cores,
            machine.engine and machine.engine.version,
        )
        devices = machine.engine and (
            machine.engine.features,
            [device.description for device in machine.engine.devices],
        )
        self._path = (
            cache_folder() / f"calibration-{hashlib.sha256(repr((build, devices)).encode()).hexdigest()[:16]}.json"
        )
        self._kept: dict[str, Timing] = {}
        with suppress(OSError, msgspec.DecodeError):  # it is only a cache
            self._kept = msgspec.json.decode(self._path.read_bytes(), type=dict[str, Timing])
        self._worker = worker
        self._fresh: dict[tuple[Product, int], list[float]] = defaultdict(list)
        worker.host(Kernels, min(max(192 * 2**20, 6 * cache_bytes(machine)), 2**31))

    def prepare(self, needed: Collection[tuple[Work, int]]) -> None:
        """Times the yardsticks now, and whatever is not yet kept. Each item is some work and a thread count."""
        missing = [item for item in needed if repr(item) not in self._kept]
        sticks = {(stick, threads) for work, threads in needed for stick in _yardsticks(work)}
        timings = defaultdict(list)
        start = time.monotonic()
        for done in range(1, ROUNDS + 1):
            for stick in sticks:
                self._fresh[stick].append(self._time(*stick))
            for work, threads in missing:
                timings[work, threads].append(self._relative(work, threads, self._time(work, threads)))
            if (time.monotonic() - start) * (done + 1) / done > BUDGET_S:
                break
        for item, rounds in timings.items():
            self._kept[repr(item)] = Timing(*map(statistics.median, zip(*rounds, strict=True)))
        with suppress(OSError, ResourceError):
            if missing:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with atomically(self._path) as partial:
                    partial.write_bytes(msgspec.json.encode(self._kept))

    def _time(self, work: Work, threads: int) -> float:
        copies = 1 if work.tokens > 32 else max(1, min(MOST_COPIES, GRAPH_BYTES // _bytes(work) // work.tokens))
        return self._worker.call(Kernels.seconds, work, threads, copies)

    def _relative(self, work: Work, threads: int, seconds: float) -> Timing:
        """Splits a time: as much as reading its bytes would take follows memory, and the rest follows arithmetic."""
        memory_stick, compute_stick = _yardsticks(work)
        memory_s, compute_s = self._fresh[memory_stick, threads][-1], self._fresh[compute_stick, threads][-1]
        reading_s = min(seconds, memory_s * _bytes(work) / _bytes(memory_stick))
        return Timing(reading_s / memory_s, (seconds - reading_s) / compute_s)

    def seconds(self, work: Work, threads: int) -> float:
        now = (statistics.median(self._fresh[stick, threads]) for stick in _yardsticks(work))
        return sum(share * seconds for share, seconds in zip(self._kept[repr((work, threads))], now, strict=True))

    @property
    def unsteadiness(self) -> float:
        """How much the fresh probes differed among themselves, as a share."""
        return max(statistics.pstdev(times) / statistics.fmean(times) for times in self._fresh.values())
