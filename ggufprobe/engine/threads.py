"""The engine's compute threads. Idle ones spin, and would slow whichever process is timed next."""

import ctypes
import functools
import time
from ctypes import c_int, c_void_p
from typing import Any

from ggufprobe.engine.library import llama, symbol

SPIN_S = 0.03


class ThreadPool:
    """Threads kept between steps, as in llama.cpp's tools. Without it, a build with no OpenMP starts them anew."""

    def __init__(self, threads: int, batch_threads: int) -> None:
        """Prompts get a pool of their own when their count differs, since a pool must be of just the size used."""
        self._counts = threads, batch_threads
        self._pools: dict[int, int] = {}
        if create := symbol("ggml_threadpool_new", c_void_p, c_void_p):
            for count in set(self._counts):
                params = ctypes.create_string_buffer(4096)  # the struct's size follows a build option
                symbol("ggml_threadpool_params_init", None, c_void_p, c_int)(params, count)
                self._pools[count] = create(params)
            self._pause()  # the engine wakes the one that it needs

    def attach(self, context: int) -> None:
        if self._pools:
            pools = (self._pools[count] for count in self._counts)
            symbol("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)(context, *pools)

    def rest(self) -> None:
        self._pause()
        rest_openmp()

    def close(self) -> None:
        while self._pools:
            _pool_function("free")(self._pools.popitem()[1])

    def _pause(self) -> None:
        for pool in self._pools.values():
            _pool_function("pause")(pool)


def rest_openmp() -> None:
    uses_openmp, pause = _openmp()
    if uses_openmp and (pause is None or pause(1) != 0):  # 1 is omp_pause_soft
        time.sleep(SPIN_S)


@functools.cache
def _pool_function(name: str) -> Any:
    return symbol(f"ggml_threadpool_{name}", None, c_void_p)


@functools.cache
def _openmp() -> tuple[bool, Any]:
    return b"OPENMP = 1" in llama().llama_print_system_info(), symbol("omp_pause_resource_all", c_int, c_int)
