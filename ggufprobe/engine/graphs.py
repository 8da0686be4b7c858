"""Small ggml graphs of matrix products, built and timed on one device."""

import ctypes
import time
from collections.abc import Sequence
from typing import Self

from ggufprobe.engine import activity, ggml
from ggufprobe.engine.library import refusal

F32, F16, Q8_0, I32 = 0, 1, 8, 26
MOST_NODES = 4096
FILLER = 0x2C  # read as any float or block scale, this byte is a small normal number: no NaN and no slow subnormal


class Workbench:
    """Make tensors in `context`, then `allocate` them, then time graphs of them. Leaving the block frees it all."""

    def __init__(self, device: int, threads: int = 1) -> None:
        self._backend = ggml.backend_dev_init(device, None)
        if not self._backend:
            raise refusal("The device cannot be opened")
        set_threads = ggml.device_function(device, "ggml_backend_set_n_threads", None, ctypes.c_void_p, ctypes.c_int)
        if set_threads:
            set_threads(self._backend, threads)
        self.context: int = ggml.init(ggml.InitParams(MOST_NODES * 4096, None, True))
        self._buffer: int | None = None

    def tensor(self, type_id: int, columns: int, rows: int = 1, planes: int = 1) -> int:
        return int(ggml.new_tensor_3d(self.context, type_id, columns, rows, planes))

    def graph(self, results: Sequence[int]) -> int:
        graph: int = ggml.new_graph_custom(self.context, 4 * len(results), False)
        for result in results:
            ggml.build_forward_expand(graph, result)
        return graph

    def allocate(self) -> None:
        self._buffer = ggml.backend_alloc_ctx_tensors(self.context, self._backend)
        if not self._buffer:
            raise refusal("The device has no room for a measurement")
        ggml.backend_buffer_clear(self._buffer, FILLER)

    def seconds(self, graph: int) -> float:
        last = ggml.graph_node(graph, -1)
        with activity.step():
            start = time.perf_counter()
            failed = ggml.backend_graph_compute(self._backend, graph)
            read(last, 4)  # a server has only been sent its work until something is asked back
            seconds = time.perf_counter() - start
        if failed:
            raise refusal("The device failed to run a matrix product")
        return seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        ggml.backend_buffer_free(self._buffer)
        ggml.free(self.context)
        ggml.backend_free(self._backend)


def read(tensor: int, count: int) -> float:
    """Fetches a tensor's first bytes from its device, and gives the seconds that took."""
    target = ctypes.create_string_buffer(count)
    start = time.perf_counter()
    ggml.backend_tensor_get(tensor, target, 0, count)
    return time.perf_counter() - start
