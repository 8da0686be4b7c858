"""Tensor types, and the recipes that mix them."""

import importlib.util
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError


class TensorType(NamedTuple):
    id: int
    name: str
    block_weights: int
    block_bytes: int

    @property
    def bits(self) -> float:
        """Per weight, scales included."""
        return 8 * self.block_bytes / self.block_weights

    @property
    def nominal_bits(self) -> int:
        """The number in the type's name."""
        if self.block_weights == 1:
            return 8 * self.block_bytes
        return int(next(letter for letter in self.name if letter.isdigit()))

    def size_of(self, weights: int) -> int:
        return weights * self.block_bytes // self.block_weights


def _gguf_constants() -> Any:
    """`gguf.constants` alone. Importing its package loads numpy, which takes longer than all the rest of `inspect`."""
    package = importlib.util.find_spec("gguf")
    spec = package and PathFinder.find_spec("constants", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'gguf'", name="gguf")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_constants = _gguf_constants()

TYPES: dict[int, TensorType] = {
    **{int(kind): TensorType(int(kind), kind.name, *sizes) for kind, sizes in _constants.GGML_QUANT_SIZES.items()},
    # The engine is newer than the gguf package.
    42: TensorType(42, "Q2_0", 64, 18),
    43: TensorType(43, "F8_E4M3", 1, 1),
}
_TYPES_BY_NAME = {kind.name: kind for kind in TYPES.values()}

# What `general.file_type` can say.
LABELS: dict[int, str] = {
    **{int(kind): kind.name.partition("_")[2] for kind in _constants.LlamaFileType if kind.name != "GUESSED"},
    41: "Q2_0",
    42: "F8_E4M3",
}
# Only converters write these two: llama-quantize does not offer them.
RECIPES: dict[str, int] = {name: number for number, name in LABELS.items() if name not in ("NVFP4", "F8_E4M3")}
_ALIASES = {
    "Q3_K": "Q3_K_M",
    "Q4_K": "Q4_K_M",
    "Q5_K": "Q5_K_M",
    "MXFP4": "MXFP4_MOE",
    "FP16": "F16",
    "FP32": "F32",
}
# Recipes whose name is not their main type's name plus a suffix.
_MAIN_TYPES = {"IQ2_S": "IQ2_XS", "IQ2_M": "IQ2_S", "IQ3_XS": "IQ3_S", "IQ3_M": "IQ3_S"}


def type_named(name: str) -> TensorType | None:
    return _TYPES_BY_NAME.get(name.upper())


def recipe_named(name: str) -> str:
    recipe = _ALIASES.get(name.upper(), name.upper())
    if recipe not in RECIPES:
        raise InputError(f"There is no recipe called {name}. Choose from {', '.join(sorted(RECIPES))}.")
    return recipe


def main_type(label: str) -> TensorType | None:
    """The type that a recipe gives a tensor unless it has a reason not to."""
    return type_named(_MAIN_TYPES.get(label, label)) or type_named(label.rpartition("_")[0])
