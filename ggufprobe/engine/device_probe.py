"""How fast a device reads its memory: a large F16 matrix times one vector does little but read."""

import ctypes
import time

from ggufprobe.engine import activity, ggml
from ggufprobe.engine.devices import buffer_types, device_function, device_of
from ggufprobe.engine.library import refusal
from ggufprobe.engine.threads import rest_openmp

F32, F16 = 0, 1
MATRICES = 2  # read in turn, so that neither is found in the device's cache
MATRIX_BYTES = 256 * 2**20
COLUMNS = 8192
GRAPH_NODES = 16
FILLER = 0x2C  # read as any float, this byte is a small normal number: no NaN and no slow subnormal


class DeviceProbe:
    def __init__(self, buffer_type: str) -> None:
        device = device_of(buffer_types()[buffer_type])
        self._backend = ggml.backend_dev_init(device, None)
        self._set_threads = device_function(device, "ggml_backend_set_n_threads", None, ctypes.c_void_p, ctypes.c_int)
        context = ggml.init(ggml.InitParams(2**20, None, True))
        self._graph = ggml.new_graph_custom(context, GRAPH_NODES, False)
        vector = ggml.new_tensor_3d(context, F32, COLUMNS, 1, 1)
        for _ in range(MATRICES):
            matrix = ggml.new_tensor_3d(context, F16, COLUMNS, MATRIX_BYTES // (2 * COLUMNS), 1)
            ggml.build_forward_expand(self._graph, ggml.mul_mat(context, matrix, vector))
        buffer = ggml.backend_alloc_ctx_tensors(context, self._backend)
        if not buffer:
            raise refusal("There is no room to measure the device's bandwidth")
        ggml.backend_buffer_clear(buffer, FILLER)
        self.read_bytes_per_s(1)

    def read_bytes_per_s(self, threads: int) -> float:
        if self._set_threads:
            self._set_threads(self._backend, threads)
        seconds = min(self._seconds() for _ in range(2))  # a GPU wakes slowly
        rest_openmp()
        return MATRICES * MATRIX_BYTES / seconds

    def _seconds(self) -> float:
        with activity.step():
            start = time.perf_counter()
            failed = ggml.backend_graph_compute(self._backend, self._graph)
            seconds = time.perf_counter() - start
        if failed:
            raise refusal("The device's bandwidth cannot be measured")
        return seconds
