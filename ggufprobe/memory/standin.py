"""Files with a true header and no data, on which llama.cpp can do a dry run."""

import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import writing
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.reader import DEFAULT_ALIGNMENT, Header, Key, Tensor, padded
from ggufprobe.header.roles import layer_of
from ggufprobe.header.tensor_types import RECIPES, recipe_named, type_named
from ggufprobe.header.values import ARRAY, NUMBER_CODES, STRING, UINT32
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
    keys = [*(_copied(first, key) for key in kept.values()), *(_key(name, UINT32, n) for name, n in added.items())]
    tensors = [_retyped(each, types.get(each.name)) for each in sorted(file.tensors, key=_quantizer_order)]
    _write_with_hole(target, keys, tensors)


def write_without_tokenizer(file: ModelFile, target: Path) -> None:
    """The engine sizes this as it does the file, without the time that it takes to read a vocabulary."""
    _require_all_headers(file)
    _write_with_hole(target, keys_without_tokenizer(file, {}), file.tensors)


def keys_without_tokenizer(file: ModelFile, changes: dict[str, Any]) -> list[bytes]:
    """A file's keys, encoded. `changes` are to the architecture's own settings, named without its prefix."""
    values = {f"{file.architecture}.{name}": each for name, each in {"vocab_size": file.vocabulary, **changes}.items()}
    keys = {"tokenizer.ggml.model": _key("tokenizer.ggml.model", STRING, "none")}
    for key in file.shards[0].keys:
        is_tokenizers = key.name.startswith("tokenizer.") and key.kind in (STRING, ARRAY)
        if not (is_tokenizers or key.item_kind == ARRAY or key.name in (*_SPLIT_KEYS, "general.alignment")):
            keys.setdefault(key.name, _key(key.name, key.kind, values.get(key.name, key.value), key.item_kind))
    for name in values.keys() - keys.keys():
        keys[name] = _key(name, UINT32, values[name])
    return list(keys.values())


def header_of(keys: list[bytes], tensors: list[Tensor]) -> bytes:
    """Each tensor's data is to follow it in order, padded to the default alignment."""
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys)), *keys]
    offset = 0
    for tensor in tensors:
        shape = list(tensor.shape) or [1]
        while len(shape) > 1 and shape[-1] == 1:
            shape.pop()
        entry = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, tensor.type_id, offset)
        parts += [_string(tensor.name.encode()), entry]
        offset += padded(tensor.bytes, DEFAULT_ALIGNMENT)
    header = b"".join(parts)
    return header.ljust(padded(len(header), DEFAULT_ALIGNMENT), b"\0")


def _write_with_hole(target: Path, keys: list[bytes], tensors: list[Tensor]) -> None:
    header = header_of(keys, tensors)
    _write_sparse(target, header, len(header) + sum(padded(tensor.bytes, DEFAULT_ALIGNMENT) for tensor in tensors))


def _key(name: str, kind: int, value: Any, item_kind: int | None = None) -> bytes:
    start = _string(name.encode()) + struct.pack("<I", kind)
    if item_kind is None:
        return start + _value(kind, value)
    return start + struct.pack("<IQ", item_kind, len(value)) + b"".join(_value(item_kind, item) for item in value)


def _value(kind: int, value: Any) -> bytes:
    return _string(value.encode()) if kind == STRING else struct.pack(f"<{NUMBER_CODES[kind]}", value)


def _require_all_headers(file: ModelFile) -> None:
    if file.missing_shards:
        file.require_complete()


def _quantizer_order(tensor: Tensor) -> tuple[int, bytes]:
    layer = layer_of(tensor.name) if tensor.name.startswith("blk.") else None
    return -1 if layer is None else layer, tensor.name.encode()


def _retyped(tensor: Tensor, type_name: str | None) -> Tensor:
    if type_name is None:
        return tensor
    kind = type_named(type_name)
    if kind is None:
        raise InputError(f"There is no tensor type called {type_name}. `ggufprobe formats` lists them.")
    return tensor._replace(type_id=kind.id, type_name=kind.name, bytes=kind.size_of(tensor.weights))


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
