"""Rounds a few values as a format would, and shows the bits that it stores."""

import math
from collections.abc import Iterable
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import InputError
from ggufprobe.header.tensor_types import TensorType, type_named
from ggufprobe.records.contents import RoundedValue, Rounding
from ggufprobe.weights.formats import FLOATS, INTEGERS, canonical, limits

BLOCK_TYPES = ["Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4"]
FEWEST_BITS, MOST_BITS = 2, 32
Values = NDArray[np.float64]


def to_format(values: Values, name: str) -> Rounding:
    format, kind = canonical(name), type_named(canonical(name))
    with np.errstate(all="ignore"):  # overflow is a result here
        if format in FLOATS:
            return _to_float(values, format)
        if format in INTEGERS:
            return _to_integer(values, format)
        if kind and format in BLOCK_TYPES:
            return _to_blocks(values, kind)
    problem = f"`round` cannot write {format}" if kind else f"There is no format called {name!r}"
    raise InputError(f"{problem}. Choose from {', '.join([*FLOATS, *INTEGERS, *BLOCK_TYPES])}, or use --bits.")


def to_shared_scale(values: Values, bits: int) -> Rounding:
    """The largest value gets the largest code, and the others the nearest multiple of the step."""
    if not FEWEST_BITS <= bits <= MOST_BITS:
        raise InputError(f"Cannot round to {bits} bits. Choose from {FEWEST_BITS} to {MOST_BITS}.")
    largest, top = float(np.abs(values).max()), 2 ** (bits - 1) - 1
    codes = np.rint(values / (largest or 1) * top)
    rows = _rows(values, codes / top * largest, _binary(codes, bits))
    return Rounding(f"{bits}-bit", bits, rows, scales=[largest / top])


def _to_float(values: Values, format: str) -> Rounding:
    info, stored = limits(format), values.astype(FLOATS[format])
    patterns = _binary(stored.view(f"u{info.bits // 8}"), info.bits)
    fields = [f"{bits[0]} {bits[1 : 1 + info.nexp]} {bits[1 + info.nexp :]}" for bits in patterns]
    return Rounding(format, info.bits, _rows(values, stored.astype(np.float64), fields))


def _to_integer(values: Values, format: str) -> Rounding:
    info, nearest = limits(format), np.rint(values)
    stored = nearest.clip(info.min, info.max)
    rows = _rows(values, stored, _binary(stored, info.bits))
    for row, clipped in zip(rows, stored != nearest, strict=True):
        row.overflowed = bool(clipped)
    return Rounding(format, info.bits, rows)


def _to_blocks(values: Values, kind: TensorType) -> Rounding:
    # Repeating the last value fills the block without changing its largest or smallest.
    filled = np.pad(values, (0, -len(values) % kind.block_weights), mode="edge").astype(np.float32)
    ggml_type = gguf.GGMLQuantizationType(kind.id)
    blocks = gguf.quantize(filled.reshape(-1, kind.block_weights), ggml_type)
    stored = gguf.dequantize(blocks, ggml_type).ravel()[: len(values)]
    if kind.name == "MXFP4":  # one byte of exponent
        scales = 2.0 ** (blocks[:, 0].astype(int) - 127)
    else:
        scales = blocks[:, :2].copy().view("<f2").ravel()
    codes = _binary(_codes(blocks, kind.nominal_bits).ravel()[: len(values)], kind.nominal_bits)
    return Rounding(kind.name, kind.bits, _rows(values, stored, codes), [_finite(scale) for scale in scales])


def _codes(blocks: NDArray[Any], bits: int) -> NDArray[Any]:
    """Codes end a block. Under 8 bits, weights i and i + 16 share a byte, and fifth bits come just before."""
    if bits == 8:
        return blocks[:, -32:]
    codes = np.hstack([blocks[:, -16:] & 15, blocks[:, -16:] >> 4])
    return codes | np.unpackbits(blocks[:, -20:-16], axis=1, bitorder="little") << 4 if bits == 5 else codes


def _binary(codes: NDArray[Any], bits: int) -> list[str]:
    return [f"{int(code) % 2**bits:0{bits}b}" for code in codes]


def _finite(value: float) -> float | None:
    return float(value) + 0.0 if math.isfinite(value) else None  # adding 0.0 turns -0.0 into 0.0


def _rows(values: Values, stored: Iterable[float], patterns: list[str]) -> list[RoundedValue]:
    return [
        RoundedValue(
            value=value,
            stored=_finite(kept),
            error=_finite(float(kept) - value),
            bits=pattern,
            became_zero=bool(kept == 0 and value != 0),
            overflowed=not math.isfinite(kept),
        )
        for value, kept, pattern in zip(values.tolist(), stored, patterns, strict=True)
    ]
