"""What the bytes of a K block stand for. Each group of its weights is `offset + step × code`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.header.tensor_types import TensorType
from ggufprobe.weights.decode import Floats, decoder

Bytes = NDArray[np.uint8]


class Layout(NamedTuple):
    """The scales stand before and after the codes (ggml-common.h). These bytes set each to 1, and each minimum to 0."""

    group_weights: int
    before: bytes
    after: bytes


_ONE, _ZERO = b"\x00\x3c", b"\x00\x00"  # as F16
_SIX_BIT_PAIRS = Layout(32, _ONE + _ZERO + b"\x01" * 4 + b"\x00" * 4 + b"\x01" * 4, b"")
LAYOUTS = {
    "Q6_K": Layout(16, b"", b"\x01" * 16 + _ONE),
    "Q5_K": _SIX_BIT_PAIRS,
    "Q4_K": _SIX_BIT_PAIRS,
    "Q3_K": Layout(16, b"", b"\x11" * 8 + b"\xaa" * 4 + _ONE),  # a scale is stored with 32 added
    "Q2_K": Layout(16, b"\x01" * 16, _ONE + _ZERO),
}


class Contents(NamedTuple):
    weights: Floats
    codes: Floats
    offsets: Floats  # one for each group
    steps: Floats


def contents(blocks: Bytes, kind: TensorType) -> Contents:
    """Decodes the blocks with their scales or their codes replaced, so that no packing of bits is restated here."""
    layout, decode = LAYOUTS[kind.name], decoder(kind, "<")
    assert decode
    is_code = np.zeros(kind.block_bytes, bool)
    is_code[len(layout.before) : kind.block_bytes - len(layout.after)] = True
    unit = np.frombuffer(layout.before + bytes(int(is_code.sum())) + layout.after, np.uint8)

    def mixed(codes: Bytes | int, scales: Bytes) -> Floats:
        return decode(np.where(is_code, codes, scales).astype(np.uint8).tobytes())

    blocks = blocks.reshape(-1, kind.block_bytes)
    lowest, highest = (mixed(byte, blocks)[:: layout.group_weights] for byte in (0, 255))
    codes = mixed(blocks, unit) - mixed(0, unit)[0]
    return Contents(decode(blocks.tobytes()), codes, lowest, (highest - lowest) / np.float32(2**kind.nominal_bits - 1))


def filled(values: NDArray[np.float64], kind: TensorType) -> Floats:
    """Whole blocks. The last group's own values fill them, which changes no group's range."""
    last_group = values[-(len(values) % LAYOUTS[kind.name].group_weights or LAYOUTS[kind.name].group_weights) :]
    whole = np.concatenate([values, np.resize(last_group, -len(values) % kind.block_weights)])
    return whole.astype(np.float32).reshape(-1, kind.block_weights)
