"""The squares of what goes into each matrix product, summed by column: what an importance matrix is made of."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import EngineError
from ggufprobe.engine import ggml
from ggufprobe.engine.batching import Passage, read_passages
from ggufprobe.engine.watched_model import WatchedModel, is_product, name_of, read_values

F32 = 0


class Sums(NamedTuple):
    squares: NDArray[np.float32]  # a row for each matrix of the tensor
    counts: NDArray[np.float32]  # of inputs: one for each expert, or one for the whole of any other tensor


def added(first: dict[str, Sums], second: dict[str, Sums]) -> dict[str, Sums]:
    both = {name: Sums(*map(np.add, first[name], second[name])) for name in first.keys() & second.keys()}
    return first | second | both


def sum_columns(model: WatchedModel, tokens: list[int]) -> dict[str, Sums]:
    """Of the layers' matrices, as llama-imatrix does by default."""
    found: dict[str, Sums] = {}

    def add(name: str, node: int) -> None:
        sums = _of_product(node)
        found[name] = Sums(*map(np.add, found[name], sums)) if name in found else sums

    def watch(node: int) -> Callable[[], None] | None:
        if not is_product(node):
            return None
        matrix, inputs = ggml.Tensor.from_address(node).src[:2]
        name = name_of(matrix)
        name = name.split("#")[1] if "#" in name else name  # a copy on a device is called DEVICE#NAME#NUMBER
        wanted = name.startswith("blk.") and ggml.Tensor.from_address(inputs).type == F32
        return partial(add, name, node) if wanted else None

    with model.watching(watch):
        # Every position is scored, or the last layer would skip it. A passage's last token is not read.
        for _ in read_passages(model, [Passage([*tokens, 0], 0)]):
            pass
    if not all(np.isfinite(sums.squares).all() for sums in found.values()):
        raise EngineError("Its activations overflow, or its weights are damaged. Convert it again, or try a BF16 file")
    return found


def _of_product(node: int) -> Sums:
    matrix, inputs, chosen = ggml.Tensor.from_address(node).src[:3]
    shape, values = ggml.Tensor.from_address(matrix).ne, read_values(inputs, np.float32)
    if ggml.op_desc(node) == b"MUL_MAT_ID":
        return _by_expert(values[0], read_values(chosen, np.int32)[0, 0], shape[2])
    # The engine repeats a stack of matrices over a larger stack of inputs.
    squares = np.einsum("abrc,abrc->abc", values, values).reshape(
        -1, shape[3], values.shape[1] // shape[2], shape[2], shape[0]
    )
    rows = values.size // (shape[0] * shape[2] * shape[3])
    return Sums(squares.sum(axis=(0, 2)).reshape(-1, shape[0]), np.array([rows], np.float32))


def _by_expert(values: NDArray[np.float32], chosen: NDArray[np.int32], experts: int) -> Sums:
    """`values` holds a token's input for each expert that it chose, or one for them all."""
    squares = np.zeros((experts, values.shape[-1]), np.float32)
    for expert in np.unique(chosen):
        tokens, slots = np.nonzero(chosen == expert)
        squares[expert] = np.square(values[tokens, slots % values.shape[1]]).sum(axis=0)
    return Sums(squares, np.bincount(chosen.ravel(), minlength=experts).astype(np.float32))
