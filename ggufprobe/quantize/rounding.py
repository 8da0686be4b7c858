"""One tensor in another type: all of its bytes, or the error on a sample of its rows. It runs in a worker."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ggufprobe.engine.row_coding import Bytes, Floats, decode, encode
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.tensor_types import TYPES, TensorType

SLAB_WEIGHTS = 2**19
SAMPLED_RUNS = 16
RUN_ROWS = 3
# Of the median column's. Only a text's first token, which holds the attention sink, makes a column more important.
MOST_IMPORTANCE = 1000


def stored_as(file: ModelFile, tensor: Tensor, kind: TensorType, importance: Floats | None, threads: int) -> Bytes:
    """The bytes that the quantizer would write."""
    if kind.id == tensor.type_id:
        return np.frombuffer(file.data(tensor, 0, tensor.bytes), np.uint8)
    columns, rows = tensor.shape[:2]
    stored, step = (
        np.empty((tensor.weights // columns, kind.size_of(columns)), np.uint8),
        max(1, SLAB_WEIGHTS // columns),
    )

    def fill(first: int) -> None:
        count = min(step, rows - first % rows)  # a slab stays within one expert
        slab = encode(_rows(file, tensor, first, count), kind, _importance_at(tensor, importance, first))
        stored[first : first + count] = slab.reshape(count, -1)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, [start + at for start in range(0, len(stored), rows) for at in range(0, rows, step)]))
    return stored.ravel()


def sampled_errors(
    file: ModelFile, tensors: list[Tensor], kind: TensorType, importance: Mapping[str, Floats], threads: int
) -> dict[str, float]:
    """Each tensor's squared error, with each column weighted by its importance. Every type gets the same rows."""

    def error(tensor: Tensor) -> float:
        columns, rows = tensor.shape[:2]
        total = 0.0
        for first in np.random.default_rng(0).integers(tensor.weights // columns, size=SAMPLED_RUNS).tolist():
            values = _rows(file, tensor, first, min(RUN_ROWS, rows - first % rows))
            weights = _importance_at(tensor, importance.get(tensor.name), first)
            squares = np.square(decode(encode(values, kind, weights), kind, columns) - values, dtype=np.float64)
            if weights is not None:
                squares *= np.minimum(weights, MOST_IMPORTANCE * (np.median(weights) or np.inf))
            total += float(squares.sum())
        return total

    with ThreadPoolExecutor(threads) as pool:
        return dict(zip((tensor.name for tensor in tensors), pool.map(error, tensors), strict=True))


def _rows(file: ModelFile, tensor: Tensor, first: int, count: int) -> Floats:
    kind = TYPES[tensor.type_id]
    size = kind.size_of(tensor.shape[0])
    return decode(np.frombuffer(file.data(tensor, first * size, count * size), np.uint8), kind, tensor.shape[0])


def _importance_at(tensor: Tensor, importance: Floats | None, row: int) -> Floats | None:
    return None if importance is None else importance.reshape(-1, tensor.shape[0])[row // tensor.shape[1]]
