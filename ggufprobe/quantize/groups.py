"""The groups of tensors that are rounded together: one role, over one layer or a band of them."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ggufprobe.header.model_file import Tensor
from ggufprobe.header.roles import ROLES, layer_of, role_of
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.quantize.layouts import KINDS, has_long_rows
from ggufprobe.quantize.prober import first_layer

ROUNDED_WEIGHTS_PER_S = 20e6  # on one thread; it only helps to plan the time
UNSKIPPED_SHARE = 0.1  # of a layer's work, when its matrix products are left out
OUTLYING_FACTOR = 1.5  # times the usual KL of a weight in that role
OUTLYING_SHARE = 0.01  # of the KL of all groups


class Group(NamedTuple):
    role: str
    tensors: tuple[Tensor, ...]

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in self.tensors]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for name in self.names if (layer := layer_of(name)) is not None})

    @property
    def weights(self) -> int:
        return sum(tensor.weights for tensor in self.tensors)

    def halves(self) -> list["Group"]:
        early = self.layers[: len(self.layers) // 2]
        first = tuple(tensor for tensor in self.tensors if layer_of(tensor.name) in early)
        return [Group(self.role, first), Group(self.role, tuple(each for each in self.tensors if each not in first))]


def outlier(klds: Mapping[Group, float]) -> Group | None:
    """The costliest band of layers among those that cost clearly more than their role's other groups."""

    def stands_out(group: Group) -> bool:
        others = [kld / each.weights for each, kld in klds.items() if each.role == group.role and each != group]
        return bool(others) and klds[group] / group.weights > OUTLYING_FACTOR * statistics.median(others)

    least = OUTLYING_SHARE * sum(klds.values())
    bands = [group for group, kld in klds.items() if kld > least and len(group.layers) > 1 and stands_out(group)]
    return max(bands, key=klds.__getitem__, default=None)


def probe_type(tensor: Tensor) -> TensorType:
    """Q3_K is quick to make, and coarse enough to show in a single tensor. Q4_0 is the quantizer's own fall-back."""
    return KINDS["Q3_K" if has_long_rows(tensor) else "Q4_0"]


def groupings(tensors: Iterable[Tensor], layers: int, most_bands: int) -> Iterator[list[Group]]:
    """From the finest to the coarsest, which has one group for each role."""
    tensors = sorted(tensors, key=lambda tensor: (first_layer(tensor.name, layers), ROLES.index(role_of(tensor.name))))
    for bands in sorted({min(most_bands, -(-layers // width)) for width in range(1, layers + 1)}, reverse=True):
        groups = defaultdict(list)
        for tensor in tensors:
            layer = layer_of(tensor.name)
            groups[_role(tensor.name), None if layer is None else layer * bands // layers].append(tensor)
        yield [Group(role, tuple(members)) for (role, _), members in groups.items()]


def _role(name: str) -> str:
    """The experts' matrices are most of such a model, and differ from each other as a dense layer's do."""
    role, matrix = role_of(name), re.search(r"ffn_(gate_up|gate|up|down)_", name)
    return f"experts {matrix[1].replace('_', ' and ')}" if role == "experts" and matrix else role


def probing_s(groups: list[Group], pass_s: float, starts: list[int], layers: int, threads: int) -> float:
    """Roughly what it takes to probe each group once. A pass can begin at the layers in `starts`."""
    everything = [tensor for group in groups for tensor in group.tensors]
    in_layers = sum(tensor.weights for tensor in everything if layer_of(tensor.name) is not None)
    head = max((tensor.weights for tensor in everything if layer_of(tensor.name) is None), default=0)
    each_layer = (1 - UNSKIPPED_SHARE) * in_layers / (in_layers + head) / layers
    firsts = (min(first_layer(name, layers) for name in group.names) for group in groups)
    passes = sum(1 - each_layer * max((at for at in starts if at <= first), default=0) for first in firsts)
    return passes * pass_s + sum(group.weights for group in groups) / ROUNDED_WEIGHTS_PER_S / threads
