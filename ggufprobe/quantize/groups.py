"""The groups of tensors that are rounded together: one role, over one layer or a band of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ggufprobe.header.model_file import Tensor
from ggufprobe.header.roles import ROLES, layer_of, role_of
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.quantize.layouts import KINDS
from ggufprobe.quantize.prober import first_layer

ROUNDED_WEIGHTS_PER_S = 20e6  # on one thread; it only helps to plan the time
UNSKIPPED_SHARE = 0.1  # of a layer's work, when its matrix products are left out


class Group(NamedTuple):
    role: str
    tensors: list[Tensor]

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in self.tensors]

    @property
    def layers(self) -> list[int]:
        return sorted({layer for name in self.names if (layer := layer_of(name)) is not None})

    @property
    def weights(self) -> int:
        return sum(tensor.weights for tensor in self.tensors)


def probe_type(tensor: Tensor) -> TensorType:
    """Q3_K is quick to make, and coarse enough to show in a single tensor. Q4_0 is the quantizer's own fall-back."""
    return KINDS["Q4_0" if tensor.shape[0] % KINDS["Q3_K"].block_weights else "Q3_K"]


def groupings(tensors: Iterable[Tensor], layers: int, most_bands: int) -> Iterator[list[Group]]:
    """From the finest to the coarsest, which has one group for each role."""
    tensors = sorted(tensors, key=lambda tensor: (first_layer(tensor.name, layers), ROLES.index(role_of(tensor.name))))
    for bands in sorted({min(most_bands, -(-layers // width)) for width in range(1, layers + 1)}, reverse=True):
        groups = defaultdict(list)
        for tensor in tensors:
            layer = layer_of(tensor.name)
            groups[_role(tensor.name), None if layer is None else layer * bands // layers].append(tensor)
        yield [Group(role, members) for (role, _), members in groups.items()]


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
