"""A few of a model's layers as a model of their own, which the engine can load and time."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.memory.standin import header_of, keys_without_tokenizer

LEAST_VOCABULARY = 256
LONGEST_PATTERN = 12  # layers; it is a multiple of the usual periods of sliding windows and of recurrent layers
MOST_MISMATCH = 0.04  # the share of an excerpt's layers that may be of another kind than they stand for
WINDOW_PATTERN = "attention.sliding_window_pattern"


class Excerpt(NamedTuple):
    header: bytes
    tensors: list[Tensor]


def part_of(tensor_name: str) -> str:
    """A tensor's name without its layer."""
    return tensor_name.split(".", 2)[-1] if tensor_name.startswith("blk.") else tensor_name


class Layers:
    """A model's tensors by layer. Layers that only predict further tokens are left out, since they do not run."""

    def __init__(self, file: ModelFile) -> None:
        self.file = file
        self.stated = file.count("block_count") or 0
        self.count = self.stated - (file.count("nextn_predict_layers") or 0)
        self.experts: int = file.count("expert_count") or 0
        self.experts_used: int = file.count("expert_used_count") or 0
        self.tensors: dict[int | None, list[Tensor]] = defaultdict(list)  # under None, those outside the layers
        for tensor in file.tensors:
            self.tensors[layer_of(tensor.name)].append(tensor)

    def sample(self, stretch: Sequence[int], least: int, depth: int) -> range:
        """The shortest run of at least so many layers that has the same mix of kinds as those of `stretch`."""
        dense = self.file.count("leading_dense_block_count") or 0
        start = dense if dense <= stretch[-1] else 0
        wanted = Counter(self._kind(layer, depth) for layer in stretch if layer >= start)

        def mismatch(run: range) -> float:
            found = Counter(self._kind(layer, depth) for layer in run)
            excess = (max(0, count / len(run) - wanted[kind] / wanted.total()) for kind, count in found.items())
            return max(MOST_MISMATCH, sum(excess))

        if least >= self.count:
            return range(self.count)
        counts = range(least, max(least, LONGEST_PATTERN) + 1)
        return min((range(start, min(start + count, self.count)) for count in counts), key=mismatch)

    def _kind(self, layer: int, depth: int) -> object:
        """Layers of one kind do the same work for a token at this depth."""
        shapes = frozenset((part_of(tensor.name), tensor.shape) for tensor in self.tensors[layer])
        if depth <= (self.file.count("attention.sliding_window") or depth):
            return shapes
        pattern = self.file.setting(WINDOW_PATTERN)
        if isinstance(pattern, list):
            return shapes, pattern[layer : layer + 1] == [True]
        return shapes, layer % (self.file.count(WINDOW_PATTERN) or LONGEST_PATTERN)

    def excerpt(self, run: range, stretch: Sequence[int], vocabulary: int, experts: int) -> Excerpt:
        """The layers of `run`, with the mix of tensor types that those of `stretch` have."""
        alike: dict[object, list[Tensor]] = defaultdict(list)
        for tensor in (tensor for layer in stretch for tensor in self.tensors[layer]):
            alike[part_of(tensor.name), tensor.shape].append(tensor)
        tensors = [self._outside_layers(tensor, len(run)) for tensor in self.tensors[None]]
        for number, layer in enumerate(run):
            for tensor in self.tensors[layer]:
                part = part_of(tensor.name)
                by_size = sorted(alike[part, tensor.shape] or [tensor], key=lambda each: each.bytes)
                chosen = by_size[(2 * number + 1) * len(by_size) // (2 * len(run))]
                tensors.append(chosen._replace(name=f"blk.{number}.{part}"))
        tensors = [self._narrowed(tensor, vocabulary, experts) for tensor in tensors]
        keys = keys_without_tokenizer(self.file, self._changes(run, vocabulary, experts))
        return Excerpt(header_of(keys, tensors), tensors)

    def _outside_layers(self, tensor: Tensor, count: int) -> Tensor:
        """Some tensors hold a slice for each layer."""
        each = self.file.count("embedding_length_per_layer_input")
        if not each or not tensor.name.startswith("per_layer"):
            return tensor
        axis = 0 if role_of(tensor.name) == "embedding" else len(tensor.shape) - 1
        return _resized(tensor, axis, each * count) if tensor.shape[axis] == each * self.count else tensor

    def _narrowed(self, tensor: Tensor, vocabulary: int, experts: int) -> Tensor:
        role, last = role_of(tensor.name), len(tensor.shape) - 1
        if role in ("embedding", "output") and tensor.shape[last:] == (self.file.vocabulary,):
            return _resized(tensor, last, vocabulary)
        if role in ("experts", "router") and tensor.shape[last:] == (self.experts,):
            return _resized(tensor, last, experts)
        return tensor

    def _changes(self, run: range, vocabulary: int, experts: int) -> dict[str, Any]:
        prefix = f"{self.file.architecture}."
        stated = {key.removeprefix(prefix): each for key, each in self.file.metadata.items() if key.startswith(prefix)}
        changes: dict[str, Any] = {"nextn_predict_layers": 0, "vocab_size_unpadded": vocabulary}
        for name, value in stated.items():
            if isinstance(value, list) and len(value) == self.stated and not name.startswith("rope.dimension_sec"):
                changes[name] = value[run.start : run.stop]
        if len(run) < self.count:
            changes["attention.shared_kv_layers"] = 0
        if run.start:
            changes["leading_dense_block_count"] = 0
        if experts < self.experts:
            changes |= {"expert_count": experts, "expert_group_count": 1, "expert_group_used_count": 1}
        known = {name: value for name, value in changes.items() if name in stated}
        return {**known, "block_count": len(run), "vocab_size": vocabulary}


def _resized(tensor: Tensor, axis: int, length: int) -> Tensor:
    shape = (*tensor.shape[:axis], length, *tensor.shape[axis + 1 :])
    weights = math.prod(shape)
    return tensor._replace(shape=shape, weights=weights, bytes=tensor.bytes * weights // tensor.weights)
