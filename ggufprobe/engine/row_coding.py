"""Rows of weights to and from a tensor type, by the quantizer's own code."""

import ctypes
from ctypes import c_bool, c_char_p, c_int64, c_size_t, c_void_p

import numpy as np
from numpy.typing import NDArray

from ggufprobe.engine import activity, ggml
from ggufprobe.header.tensor_types import TensorType

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


class _Traits(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("block_size", c_int64),
        ("interleave", c_int64),
        ("type_size", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


def encode(rows: Floats, kind: TensorType, importance: Floats | None) -> Bytes:
    """`importance` has a value for each column. Without it the engine aborts on the IQ2 and IQ1 types."""
    stored = np.empty(kind.size_of(rows.size), np.uint8)
    weights = None if importance is None else importance.ctypes.data
    ggml.quantize_chunk(kind.id, rows.ctypes.data, stored.ctypes.data, 0, *rows.shape, weights)
    activity.beat()
    return stored


def decode(stored: Bytes, kind: TensorType, columns: int) -> Floats:
    if kind.name == "F32":
        return stored.view(np.float32).reshape(-1, columns)
    rows = np.empty((stored.size // kind.size_of(columns), columns), np.float32)
    _Traits.from_address(ggml.get_type_traits(kind.id)).to_float(stored.ctypes.data, rows.ctypes.data, rows.size)
    return rows
