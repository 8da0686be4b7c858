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

    def __init__(self, threads: int) -> None:
        self._pool = None
        if create := symbol("ggml_threadpool_new", c_void_p, c_void_p):
            params = ctypes.create_string_buffer(4096)  # the struct's size follows a build option
            symbol("ggml_threadpool_params_init", None, c_void_p, c_int)(params, threads)
            self._pool = create(params)

    def attach(self, context: int) -> None:
        if self._pool:
            symbol("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)(context, self._pool, None)

    def rest(self) -> None:
        if self._pool:
            _pool_function("pause")(self._pool)
        rest_openmp()

    def close(self) -> None:
        if self._pool:
            _pool_function("free")(self._pool)
        self._pool = None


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
