"""What each number format and tensor type stores."""

from ggufprobe.header.tensor_types import TYPES, TensorType
from ggufprobe.records.contents import Format
from ggufprobe.weights.numbers import FLOATS, INTEGERS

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


def all_formats() -> list[Format]:
    numbers = [_float_format(name) for name in FLOATS] + [_integer_format(name) for name in INTEGERS]
    return numbers + [_tensor_format(kind) for kind in sorted(TYPES.values(), key=lambda kind: -kind.bits)]


def _float_format(name: str) -> Format:
    info = FLOATS[name]
    return Format(
        name=name,
        kind="float",
        bits_per_weight=info.bits,
        sign_bits=1,
        exponent_bits=info.exponent_bits,
        fraction_bits=info.fraction_bits,
        lowest=-info.highest,
        highest=info.highest,
        smallest_positive=info.smallest_positive,
        step_at_one=info.step_at_one,
    )


def _integer_format(name: str) -> Format:
    info = INTEGERS[name]
    return Format(
        name=name,
        kind="integer",
        bits_per_weight=info.bits,
        sign_bits=1,
        exponent_bits=0,
        fraction_bits=0,
        lowest=info.lowest,
        highest=info.highest,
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
