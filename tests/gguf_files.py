"""Writes GGUF files byte by byte, including ones that the gguf package would refuse to write."""

import math
import struct
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

F32, F16, Q4_0, Q5_0, Q8_0, Q4_K, Q6_K = 0, 1, 2, 6, 8, 12, 14
BLOCKS = {**gguf.GGML_QUANT_SIZES, 42: (64, 18), 43: (1, 1), 150: (256, 56)}
CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
LLAMA = [("general.architecture", "llama")]


class Typed(NamedTuple):
    kind: int
    value: object


class Stored(NamedTuple):
    name: str
    shape: tuple
    type: int = F32
    data: bytes | None = None  # zeros if None

    @property
    def size(self):
        weights, size = BLOCKS[self.type]
        return math.prod(self.shape) // weights * size


PAIR = [Stored("token_embd.weight", (256, 64), Q8_0), Stored("blk.0.ffn_up.weight", (256, 128), Q4_K)]


def encoded(value, order):
    """The type number and the bytes of a value."""
    if isinstance(value, str | bytes):
        raw = value.encode() if isinstance(value, str) else value
        return 8, struct.pack(order + "Q", len(raw)) + raw
    if isinstance(value, list):
        items = [encoded(item, order) for item in value]
        return 9, struct.pack(order + "IQ", items[0][0] if items else 4, len(items)) + b"".join(raw for _, raw in items)
    kind, number = value if isinstance(value, Typed) else ({bool: 7, int: 4, float: 6}[type(value)], value)
    return kind, struct.pack(order + CODES[kind], number)


def gguf_bytes(keys=LLAMA, tensors=PAIR, order="<", version=3, alignment=32):
    keys = [*keys, ("general.alignment", alignment)] if alignment != 32 else keys
    header, data = b"GGUF" + struct.pack(order + "IQQ", version, len(tensors), len(keys)), b""
    for key, value in keys:
        kind, raw = encoded(value, order)
        header += encoded(key, order)[1] + struct.pack(order + "I", kind) + raw
    for tensor in tensors:
        layout = f"{order}I{len(tensor.shape)}QIQ"
        header += encoded(tensor.name, order)[1]
        header += struct.pack(layout, len(tensor.shape), *tensor.shape, tensor.type, len(data))
        data += (tensor.data or bytes(tensor.size)) + bytes(-tensor.size % alignment)
    return header + bytes(-len(header) % alignment) + data


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write(path, *arguments, **options):
    return put(path, gguf_bytes(*arguments, **options))


def shards(prefix, groups, keys=LLAMA):
    """File name -> content, as llama-gguf-split writes them."""
    total = sum(map(len, groups))
    split = [("split.count", Typed(2, len(groups))), ("split.tensors.count", Typed(5, total))]
    return {
        f"{prefix}-{n + 1:05}-of-{len(groups):05}.gguf": gguf_bytes(
            [*([] if n else keys), ("split.no", Typed(2, n)), *split], group
        )
        for n, group in enumerate(groups)
    }


def write_shards(folder, groups, keys=LLAMA):
    return [put(folder / name, content) for name, content in shards("split", groups, keys).items()]


def holding(name, values, type=F32):
    """A tensor with these values, rounded to a type that the gguf package can write."""
    values = np.asarray(values, np.float32)
    return Stored(name, values.shape[::-1], type, gguf.quantize(values, gguf.GGMLQuantizationType(type)).tobytes())
