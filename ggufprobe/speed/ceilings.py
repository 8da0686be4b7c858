"""The read bandwidth of RAM and of each device."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from ggufprobe.base import intervals
from ggufprobe.base.errors import EngineError
from ggufprobe.engine import device_probe
from ggufprobe.engine.worker import Worker
from ggufprobe.host.bandwidth import SINGLE_THREADED_BLAS, HostProbe, probe_bytes
from ggufprobe.records.machine import Bandwidth, Device, Engine, Machine
from ggufprobe.records.memory import RAM


def with_device_speeds(engine: Engine, servers: str | None, worker: Worker) -> Engine:
    """Probes each device once, before any model is loaded. It then needs no room, and no second client of a server."""

    def probed(device: Device) -> Device:
        with suppress(EngineError):
            if readings := worker.run(device_probe.probe, device, servers):
                return replace(
                    device,
                    read_bytes_per_s=intervals.median_of_series(readings.read_bytes_per_s),
                    round_trip_s=readings.round_trip_s,
                    link_bytes_per_s=readings.link_bytes_per_s,
                )
        return device

    return replace(engine, devices=[probed(device) for device in engine.devices])


class Ceilings:
    """RAM is shared with other programs, so it is probed between the timed slices. A pool with no probe has none."""

    def __init__(self, machine: Machine, most_threads: int, spare_bytes: int) -> None:
        self._size, self._most_threads = probe_bytes(machine, spare_bytes), most_threads
        self._worker: Worker | None = None
        self._readings: dict[int, list[float]] = defaultdict(list)
        devices = machine.engine.devices if machine.engine else []
        self._devices = {each.name: each.read_bytes_per_s.value for each in devices if each.read_bytes_per_s}

    @property
    def best(self) -> dict[str, float]:
        """Bytes a second, by pool."""
        in_ram = {RAM: max(map(max, self._readings.values()))} if self._readings else {}
        return self._devices | in_ram

    def measure(self, threads: int, pools: Collection[str] = (RAM,)) -> dict[str, float]:
        """Bytes a second, by pool. RAM is probed only if it is among `pools`."""
        if RAM not in pools or not self._size:
            return self._devices
        try:
            if not self._worker:
                self._worker = Worker(engine=False, environment=SINGLE_THREADED_BLAS)
                self._worker.host(HostProbe, self._size, self._most_threads)
            reading = self._worker.call(HostProbe.read_bytes_per_s, threads)
        except EngineError:
            self._size = None
            return self._devices
        self._readings[threads].append(reading)
        return self._devices | {RAM: reading}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()

    def with_readings(self, machine: Machine) -> Machine:
        """The machine's facts, with RAM's bandwidth."""
        bandwidth = [Bandwidth(n, intervals.median_of_series(each)) for n, each in sorted(self._readings.items())]
        best = max((each.read_bytes_per_s for each in bandwidth), key=lambda each: each.value, default=None)
        return replace(machine, bandwidth=bandwidth, read_bytes_per_s=best)
