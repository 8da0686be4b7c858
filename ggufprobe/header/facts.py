"""The facts that every command records about a file."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PureWindowsPath

from ggufprobe.header.model_file import ModelFile, Tensor, read_model
from ggufprobe.header.roles import ROLES, layer_of, role_of
from ggufprobe.header.source import LocalFile
from ggufprobe.records.contents import FileFacts, Share

_SAMPLED_TENSORS = 1024
_SAMPLE_BYTES = 1024


def describe(file: ModelFile) -> FileFacts:
    facts = outline(file)
    facts.fingerprint, facts.layer_map = fingerprint(file), _layer_map(file.tensors)
    return facts


def outline(file: ModelFile) -> FileFacts:
    """The facts that take no time: all but the fingerprint and the layer map."""
    types = shares(file.tensors, lambda tensor: tensor.type_name)
    return FileFacts(
        bytes=file.size,
        tensor_bytes=file.tensor_bytes,
        weights=file.weights,
        active_weights=_active_weights(file),
        bits_per_weight=file.bits_per_weight if file.weights else None,
        architecture=file.architecture,
        label=file.label,
        kind=file.kind,
        # Only the name: the header may hold a whole path, from any system.
        imatrix=PureWindowsPath(file.text("quantize.imatrix.file") or "").name[:255] or None,
        complete=file.complete,
        layers=file.count("block_count"),
        trained_context=file.count("context_length"),
        vocabulary=file.vocabulary,
        types=dict(sorted(types.items(), key=lambda item: -item[1].bytes)),
    )


def shares(tensors: Iterable[Tensor], group_of: Callable[[Tensor], str]) -> dict[str, Share]:
    groups: dict[str, Share] = defaultdict(lambda: Share(0, 0, 0))
    for tensor in tensors:
        share = groups[group_of(tensor)]
        share.tensors += 1
        share.weights += tensor.weights
        share.bytes += tensor.bytes
    return dict(groups)


def fingerprint(file: ModelFile) -> str | None:
    """A hash of the headers and of a piece of each tensor: a fine-tune may change only some of them.

    Adapters count, since they make it another model.
    """
    if file.path is None or not file.complete:
        return None
    digest = hashlib.sha256()
    for shard in file.shards:
        digest.update(shard.source.read(0, shard.length))
    largest = sorted(file.tensors, key=lambda tensor: -tensor.weights)[:_SAMPLED_TENSORS]
    for tensor in sorted(largest, key=lambda tensor: (tensor.shard, tensor.offset)):
        length = min(tensor.bytes, _SAMPLE_BYTES)
        digest.update(file.data(tensor, (tensor.bytes - length) // 2, length))
    for adapter in file.adapters:
        digest.update(str(fingerprint(read_model(LocalFile(adapter)))).encode())
    return digest.hexdigest()[:16]


def _active_weights(file: ModelFile) -> int | None:
    """All weights but those of the experts that a token does not use."""
    routed = sum(tensor.weights for tensor in file.tensors if role_of(tensor.name) == "experts")
    if not routed:
        return file.weights
    experts, used = file.count("expert_count"), file.count("expert_used_count")
    return file.weights - routed + routed * min(used, experts) // experts if experts and used else None


def _layer_map(tensors: list[Tensor]) -> dict[str, list[str | None]]:
    cells: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        if (layer := layer_of(tensor.name)) is not None:
            cells[role_of(tensor.name), layer].append(tensor)
    roles, layers = {role for role, _ in cells}, max((layer + 1 for _, layer in cells), default=0)
    return {role: [_cell(cells.get((role, n), [])) for n in range(layers)] for role in ROLES if role in roles}


def _cell(tensors: list[Tensor]) -> str | None:
    """Biases and scales beside a matrix are always F32, and would only clutter the map."""
    matrices = [tensor for tensor in tensors if len(tensor.shape) > 1 and not tensor.name.endswith(".bias")]
    return "+".join(sorted({tensor.type_name for tensor in matrices or tensors})) or None
