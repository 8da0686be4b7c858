"""Stored weights as float32."""

from collections.abc import Callable

import gguf
import numpy as np
from numpy.typing import NDArray

from ggufprobe.header.tensor_types import TensorType

Floats = NDArray[np.float32]
Decoder = Callable[[bytes], Floats]

_PLAIN = {"F64": "f8", "F32": "f4", "F16": "f2", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
# What each code stands for, times the block's F16 scale. The gguf package cannot decode these two.
_LEVELS = {"Q1_0": [-1, 1], "Q2_0": [-1, 0, 1, 2]}


def decoder(kind: TensorType, order: str) -> Decoder | None:
    """None when there is no way to decode that type in that byte order."""
    if kind.name in _PLAIN:
        return lambda raw: np.frombuffer(raw, order + _PLAIN[kind.name]).astype(np.float32)
    if kind.name == "BF16":  # the upper half of a float32
        return lambda raw: (np.frombuffer(raw, order + "u2").astype(np.uint32) << np.uint32(16)).view(np.float32)
    if kind.name == "F8_E4M3":
        import ml_dtypes  # here, since it is slow to load

        return lambda raw: np.frombuffer(raw, ml_dtypes.float8_e4m3fn).astype(np.float32)
    if order != "<":
        return None
    if kind.name in _LEVELS:
        return lambda raw: _from_levels(raw, kind)

    def from_blocks(raw: bytes) -> Floats:
        return gguf.dequantize(np.frombuffer(raw, np.uint8), gguf.GGMLQuantizationType(kind.id))

    try:
        from_blocks(bytes(kind.block_bytes))  # also builds the type's lookup grid, before threads share it
    except NotImplementedError:
        return None
    return from_blocks


def _from_levels(raw: bytes, kind: TensorType) -> Floats:
    blocks = np.frombuffer(raw, np.uint8).reshape(-1, kind.block_bytes)
    levels = np.array(_LEVELS[kind.name], np.float32)
    codes = (blocks[:, 2:, None] >> np.arange(0, 8, kind.nominal_bits, dtype=np.uint8)) & (len(levels) - 1)
    weights: Floats = levels[codes].reshape(len(blocks), -1) * blocks[:, :2].copy().view("<f2")
    return weights.ravel()
