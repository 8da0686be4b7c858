"""How fast this machine reads memory. Run it in a worker, where BLAS is held to one thread."""

import time
from concurrent.futures import ThreadPoolExecutor

from ggufprobe.records.machine import Machine

MIB = 2**20
ASSUMED_CACHE_BYTES = 64 * MIB  # where the system does not say
SINGLE_THREADED_BLAS = {"VECLIB_MAXIMUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def cache_bytes(machine: Machine) -> int:
    return sum(machine.cache_bytes.values()) or ASSUMED_CACHE_BYTES


def probe_bytes(machine: Machine, spare_bytes: int) -> int | None:
    """A buffer far above the processor's caches, or None when there is no room for one."""
    size = min(max(512 * MIB, 8 * cache_bytes(machine)), spare_bytes)
    return size if size >= 4 * cache_bytes(machine) else None


class HostProbe:
    def __init__(self, size: int, most_threads: int) -> None:
        import numpy as np

        self._pool = ThreadPoolExecutor(most_threads)
        self._values = np.empty(size // 4, np.float32)
        # Filled by all the threads, so that on a machine with several sockets the pages lie near their readers.
        list(self._pool.map(lambda part: part.fill(1), np.array_split(self._values, most_threads)))

    def read_bytes_per_s(self, threads: int) -> float:
        import numpy as np

        # A dot product is a pure vector read, and releases the GIL. It reads two halves at once, as a matrix
        # kernel reads several rows.
        halves = self._values[: len(self._values) // (2 * threads) * 2 * threads].reshape(threads, 2, -1)
        start = time.perf_counter()
        list(self._pool.map(lambda pair: np.dot(pair[0], pair[1]), halves))
        return halves.nbytes / (time.perf_counter() - start)
