"""The read bandwidth of RAM and of each GPU, probed between the timed slices."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Self

from msgspec.structs import replace

from ggufprobe.base import intervals
from ggufprobe.base.errors import EngineError
from ggufprobe.engine.kernels import DeviceProbe
from ggufprobe.engine.worker import Worker
from ggufprobe.host.bandwidth import SINGLE_THREADED_BLAS, HostProbe, probe_bytes
from ggufprobe.records.machine import Bandwidth, Machine
from ggufprobe.records.memory import RAM


class Ceilings:
    """A pool whose probe has no room, or fails, has no ceiling: its rows get no verdict."""

    def __init__(self, machine: Machine, pools: Collection[str], most_threads: int, spare_bytes: int) -> None:
        self._machine = machine
        self._workers: dict[str, Worker] = {}
        self._readings: dict[tuple[str, int], list[float]] = defaultdict(list)
        self.best: dict[str, float] = {}
        with ExitStack() as self._stack:
            for pool in pools:
                with suppress(EngineError):
                    self._start(pool, most_threads, spare_bytes)
            self._stack = self._stack.pop_all()

    def _start(self, pool: str, most_threads: int, spare_bytes: int) -> None:
        if pool != RAM:
            worker = self._stack.enter_context(Worker())
            worker.host(DeviceProbe, pool)
        elif size := probe_bytes(self._machine, spare_bytes):
            worker = self._stack.enter_context(Worker(engine=False, environment=SINGLE_THREADED_BLAS))
            worker.host(HostProbe, size, most_threads)
        else:
            return
        self._workers[pool] = worker

    def measure(self, threads: int) -> dict[str, float]:
        """Bytes a second, by pool."""
        found = {}
        for pool, worker in list(self._workers.items()):
            try:
                found[pool] = worker.call((HostProbe if pool == RAM else DeviceProbe).read_bytes_per_s, threads)
            except EngineError:
                del self._workers[pool]
                continue
            self._readings[pool, threads if pool == RAM else 0].append(found[pool])
            self.best[pool] = max(self.best.get(pool, 0), found[pool])
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def with_readings(self, machine: Machine) -> Machine:
        """The machine's facts, with what the probes have found."""
        estimates = {key: intervals.median_of_series(readings) for key, readings in sorted(self._readings.items())}
        bandwidth = [Bandwidth(threads, each) for (pool, threads), each in estimates.items() if pool == RAM]
        best = max((each.read_bytes_per_s for each in bandwidth), key=lambda each: each.value, default=None)
        engine = machine.engine and replace(
            machine.engine,
            devices=[replace(each, read_bytes_per_s=estimates.get((each.name, 0))) for each in machine.engine.devices],
        )
        return replace(machine, bandwidth=bandwidth, read_bytes_per_s=best, engine=engine)
