"""Rounds some values as a format would, and shows the bits that it stores."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import gguf
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ggufprobe.base.errors import InputError
from ggufprobe.header.tensor_types import RECIPES, TensorType, main_type, type_named
from ggufprobe.records.contents import RoundedValue, Rounding, WeightGroup
from ggufprobe.weights import k_blocks
from ggufprobe.weights.decode import Floats
from ggufprobe.weights.formats import canonical
from ggufprobe.weights.numbers import FLOATS, INTEGERS

BLOCK_TYPES = ["Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4"]
FEWEST_BITS, MOST_BITS = 2, 32
Values = NDArray[np.float64]
Encoder = Callable[[Floats, TensorType], k_blocks.Bytes]


def format_named(name: str) -> str:
    format, known = canonical(name), [*FLOATS, *INTEGERS, *BLOCK_TYPES, *k_blocks.LAYOUTS]
    if format in known:
        return format
    if format in RECIPES and (main := main_type(format)) and main.name in known:
        raise InputError(f"{format} is a recipe, which mixes types. Round to its main one: --to {main.name}.")
    problem = f"`round` cannot write {format}" if type_named(format) else f"There is no format called {name!r}"
    raise InputError(f"{problem}. Choose from {', '.join(known)}, or use --bits.")


def to_format(values: Values, format: str, encode: Encoder) -> Rounding:
    """`encode` makes the blocks of a K format, whose scales are found by a search that only the engine has."""
    with np.errstate(all="ignore"):  # overflow is a result here
        if format in FLOATS:
            return _to_float(values, format)
        if format in INTEGERS:
            return _to_integer(values, format)
        kind = type_named(format)
        assert kind
        return _to_k_blocks(values, kind, encode) if format in k_blocks.LAYOUTS else _to_blocks(values, kind)


def to_shared_scale(values: Values, bits: int) -> Rounding:
    """The largest value gets the largest code, and the others the nearest multiple of the step."""
    if not FEWEST_BITS <= bits <= MOST_BITS:
        raise InputError(f"Cannot round to {bits} bits. Choose from {FEWEST_BITS} to {MOST_BITS}.")
    largest, top = float(np.abs(values).max()), 2 ** (bits - 1) - 1
    codes = np.rint(values / (largest or 1) * top)
    rows = _rows(values, codes / top * largest, _binary(codes, bits))
    return Rounding(f"{bits}-bit", bits, rows, scales=[largest / top])


def _to_float(values: Values, format: str) -> Rounding:
    info = FLOATS[format]
    stored, codes = zip(*map(info.rounded, values.tolist()), strict=True)
    fraction = 1 + info.exponent_bits
    fields = [f"{bits[0]} {bits[1:fraction]} {bits[fraction:]}" for bits in _binary(codes, info.bits)]
    return Rounding(format, info.bits, _rows(values, stored, fields))


def _to_integer(values: Values, format: str) -> Rounding:
    info, nearest = INTEGERS[format], np.rint(values)
    stored = nearest.clip(info.lowest, info.highest)
    rows = zip(_rows(values, stored, _binary(stored, info.bits)), stored != nearest, strict=True)
    return Rounding(format, info.bits, [replace(row, overflowed=bool(clipped)) for row, clipped in rows])


def _to_k_blocks(values: Values, kind: TensorType, encode: Encoder) -> Rounding:
    found, count = k_blocks.contents(encode(k_blocks.filled(values, kind), kind), kind), len(values)
    size = k_blocks.LAYOUTS[kind.name].group_weights
    groups = [
        WeightGroup(size, _finite(offset), _finite(step))
        for offset, step in zip(found.offsets, found.steps, strict=True)
    ]
    rows = _rows(values, found.weights[:count], _binary(found.codes[:count], kind.nominal_bits))
    return Rounding(kind.name, kind.bits, rows, groups=groups[: math.ceil(count / size)])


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


def _binary(codes: Iterable[float], bits: int) -> list[str]:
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
