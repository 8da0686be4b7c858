"""The server's side of RPC: lends this machine's devices, each up to a limit that it states and keeps to."""

import ctypes
import socket
import threading
import time
from contextlib import ExitStack, suppress
from ctypes import c_char_p, c_size_t, c_void_p
from typing import Any

from ggufprobe.base.errors import ResourceError
from ggufprobe.engine import ggml, hooks, rpc
from ggufprobe.engine.devices import CPU, device_named, local_gpus, name_of, usual_gpus
from ggufprobe.host.facts import available_bytes

LOOPBACK = "127.0.0.1"  # never another: the protocol lets any client read and write the server's memory


class Server:
    """The engine's server has no call that stops it, so it is hosted by a worker, and ends with it."""

    def __init__(self, port: int, names: list[str], threads: int, limit_bytes: int | None) -> None:
        start = rpc.function("start_server", None, c_char_p, c_char_p, c_size_t, c_size_t, c_void_p)
        cpu = ggml.backend_dev_by_type(CPU)
        devices = [device_named(name, [*local_gpus(), cpu]) for name in names] or usual_gpus() or [cpu]
        self._limits = ExitStack()
        for device in devices:
            if device == cpu:  # left to itself, it calls all of RAM free, whatever it has given out
                available = available_bytes()
                _ProcessorLimit(device, min(limit_bytes or available, available)).apply(self._limits)
            elif limit_bytes:
                _Limit(device, limit_bytes).apply(self._limits)
        self._lent = {name_of(device): _free_bytes(device) for device in devices}
        arguments = f"{LOOPBACK}:{port}".encode(), None, threads, len(devices), (c_void_p * len(devices))(*devices)
        self._port, self._thread = port, threading.Thread(target=start, args=arguments, daemon=True)
        self._thread.start()
        while not self._listening():
            time.sleep(0.01)

    def _listening(self) -> bool:
        self.lent()
        with suppress(OSError), socket.create_connection((LOOPBACK, self._port), timeout=1):
            return True
        return False

    def lent(self) -> dict[str, int]:
        """Each device's bytes, as they were before any client came."""
        if not self._thread.is_alive():
            raise ResourceError(f"The engine cannot serve on port {self._port}. Take another with --port.")
        return self._lent


def _free_bytes(device: int) -> int:
    """As a client is told."""
    free, total = c_size_t(), c_size_t()
    ggml.backend_dev_memory(device, free, total)
    return free.value


class _Limit:
    """For a GPU, which counts what it has given out, its kernels' own pools included."""

    def __init__(self, device: int, limit_bytes: int) -> None:
        self._device, self._free_at_start = device, _free_bytes(device)
        self._limit_bytes = min(limit_bytes, self._free_at_start)
        self._real_memory = hooks.DEVICE_MEMORY.prototype(hooks.entry(device, hooks.DEVICE_MEMORY).value)

    def apply(self, stack: ExitStack) -> None:
        buffer_type = ggml.backend_dev_buffer_type(self._device)
        stack.enter_context(hooks.wrapped(self._device, hooks.DEVICE_MEMORY, self._report))
        stack.enter_context(hooks.wrapped(buffer_type, hooks.BUFFER_TYPE_ALLOCATE, self._allocate))

    def _used(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._real_memory(self._device, free, total)
        return max(0, self._free_at_start - free.value)

    def _report(self, _: object, device: int, free: Any, total: Any) -> None:
        free[0], total[0] = max(0, self._limit_bytes - self._used()), self._limit_bytes

    def _allocate(self, allocate: Any, buffer_type: int, size: int) -> int | None:
        return allocate(buffer_type, size) if self._used() + size <= self._limit_bytes else None


class _ProcessorLimit(_Limit):
    """The processor keeps no count, so its buffers are followed until they are freed."""

    def __init__(self, device: int, limit_bytes: int) -> None:
        super().__init__(device, limit_bytes)
        self._held: dict[int, tuple[int, Any]] = {}  # by buffer: its size, and the function that frees it
        self._on_free = hooks.BUFFER_FREE.prototype(self._free)

    def _used(self) -> int:
        return sum(size for size, _ in self._held.values())

    def _allocate(self, allocate: Any, buffer_type: int, size: int) -> int | None:
        if buffer := super()._allocate(allocate, buffer_type, size):
            entry = hooks.entry(buffer, hooks.BUFFER_FREE)
            self._held[buffer] = size, hooks.BUFFER_FREE.prototype(entry.value)
            entry.value = ctypes.cast(self._on_free, c_void_p).value
        return buffer

    def _free(self, buffer: int) -> None:
        _, free = self._held.pop(buffer)
        free(buffer)
