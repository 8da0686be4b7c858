"""Files with a true header and no data, on which llama.cpp can do a dry run."""

import struct
from functools import lru_cache
from pathlib import Path

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import writing
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.reader import DEFAULT_ALIGNMENT, Header, Key, Tensor, padded
from ggufprobe.header.roles import layer_of
from ggufprobe.header.tensor_types import RECIPES, recipe_named, type_named
from ggufprobe.header.values import STRING, UINT32
from ggufprobe.host.system import extend_sparse

_QUANTIZATION_VERSION = 2
_SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")


def write_standin(file: ModelFile, folder: Path) -> Path:
    """Writes every shard into `folder`, and returns the first."""
    _require_all_headers(file)
    count = len(file.shards)
    names = [f"standin-{n + 1:05}-of-{count:05}.gguf" for n in range(count)] if count > 1 else ["standin.gguf"]
    for name, shard in zip(names, file.shards, strict=True):
        _write_sparse(folder / name, shard.source.read(0, shard.length), max(shard.described_bytes, shard.data_start))
    return folder / names[0]


def write_retyped(file: ModelFile, types: dict[str, str], recipe: str, target: Path) -> None:
    """Writes the header that llama.cpp's quantizer would, if it gave the named tensors these types."""
    _require_all_headers(file)
    first = file.shards[0]
    if first.order != "<":
        raise InputError(f"{file.name} is big-endian. Convert it with gguf-convert-endian first.")
    added = {"general.quantization_version": _QUANTIZATION_VERSION, "general.file_type": RECIPES[recipe_named(recipe)]}
    kept: dict[str, Key] = {}
    for key in first.keys:
        if key.name not in (*added, *_SPLIT_KEYS):
            kept.setdefault(key.name, key)
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(file.tensors), len(kept) + len(added))]
    parts += [_copied(first, key) for key in kept.values()]
    parts += [_string(name.encode()) + struct.pack("<II", UINT32, value) for name, value in added.items()]
    offset = 0
    for tensor in sorted(file.tensors, key=_quantizer_order):
        type_id, size = _retyped(tensor, types.get(tensor.name))
        shape = list(tensor.shape) or [1]
        while len(shape) > 1 and shape[-1] == 1:
            shape.pop()
        parts += [_string(tensor.name.encode()), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type_id, offset)]
        offset += padded(size, DEFAULT_ALIGNMENT)  # whatever the input's alignment
    header = b"".join(parts)
    _write_sparse(target, header, padded(len(header), DEFAULT_ALIGNMENT) + offset)


def _require_all_headers(file: ModelFile) -> None:
    if file.missing_shards:
        file.require_complete()


def _quantizer_order(tensor: Tensor) -> tuple[int, bytes]:
    layer = layer_of(tensor.name) if tensor.name.startswith("blk.") else None
    return -1 if layer is None else layer, tensor.name.encode()


def _retyped(tensor: Tensor, type_name: str | None) -> tuple[int, int]:
    if type_name is None:
        return tensor.type_id, tensor.bytes
    kind = type_named(type_name)
    if kind is None:
        raise InputError(f"There is no tensor type called {type_name}. `ggufprobe formats` lists them.")
    return kind.id, kind.size_of(tensor.weights)


def _string(raw: bytes) -> bytes:
    return struct.pack("<Q", len(raw)) + raw


def _copied(header: Header, key: Key) -> bytes:
    raw = header.source.read(key.start, key.end - key.start)
    value = 8 + int.from_bytes(raw[:8], "little") + 4
    if key.kind == STRING:
        return raw[:value] + _as_c_strings(raw[value:])
    if key.item_kind == STRING:
        return raw[: value + 12] + _as_c_strings(raw[value + 12 :])
    return raw


@lru_cache(maxsize=16)
def _as_c_strings(strings: bytes) -> bytes:
    """The quantizer copies text as C strings, so a token that holds a zero byte comes out shorter."""
    parts, at, copied = [], 0, 0
    length_at = struct.Struct("<Q").unpack_from
    while at < len(strings):
        end = at + 8 + length_at(strings, at)[0]
        if (zero := strings.find(0, at + 8, end)) >= 0:
            parts += [strings[copied:at], _string(strings[at + 8 : zero])]
            copied = end
        at = end
    return b"".join([*parts, strings[copied:]])


def _write_sparse(target: Path, header: bytes, length: int) -> None:
    with writing(target, "Free some space, or use a file system that has sparse files."), target.open("wb") as file:
        file.write(header)
        if length > len(header):
            extend_sparse(file, length)
