"""A model file with made-up weights, which the engine runs as fast as it would real ones.

Zeros would not do: they send every token to the same experts, and cost a GPU less power.
"""

import ctypes
import functools
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

from ggufprobe.base.folders import writing
from ggufprobe.engine import activity
from ggufprobe.engine.library import symbol
from ggufprobe.header.reader import DEFAULT_ALIGNMENT, Tensor
from ggufprobe.header.tensor_types import TYPES

CANDIDATE_BYTES = 2**20
USUAL_WEIGHTS = (0.005, 0.25)  # for a block's largest: no sum overflows, and no product is subnormal, which is slow
WRITE_BYTES = 2**22


class _Traits(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("block_weights", c_int64),
        ("interleave", c_int64),
        ("block_bytes", c_size_t),
        ("quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


def write_made_up(target: Path, header: bytes, tensors: list[Tensor]) -> None:
    with writing(target.parent, "Free some space, or set TMPDIR to another folder."), target.open("wb") as file:
        file.write(header)
        for tensor in tensors:
            is_scale = tensor.type_name == "F32" and len(tensor.shape) == 1 and tensor.name.endswith(".weight")
            pattern = memoryview(_ones() if is_scale else _random_blocks(tensor.type_id))
            for start in range(0, tensor.bytes, len(pattern)):
                file.write(pattern[: tensor.bytes - start])
            file.write(bytes(-tensor.bytes % DEFAULT_ALIGNMENT))
            activity.beat()


@functools.cache
def _ones() -> bytes:
    return bytes(ctypes.c_float(1)) * 2**14


@functools.cache
def _random_blocks(type_id: int) -> bytes:
    """Those of many random blocks that decode to weights of a usual size, which needs no type's layout."""
    import numpy as np

    kind, random = TYPES[type_id], np.random.default_rng(type_id)
    count = CANDIDATE_BYTES // kind.block_bytes
    blocks = random.integers(256, size=(count, kind.block_bytes), dtype=np.uint8)
    if kind.name == "F32":
        values = blocks.view(np.float32)
    elif to_float := _Traits.from_address(symbol("ggml_get_type_traits", c_void_p, c_int)(type_id)).to_float:
        values = np.empty((count, kind.block_weights), np.float32)
        to_float(blocks.ctypes.data, values.ctypes.data, values.size)
    else:  # whole numbers, which are indices
        return bytes(WRITE_BYTES)
    with np.errstate(invalid="ignore"):
        largest = np.abs(values).max(axis=1)
        usual = blocks[(largest > USUAL_WEIGHTS[0]) & (largest < USUAL_WEIGHTS[1])]
    if not len(usual):
        return bytes(WRITE_BYTES)
    # An odd count, so that the rows of a matrix begin at different places in the pattern.
    return bytes(usual.take(random.integers(len(usual), size=WRITE_BYTES // kind.block_bytes | 1), axis=0))
