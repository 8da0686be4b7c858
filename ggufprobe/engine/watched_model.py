"""A model whose graph can be watched as it runs, and whose weights can be replaced without loading it again."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import EngineError
from ggufprobe.engine import ggml
from ggufprobe.engine.library import llama
from ggufprobe.engine.model import Model
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.records.settings import Settings

WEIGHTS_USAGE = 1
PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")

# Sees each node before it is computed, and may return what to do once it has been.
Watcher = Callable[[int], Callable[[], None] | None]


class WatchedModel(Model):
    """Load it with no repacking: a repacked tensor cannot be replaced."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._watcher: Watcher | None = None
        self._afterwards: Callable[[], None] | None = None
        self._error: Exception | None = None
        self._callback = llama().ggml_backend_sched_eval_callback(self._on_node)
        super().__init__(path, settings)

    def open(self, context: int | None = None, sequences: int | None = None, **special: Any) -> None:
        super().open(context, sequences, cb_eval=self._callback, **special)

    def _on_node(self, node: int, asking: bool, _: object) -> bool:
        try:
            if asking:
                self._afterwards = self._watcher(node) if self._watcher and not self._error else None
            elif self._afterwards:
                self._afterwards()
        except Exception as error:  # it cannot cross the engine's C code
            self._error, self._afterwards = error, None
        return not asking or self._afterwards is not None

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        self._watcher, self._error = watcher, None
        try:
            yield
        finally:
            self._watcher = None
            self.release()  # a context reuses its graph, which the watcher may have changed
        if self._error:
            raise self._error

    @cached_property
    def weights(self) -> dict[str, set[int]]:
        """The addresses of the weights that reading a token uses. A tied embedding may be there twice."""
        found = defaultdict(set)

        def note(node: int) -> None:
            for source in filter(None, ggml.Tensor.from_address(node).src):
                if name := weight_name(source):
                    found[name].add(_viewed(source))

        with self.watching(note):
            self.open(op_offload=False)  # or a GPU's graph could hold copies of the weights that are in RAM
            self.feed([self.bos or 0], 0, 0, True)
        return dict(found)

    @contextmanager
    def replaced(self, name: str, kind: TensorType, stored: NDArray[np.uint8]) -> Iterator[None]:
        """Gives a tensor another type and other bytes, on its own device, so that the type's real kernels run."""
        self.release()
        originals = {address: ctypes.string_at(address, ctypes.sizeof(ggml.Tensor)) for address in self.weights[name]}
        buffers = []
        try:
            for address in originals:
                buffers.append(_reallocated(address, kind))
                ggml.backend_tensor_set(address, stored.ctypes.data, 0, stored.size)
            yield
        finally:
            self.release()
            for address, original in originals.items():
                ctypes.memmove(address, original, len(original))
            for buffer in buffers:
                ggml.backend_buffer_free(buffer)


def _reallocated(address: int, kind: TensorType) -> int:
    tensor = ggml.Tensor.from_address(address)
    place = ggml.backend_buffer_get_type(tensor.buffer)
    row = kind.size_of(tensor.ne[0])
    tensor.type, tensor.buffer, tensor.data = kind.id, None, None
    tensor.nb[:] = kind.block_bytes, row, row * tensor.ne[1], row * tensor.ne[1] * tensor.ne[2]
    buffer: int | None = ggml.backend_buft_alloc_buffer(place, ggml.backend_buft_get_alloc_size(place, address))
    if not buffer:
        raise EngineError("There is no memory left for a rounded tensor beside the model. Lower -ngl, or free some")
    ggml.backend_buffer_set_usage(buffer, WEIGHTS_USAGE)
    ggml.backend_tensor_alloc(buffer, address, ggml.backend_buffer_get_base(buffer))
    return buffer


def _viewed(address: int) -> int:
    viewed: int = ggml.Tensor.from_address(address).view_src or address
    return viewed


def name_of(address: int) -> str:
    name: str = ggml.get_name(address).decode(errors="replace")
    return name


def weight_name(address: int) -> str | None:
    """The name of the weights that a tensor is, or is a view of."""
    buffer = ggml.Tensor.from_address(_viewed(address)).buffer
    return name_of(_viewed(address)) if buffer and ggml.backend_buffer_get_usage(buffer) == WEIGHTS_USAGE else None


def is_product(node: int) -> bool:
    return ggml.op_desc(node).decode() in PRODUCTS


def read_values(address: int, dtype: type[np.float32] | type[np.int32]) -> NDArray[Any]:
    """A copy of a tensor from any device, with four axes, of which the last runs along a row."""
    tensor, raw = ggml.Tensor.from_address(address), np.empty(ggml.nbytes(address), np.uint8)
    ggml.backend_tensor_get(address, raw.ctypes.data, 0, raw.size)
    return np.ndarray(tensor.ne[::-1], dtype, raw, strides=tensor.nb[::-1])


def write_values(address: int, values: NDArray[np.float32]) -> None:
    ggml.backend_tensor_set(address, values.ctypes.data, 0, values.nbytes)
