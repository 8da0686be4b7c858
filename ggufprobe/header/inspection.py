"""The detail that `inspect` adds to a file's facts."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from ggufprobe.base import units
from ggufprobe.header.facts import shares
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import ROLES, layer_of, role_of
from ggufprobe.header.sizes import label_warnings, size_parts
from ggufprobe.header.tensor_types import type_named
from ggufprobe.header.values import TYPE_NAMES, LongArray
from ggufprobe.records.contents import FileFacts, Inspection, MetadataKey, RoleShare, TensorFacts

ITEMS_KEPT = 256
LONG_ARRAY_ITEMS_KEPT = 8
CHARACTERS_KEPT = 65_536


def _by_name(tensor: TensorFacts) -> tuple[int, str]:
    layer = layer_of(tensor.name)
    return -1 if layer is None else layer, tensor.name


ORDERS: dict[str, Callable[[TensorFacts], Any]] = {
    "file": lambda tensor: 0,
    "name": _by_name,
    "type": lambda tensor: tensor.type,
    "bits": lambda tensor: -(tensor.bits_per_weight or 0),
    "weights": lambda tensor: -tensor.weights,
    "bytes": lambda tensor: -tensor.bytes,
}


def examine(file: ModelFile, facts: FileFacts) -> Inspection:
    first, problems = file.shards[0], filter(None, [file.what_is_missing(), file.why_llama_cpp_refuses()])
    return Inspection(
        title=(file.text("general.name") or "")[:200] or None,
        gguf_version=first.version,
        byte_order="little" if first.order == "<" else "big",
        alignment_bytes=first.alignment,
        shards=len(file.shards) + len(file.missing_shards),
        missing_shards=file.missing_shards,
        missing_bytes=file.missing_bytes,
        experts=file.count("expert_count") or None,
        experts_used=file.count("expert_used_count") or None,
        roles=_roles(file.tensors),
        size_parts=size_parts(file, facts),
        warnings=[*problems, *label_warnings(file, facts), *_oddities(file, facts)],
    )


def _roles(tensors: list[Tensor]) -> dict[str, RoleShare]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[role_of(tensor.name)].append(tensor)
    roles = {}
    for role in sorted(groups, key=ROLES.index):
        types = shares(groups[role], lambda tensor: tensor.type_name)
        weights = Counter({name: share.weights for name, share in types.items()})
        size = sum(share.bytes for share in types.values())
        roles[role] = RoleShare(len(groups[role]), weights.total(), size, dict(weights.most_common()))
    return roles


def _oddities(file: ModelFile, facts: FileFacts) -> list[str]:
    found = []
    if unknown := [name for name in facts.types if type_named(name) is None]:
        found.append(
            f"This llama.cpp does not know {', '.join(unknown[:8])} as stored here: the file needs a fork, or a "
            "newer version. Those tensors' sizes are taken from the gaps between them."
        )
    keys, tensors = [key.name for key in file.shards[0].keys], [tensor.name for tensor in file.tensors]
    for what, names in ("key", keys), ("tensor", tensors):
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            found.append(f"A {what} is repeated, which llama.cpp refuses: {', '.join(repeated[:3])}.")
    if file.shards[0].order == ">":
        found.append("The file is big-endian. To run it on an ordinary computer, convert it with gguf-convert-endian.")
    if extra := sum(max(0, shard.source.size - shard.described_bytes) for shard in file.shards):
        found.append(f"The file goes on for {units.size(extra)} after all that its header describes.")
    return found


def matches(tensor_name: str, pattern: str) -> bool:
    """The pattern may match any part of the name, in any letter case."""
    return fnmatchcase(tensor_name.lower(), f"*{pattern.lower()}*")


def list_tensors(file: ModelFile, pattern: str, order: str) -> list[TensorFacts]:
    listed = [
        TensorFacts(
            name=tensor.name,
            shape=list(tensor.shape),
            type=tensor.type_name,
            role=role_of(tensor.name),
            weights=tensor.weights,
            bytes=tensor.bytes,
            bits_per_weight=8 * tensor.bytes / tensor.weights if tensor.weights else None,
        )
        for tensor in file.tensors
        if matches(tensor.name, pattern)
    ]
    return sorted(listed, key=ORDERS[order])


def list_metadata(file: ModelFile) -> list[MetadataKey]:
    listed = []
    for key in file.shards[0].keys:
        kind = TYPE_NAMES[key.kind] if key.item_kind is None else f"{TYPE_NAMES[key.item_kind]}[]"
        length = len(key.value) if isinstance(key.value, str | list | LongArray) else None
        listed.append(MetadataKey(key.name, kind, _shortened(key.value), length))
    return listed


def _shortened(value: Any) -> Any:
    if isinstance(value, LongArray):
        value = value.part(0, LONG_ARRAY_ITEMS_KEPT)
    if isinstance(value, list):
        return [_shortened(item) for item in value[:ITEMS_KEPT]]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    return value[:CHARACTERS_KEPT] if isinstance(value, str) else value
