"""How fast a device reads its memory, and how far away it is. It runs before any model needs the room."""

import statistics
import time
from typing import NamedTuple

from ggufprobe.engine import ggml, rpc
from ggufprobe.engine.devices import device_named, local_gpus
from ggufprobe.engine.graphs import F16, F32, Workbench, read
from ggufprobe.records.machine import Device

MOST_BYTES = 512 * 2**20  # far more than a device's cache
ROOM_SHARE = 0.75
COLUMNS = 8192
READINGS = 8
WAKING_S = 0.03  # a GPU's clocks take a while to rise
TRANSFER_BYTES = 2**20  # about a token's logits


class Readings(NamedTuple):
    read_bytes_per_s: list[float]
    round_trip_s: float | None = None  # these two, of a server
    link_bytes_per_s: float | None = None


def probe(facts: Device, servers: str | None) -> Readings | None:
    """A large F16 matrix times one vector does little but read. None if there is no room for one."""
    room = MOST_BYTES if facts.free_bytes is None else ROOM_SHARE * (facts.free_bytes - facts.process_bytes)
    rows = int(min(MOST_BYTES, room)) // (2 * COLUMNS)
    if rows < 1:
        return None
    with Workbench(device_named(facts.name, [*rpc.lent_devices(servers), *local_gpus()])) as bench:
        matrix = bench.tensor(F16, COLUMNS, rows)
        graph = bench.graph([ggml.mul_mat(bench.context, matrix, bench.tensor(F32, COLUMNS))])
        bench.allocate()
        bench.seconds(graph)
        awake = time.perf_counter() + WAKING_S
        while time.perf_counter() < awake:
            bench.seconds(graph)
        trip_s = statistics.median(read(matrix, 4) for _ in range(READINGS))
        size = ggml.nbytes(matrix)
        speeds = [size / _less(bench.seconds(graph), trip_s) for _ in range(READINGS)]
        if facts.backend != rpc.BACKEND:
            return Readings(speeds)
        size = min(size, TRANSFER_BYTES)
        transfer_s = statistics.median(read(matrix, size) for _ in range(3))
        return Readings(speeds, trip_s, size / _less(transfer_s, trip_s))


def _less(seconds: float, trip_s: float) -> float:
    """The time less a round trip, as far as that can be told apart from the trip's own jitter."""
    return max(seconds - trip_s, trip_s / 10)
