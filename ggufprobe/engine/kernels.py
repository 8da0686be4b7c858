"""Times the engine's own kernels on made-up weights, on any back end."""

import ctypes
import time
from collections.abc import Callable
from typing import NamedTuple

from ggufprobe.base.errors import EngineError
from ggufprobe.engine import activity, ggml
from ggufprobe.engine.devices import buffer_types, device_of
from ggufprobe.engine.ggml import device_function
from ggufprobe.engine.library import refusal
from ggufprobe.engine.threads import rest_openmp

F32, F16, I32 = 0, 1, 26
PROBE_MATRIX_BYTES = 256 * 2**20
GRAPH_NODES = 4096
ALIGNMENT = 256
# Read as any float or block scale, this byte is a small normal number: no NaN and no slow subnormal.
FILLER = 0x2C


class Product(NamedTuple):
    """A weight matrix times `tokens` vectors."""

    buffer_type: str
    type_id: int
    columns: int
    rows: int
    tokens: int


class Layer(NamedTuple):
    """All that a transformer layer does besides its matrix products: norms, rotation, attention, activation."""

    buffer_type: str
    width: int
    feed_forward: int
    heads: int
    cache_heads: int
    key_width: int
    value_width: int
    key_type_id: int
    value_type_id: int
    depth: int
    tokens: int


class Kernels:
    def __init__(self, pool_bytes: int) -> None:
        self._pool_bytes = pool_bytes
        self._benches: dict[str, _Bench] = {}

    def seconds(self, work: Product | Layer, threads: int, copies: int) -> float:
        """The time of one `work`, from a graph of `copies` of it."""
        if work.buffer_type not in self._benches:
            self._benches[work.buffer_type] = _Bench(buffer_types()[work.buffer_type], self._pool_bytes)
        return self._benches[work.buffer_type].time(work, threads, copies) / copies


class _Bench:
    """Weights are cut in turn from a pool that is far larger than the caches, so they are cold, as a model's are."""

    def __init__(self, buffer_type: int, pool_bytes: int) -> None:
        device = device_of(buffer_type)
        self._type, self._pool_bytes, self._offset = buffer_type, pool_bytes, 0
        self._backend = ggml.backend_dev_init(device, None)
        self._set_threads = device_function(device, "ggml_backend_set_n_threads", None, ctypes.c_void_p, ctypes.c_int)
        self._pool = ggml.backend_buft_alloc_buffer(buffer_type, pool_bytes)
        if not self._pool:
            raise refusal("There is no room to time the engine's kernels")
        ggml.backend_buffer_clear(self._pool, FILLER)

    def _cold(self, context: int, type_id: int, *shape: int) -> int:
        tensor: int = ggml.new_tensor_3d(context, type_id, *shape)
        size = ggml.backend_buft_get_alloc_size(self._type, tensor)
        if size > self._pool_bytes:
            raise EngineError("One tensor is too large to time")
        if self._offset + size > self._pool_bytes:
            self._offset = 0
        ggml.backend_tensor_alloc(self._pool, tensor, ggml.backend_buffer_get_base(self._pool) + self._offset)
        self._offset += -(-size // ALIGNMENT) * ALIGNMENT
        return tensor

    def time(self, work: Product | Layer, threads: int, copies: int) -> float:
        if self._set_threads:
            self._set_threads(self._backend, threads)
        context = ggml.init(ggml.InitParams(GRAPH_NODES * 1024, None, True))
        graph = ggml.new_graph_custom(context, GRAPH_NODES, False)
        build = self._products(context, work) if isinstance(work, Product) else self._layers(context, work)
        for result in (result for _ in range(copies) for result in build()):
            if not ggml.backend_supports_op(self._backend, result):
                raise EngineError(f"The engine has no {ggml.op_desc(result).decode()} kernel for this shape")
            ggml.build_forward_expand(graph, result)
        activations = ggml.backend_alloc_ctx_tensors(context, self._backend)
        if not activations:
            raise refusal("There is no room to time the engine's kernels")
        ggml.backend_buffer_clear(activations, FILLER)
        if isinstance(work, Layer):
            self._set_inputs(work)
        with activity.step():
            start = time.perf_counter()
            failed = ggml.backend_graph_compute(self._backend, graph)
            seconds = time.perf_counter() - start
        ggml.backend_buffer_free(activations)
        ggml.free(context)
        if failed:
            raise refusal("A kernel failed")
        return seconds

    def _products(self, context: int, work: Product) -> Callable[[], list[int]]:
        vectors = ggml.new_tensor_3d(context, F32, work.columns, work.tokens, 1)
        return lambda: [ggml.mul_mat(context, self._cold(context, work.type_id, work.columns, work.rows, 1), vectors)]

    def _layers(self, context: int, work: Layer) -> Callable[[], list[int]]:
        def new(type_id: int, *shape: int) -> int:
            return int(ggml.new_tensor_3d(context, type_id, *shape, *[1] * (3 - len(shape))))

        cells = _cells(work)
        state, scale = new(F32, work.width, work.tokens), new(F32, work.width)
        queries, keys = (new(F32, work.key_width, heads, work.tokens) for heads in (work.heads, work.cache_heads))
        gate, up = (new(F32, work.feed_forward, work.tokens) for _ in range(2))
        self._positions, self._mask = new(I32, work.tokens), new(F16, cells, work.tokens)

        def by_head(tensor: int) -> int:
            return int(ggml.permute(context, tensor, 0, 2, 1, 3))

        def layer() -> list[int]:
            query, key = (ggml.rope(context, each, self._positions, work.key_width, 0) for each in (queries, keys))
            stored = [ggml.cpy(context, key, new(F16, work.key_width, work.cache_heads, work.tokens)) for _ in "kv"]
            cached_keys = by_head(self._cold(context, work.key_type_id, work.key_width, work.cache_heads, cells))
            cached_values = by_head(self._cold(context, work.value_type_id, work.value_width, work.cache_heads, cells))
            return [
                *(ggml.mul(context, ggml.rms_norm(context, state, 1e-5), scale) for _ in range(2)),
                *stored,
                ggml.flash_attn_ext(context, by_head(query), cached_keys, cached_values, self._mask, 1, 0, 0),
                ggml.swiglu_split(context, gate, up),
                *(ggml.add(context, state, state) for _ in range(2)),
            ]

        return layer

    def _set_inputs(self, work: Layer) -> None:
        import numpy as np

        positions = np.arange(work.depth, work.depth + work.tokens, dtype=np.int32)
        mask = np.where(
            np.arange(_cells(work), dtype=np.int32) <= positions[:, None], np.float16(0), np.float16(-np.inf)
        )
        for tensor, values in ((self._positions, positions), (self._mask, mask)):
            ggml.backend_tensor_set(tensor, values.ctypes.data, 0, values.nbytes)


def _cells(work: Layer) -> int:
    return -(-(work.depth + work.tokens) // 256) * 256


class DeviceProbe:
    """A device's read bandwidth: a large F16 matrix times one vector does little but read."""

    def __init__(self, buffer_type: str) -> None:
        self._kernels = Kernels(2 * PROBE_MATRIX_BYTES)
        self._product = Product(buffer_type, F16, 8192, PROBE_MATRIX_BYTES // (2 * 8192), 1)
        self.read_bytes_per_s(1)

    def read_bytes_per_s(self, threads: int) -> float:
        seconds = min(self._kernels.seconds(self._product, threads, copies=2) for _ in range(2))  # a GPU wakes slowly
        rest_openmp()
        return PROBE_MATRIX_BYTES / seconds
