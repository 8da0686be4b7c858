"""What each number format and tensor type stores."""

from typing import Any

import ml_dtypes
import numpy as np

from ggufprobe.header.tensor_types import TYPES, TensorType
from ggufprobe.records.contents import Format

FLOATS: dict[str, Any] = {
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "FP8_E4M3": ml_dtypes.float8_e4m3fn,
    "FP8_E5M2": ml_dtypes.float8_e5m2,
}
INTEGERS: dict[str, Any] = {"INT8": np.int8, "INT4": ml_dtypes.int4}
_ALIASES = {
    "FP32": "F32",
    "FP16": "F16",
    "I8": "INT8",
    **dict.fromkeys(["FP8", "F8", "E4M3", "F8_E4M3"], "FP8_E4M3"),
    **dict.fromkeys(["E5M2", "F8_E5M2"], "FP8_E5M2"),
}
# Types whose weights take more bits than their names say, and the bytes of scales in a block (ggml-common.h).
_SCALE_BYTES = {
    "IQ1_S": 5,
    "IQ1_M": 8,
    "IQ2_XS": 10,
    "IQ2_S": 10,
    "IQ2_XXS": 6,
    "IQ3_XXS": 6,
    "IQ3_S": 6,
    "TQ1_0": 2,
}


def canonical(name: str) -> str:
    name = name.strip().upper().replace("-", "_")
    return _ALIASES.get(name, name)


def limits(name: str) -> Any:
    """The `finfo` or `iinfo` of a number format."""
    info: Any = ml_dtypes.finfo if name in FLOATS else ml_dtypes.iinfo
    return info((FLOATS | INTEGERS)[name])


def all_formats() -> list[Format]:
    numbers = [_float_format(name) for name in FLOATS] + [_integer_format(name) for name in INTEGERS]
    return numbers + [_tensor_format(kind) for kind in sorted(TYPES.values(), key=lambda kind: -kind.bits)]


def _float_format(name: str) -> Format:
    info = limits(name)
    return Format(
        name=name,
        kind="float",
        bits_per_weight=info.bits,
        sign_bits=1,
        exponent_bits=info.nexp,
        fraction_bits=info.nmant,
        lowest=float(info.min),
        highest=float(info.max),
        smallest_positive=float(info.smallest_subnormal),
        step_at_one=float(info.eps),
    )


def _integer_format(name: str) -> Format:
    info = limits(name)
    return Format(
        name=name,
        kind="integer",
        bits_per_weight=info.bits,
        sign_bits=1,
        exponent_bits=0,
        fraction_bits=0,
        lowest=int(info.min),
        highest=int(info.max),
        smallest_positive=1,
        step_at_one=1,
    )


def _tensor_format(kind: TensorType) -> Format:
    scale_bytes = _SCALE_BYTES.get(kind.name)
    payload = kind.nominal_bits if scale_bytes is None else kind.bits - 8 * scale_bytes / kind.block_weights
    return Format(
        name=kind.name,
        kind="tensor",
        bits_per_weight=kind.bits,
        type_id=kind.id,
        block_weights=kind.block_weights,
        block_bytes=kind.block_bytes,
        payload_bits=payload,
        scale_bits=kind.bits - payload,
    )
