"""The KL that a layout should have, and the layout that should have the least.

A group's KL was measured in one type. It is shared among the group's tensors by their sizes, and carried to each other
type by the ratio of the two types' rounding errors. The tensors' KLs are then taken to add up.

On a CPU, the types with long blocks also round a product's inputs in blocks of 256, which costs the same in all of
them. Where an input has outliers, that can be nearly all of a tensor's KL. So the costliest tensors are measured in two
more types, which tell the two causes apart.
"""

from collections.abc import Container, Mapping, Sequence

from ggufprobe.engine.quantizer import STAMP_BYTES
from ggufprobe.header.model_file import Tensor
from ggufprobe.header.tensor_types import TYPES, TensorType
from ggufprobe.quantize.allocation import Option, allocate
from ggufprobe.quantize.groups import probe_type
from ggufprobe.quantize.layouts import KINDS, LONG_BLOCK_TYPES, Layout, Shapes, has_long_rows, stored_bytes, types_for
from ggufprobe.records.mixing import Sensitivity

WITHIN = 0.01  # of the size that was asked for
MOST_BITS_BELOW = 1.5
DOMINANT_SHARE = 0.01  # of the KL of all groups
MOST_DOMINANT = 6
COARSE_WEIGHTS, COARSE_INPUTS = KINDS["Q4_0"], KINDS["Q6_K"]  # each has little of the other error
LEAST_SENSITIVITY = 0.005  # of the mean for a weight: a figure near 0 is the measurement's limit, not the tensor's

Errors = Mapping[str, Mapping[str, float]]  # by type, then by tensor
Checked = Mapping[tuple[str, TensorType], float]  # KL that was measured in that very type


def candidate_types(shapes: Shapes, limit: int, guided: Container[str]) -> dict[str, list[TensorType]]:
    """Without those far below the bits that every tensor could have, which are slow even to try."""
    usable = {name: types_for(tensor, guided=name in guided) for name, tensor in shapes.tensors.items()}

    def at_least(bits: float) -> dict[str, list[TensorType]]:
        return {name: [kind for kind in kinds if kind.bits >= bits] or kinds[-1:] for name, kinds in usable.items()}

    def fits(bits: float) -> bool:
        return shapes.size({name: kinds[0] for name, kinds in at_least(bits).items()}) + STAMP_BYTES <= limit

    even = max(filter(fits, {kind.bits for kinds in usable.values() for kind in kinds}), default=0)
    return at_least(even - MOST_BITS_BELOW)


def checks_for(shapes: Shapes, rows: Sequence[Sensitivity]) -> list[tuple[Tensor, TensorType]]:
    """What is still to be measured of the tensors that matter most."""
    least = DOMINANT_SHARE * sum(row.kld for row in rows)
    alone = sorted((row for row in rows if len(row.tensors) == 1 and row.kld > least), key=lambda row: -row.kld)
    tensors = list(filter(has_long_rows, (shapes.tensors[row.tensors[0]] for row in alone)))
    return [(tensor, kind) for tensor in tensors[:MOST_DOMINANT] for kind in (COARSE_WEIGHTS, COARSE_INPUTS)]


class Forecast:
    def __init__(self, shapes: Shapes, rows: Sequence[Sensitivity], errors: Errors, checked: Checked) -> None:
        self._shapes, self._errors, self._checked = shapes, errors, checked
        mean = sum(row.kld for row in rows) / sum(row.weights for row in rows)
        self._per_weight = {
            name: max(row.kld / row.weights, LEAST_SENSITIVITY * mean) for row in rows for name in row.tensors
        }
        self._unmeasured = mean  # for a tensor that no text reached, such as a draft head's

    def kld(self, layout: Layout) -> float:
        return sum(self._kld(self._shapes.tensors[name], kind) for name, kind in layout.items())

    def best_layout(self, candidates: Mapping[str, Sequence[TensorType]], limit: int) -> Layout:
        tensors, fixed = self._shapes.tensors, self._shapes.fixed_bytes
        options = [
            [Option(stored_bytes(tensors[name], kind), self._kld(tensors[name], kind)) for kind in kinds]
            for name, kinds in candidates.items()
        ]
        chosen = allocate(options, limit - STAMP_BYTES - fixed, round((1 - WITHIN) * limit) - fixed)
        return {name: kinds[index] for (name, kinds), index in zip(candidates.items(), chosen, strict=True)}

    def _kld(self, tensor: Tensor, kind: TensorType) -> float:
        if kind == TYPES[tensor.type_id]:
            return 0
        if (tensor.name, COARSE_WEIGHTS) not in self._checked:
            measured = self._per_weight.get(tensor.name, self._unmeasured) * tensor.weights
            return measured * self._error_ratio(tensor, kind, probe_type(tensor))

        def of_weights(kind: TensorType) -> float:
            return self._checked[tensor.name, COARSE_WEIGHTS] * self._error_ratio(tensor, kind, COARSE_WEIGHTS)

        of_inputs = max(0, self._checked[tensor.name, COARSE_INPUTS] - of_weights(COARSE_INPUTS))
        return of_weights(kind) + (of_inputs if kind.name in LONG_BLOCK_TYPES else 0)

    def _error_ratio(self, tensor: Tensor, kind: TensorType, measured: TensorType) -> float:
        error, known = (self._errors[each.name][tensor.name] for each in (kind, measured))
        return error / known if known else 0
