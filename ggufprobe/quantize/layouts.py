"""A layout is a type for each tensor. These are the ones that a model can have, and their sizes."""

import re
from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.engine import quantizer
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.reader import DEFAULT_ALIGNMENT, padded
from ggufprobe.header.tensor_types import TYPES, TensorType, main_type
from ggufprobe.memory.sizer import scratch_folder
from ggufprobe.memory.standin import write_retyped

Layout = dict[str, TensorType]  # of the tensors that the quantizer may change
KINDS = {kind.name: kind for kind in TYPES.values()}

# The quantizer refuses these for a layer's tensor that has no importance, and they would be poor for any other.
GUIDED_TYPES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS"]
LONG_BLOCK_TYPES = [*GUIDED_TYPES, "Q2_K", "Q3_K", "IQ3_S", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K"]  # of 256 weights
SHORT_BLOCK_TYPES = ["Q4_0", "IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
STOCK_RECIPES = [
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ2_M", "Q2_K", "Q2_K_S", "IQ3_XXS", "IQ3_XS", "IQ3_S", "IQ3_M"),
    *("Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_K_S", "Q4_K_M", "Q4_1"),
    *("Q5_K_S", "Q5_K_M", "Q5_0", "Q5_1", "Q6_K", "Q8_0"),
]
LEAST_REFERENCE_BITS = 8


class Shapes(NamedTuple):
    """What the quantizer can do with one file."""

    file: ModelFile
    tensors: dict[str, Tensor]  # those that it can round
    fixed_bytes: int  # the header, and all other tensors

    def size(self, layout: Layout) -> int:
        """Of the file, to the byte, before any importance matrix is named in it."""
        return self.fixed_bytes + sum(stored_bytes(self.tensors[name], kind) for name, kind in layout.items())

    def able_to_take(self, kind: TensorType, guided: Container[str]) -> list[Tensor]:
        """Those for which the type is possible, and a change."""
        return [
            tensor
            for name, tensor in self.tensors.items()
            if tensor.type_id != kind.id
            and tensor.shape[0] % kind.block_weights == 0
            and (name in guided or kind.name not in GUIDED_TYPES)
        ]

    @property
    def own_layout(self) -> Layout:
        return {name: TYPES[tensor.type_id] for name, tensor in self.tensors.items()}


def is_rounded(file: ModelFile) -> bool:
    return any(tensor.bytes < 2 * tensor.weights for tensor in file.tensors)


def stored_bytes(tensor: Tensor, kind: TensorType) -> int:
    return padded(kind.size_of(tensor.weights), DEFAULT_ALIGNMENT)


def shapes_of(file: ModelFile, worker: Worker) -> Shapes:
    if coarse := sorted({t.type_name for t in file.tensors if 8 * t.bytes < LEAST_REFERENCE_BITS * t.weights}):
        raise InputError(
            f"{file.name} is already quantized ({', '.join(coarse)}), so it cannot show what rounding costs. "
            "Give an F16, BF16 or F32 file, or Q8_0 if those are too large."
        )
    types = worker.run(quantizer.plan, file.paths[0], "Q4_0", pure=True).types
    tensors = {tensor.name: tensor for tensor in file.tensors if types.get(tensor.name) == "Q4_0"}
    if not tensors:
        raise InputError(f"{file.name} has no tensor that the quantizer can round. Give another model.")
    with scratch_folder() as folder:
        write_retyped(file, types, "Q4_0", folder / "sized.gguf")
        size = (folder / "sized.gguf").stat().st_size
    return Shapes(file, tensors, size - sum(stored_bytes(tensor, KINDS["Q4_0"]) for tensor in tensors.values()))


def has_long_rows(tensor: Tensor) -> bool:
    return tensor.shape[0] % KINDS["Q4_K"].block_weights == 0


def types_for(tensor: Tensor, *, guided: bool) -> list[TensorType]:
    """From the smallest to the tensor's own. `guided` says that it has an importance matrix."""
    own = TYPES[tensor.type_id]
    names = [*(LONG_BLOCK_TYPES if has_long_rows(tensor) else []), *SHORT_BLOCK_TYPES]
    usable = [KINDS[name] for name in names if KINDS[name].bits < own.bits and (guided or name not in GUIDED_TYPES)]
    return [*sorted(usable, key=lambda kind: kind.bits), own]


def stock_layouts(shapes: Shapes, worker: Worker, guided: Container[str]) -> dict[str, Layout]:
    """The recipes that can be made when only the `guided` tensors have an importance matrix.

    Fall-backs can make two recipes alike, so those come first whose tensors have the type in their name.
    """
    layouts = {}
    for recipe in STOCK_RECIPES:
        types = worker.run(quantizer.plan, shapes.file.paths[0], recipe, True).types
        layout = shapes.own_layout | {name: KINDS[types[name]] for name in shapes.tensors if name in types}
        needy = [*GUIDED_TYPES, "Q2_K"] if recipe == "Q2_K_S" else GUIDED_TYPES
        if all(name in guided for name, kind in layout.items() if kind.name in needy):
            layouts[recipe] = layout
    return dict(sorted(layouts.items(), key=lambda item: sum(kind != main_type(item[0]) for kind in item[1].values())))


def overrides(layout: Layout) -> list[tuple[str, TensorType]]:
    """Anchored patterns that name every tensor once. The layers in which a tensor has one type share a pattern."""
    layers = defaultdict(list)
    rules = []
    for name, kind in layout.items():
        if found := re.fullmatch(r"blk\.([0-9]+)\.(.+)", name):
            layers[found[2], kind].append(found[1])
        else:
            rules.append((f"^{re.escape(name)}$", kind))
    for (part, kind), numbers in sorted(layers.items()):
        rules.append((rf"^blk\.({'|'.join(sorted(numbers, key=int))})\.{re.escape(part)}$", kind))
    return rules
