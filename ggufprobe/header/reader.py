"""The header of one GGUF file. Unlike `gguf.GGUFReader`, it needs no tensor data and accepts unknown types."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.header.signatures import require_gguf
from ggufprobe.header.source import Source
from ggufprobe.header.tensor_types import TYPES
from ggufprobe.header.values import ARRAY, Cursor

MAX_KEYS = 65_536
MAX_TENSORS = 131_072
MAX_NAME_BYTES = 1024
MAX_DIMENSIONS = 8
MAX_SIZE = 1 << 50  # a tensor's weights, or its offset
MAX_ALIGNMENT = 1 << 30
DEFAULT_ALIGNMENT = 32
# Forks have given these numbers, and those above, to types of their own.
_FIRST_CONTESTED_TYPE = 36


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # ggml's order: the length of a row comes first
    type_id: int
    type_name: str
    weights: int
    bytes: int
    offset: int  # from the start of its shard's tensor data
    shard: int = 0  # its place in `ModelFile.shards`


class Key(NamedTuple):
    """A key, its value, and where the two lie in the file."""

    name: str
    kind: int
    item_kind: int | None  # of an array
    value: Any
    start: int
    end: int


class Header(NamedTuple):
    source: Source
    version: int
    order: str  # "<" or ">"
    alignment: int
    keys: list[Key]
    metadata: dict[str, Any]  # of a repeated key, the first value
    tensors: list[Tensor]
    length: int
    data_start: int
    data_end: int  # of the last tensor, before its padding
    described_bytes: int

    @property
    def missing_bytes(self) -> int:
        return self.described_bytes - self.source.size if self.source.size < self.data_end else 0


def padded(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def read_header(source: Source) -> Header:
    start = source.read(0, 512)
    require_gguf(source.name, start)
    # Versions are small numbers, so zeros in front mean big-endian.
    cursor = Cursor(source, ">" if start[4:6] == b"\0\0" else "<", at=4)
    (version,) = cursor.numbers("I")
    if version not in (2, 3):
        raise InputError(
            f"{source.name} is GGUF version {version}, and ggufprobe reads versions 2 and 3. "
            + ("Get a newer conversion of the model." if version == 1 else "Download it again, or upgrade ggufprobe.")
        )
    tensor_count, key_count = cursor.numbers("QQ")
    cursor.at_most(tensor_count, MAX_TENSORS, "tensors")
    cursor.at_most(key_count, MAX_KEYS, "keys")
    cursor.expect(13 * key_count + 24 * tensor_count)  # the least that each can take

    keys: list[Key] = []
    metadata: dict[str, Any] = {}
    for _ in range(key_count):
        at, name, (kind,) = cursor.at, cursor.text(MAX_NAME_BYTES), cursor.numbers("I")
        item_kind = cursor.peek("I")[0] if kind == ARRAY else None
        keys.append(Key(name, kind, item_kind, cursor.value(kind), at, cursor.at))
        metadata.setdefault(name, keys[-1].value)
    alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
    if type(alignment) is not int or not 0 < alignment <= MAX_ALIGNMENT:
        raise cursor.damaged(f"general.alignment is not a number from 1 to {MAX_ALIGNMENT:,}")

    entries = [_tensor_entry(cursor) for _ in range(tensor_count)]
    data_start = padded(cursor.at, alignment)
    tensors = _sized(entries, source.size - data_start, cursor)
    if tensors:
        data_end = data_start + max(tensor.offset + tensor.bytes for tensor in tensors)
        described = padded(data_end, alignment)
    else:  # writers differ on whether padding follows a bare header
        data_end, described = cursor.at, min(data_start, source.size)
    return Header(
        source, version, cursor.order, alignment, keys, metadata, tensors, cursor.at, data_start, data_end, described
    )


_Entry = tuple[str, tuple[int, ...], int, int]  # name, shape, type and offset


def _tensor_entry(cursor: Cursor) -> _Entry:
    name = cursor.text(MAX_NAME_BYTES)
    dimensions = cursor.at_most(cursor.numbers("I")[0], MAX_DIMENSIONS, "dimensions in a tensor")
    *shape, type_id, offset = cursor.numbers(f"{dimensions}QIQ")
    cursor.at_most(max([math.prod(shape), *shape]), MAX_SIZE, "weights in a tensor")
    return name, tuple(shape), type_id, cursor.at_most(offset, MAX_SIZE, "bytes before a tensor")


def _overlap(cursor: Cursor, where: str) -> InputError:
    return InputError(
        f"{cursor.source.name} has a damaged header: its tensors overlap ({where}), which llama.cpp refuses. "
        "The program that wrote it got the offsets wrong: convert the model again, or get another copy."
    )


def _sized(entries: list[_Entry], data_bytes: int, cursor: Cursor) -> list[Tensor]:
    """A tensor of unknown type reaches to the next tensor, or to the end of the file."""
    following = dict(pairwise(sorted({offset for *_, offset in entries})))
    foreign = set()
    starts: dict[int, str] = {}
    for name, shape, type_id, offset in entries:
        if math.prod(shape):
            if offset in starts:
                raise _overlap(cursor, f"{starts[offset]} and {name} both start at offset {offset:,}")
            starts[offset] = name
        kind = TYPES.get(type_id)
        if kind is None:
            foreign.add(type_id)
            continue
        ragged = (shape or (1,))[0] % kind.block_weights
        if not ragged and offset + kind.size_of(math.prod(shape)) <= following.get(offset, math.inf):
            continue
        if type_id >= _FIRST_CONTESTED_TYPE:
            foreign.add(type_id)
        elif ragged:
            raise cursor.damaged(f"the shape of {name} does not fit {kind.name} blocks")
        else:
            raise _overlap(cursor, f"the shape of {name} takes it past the next one's offset, {following[offset]:,}")
    tensors = []
    for name, shape, type_id, offset in entries:
        weights = math.prod(shape)
        if type_id in foreign:
            type_name, size = f"type {type_id}", max(0, following.get(offset, data_bytes) - offset)
        else:
            type_name, size = TYPES[type_id].name, TYPES[type_id].size_of(weights)
        tensors.append(Tensor(name, shape, type_id, type_name, weights, size, offset))
    return tensors
