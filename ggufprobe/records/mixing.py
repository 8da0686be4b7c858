"""What rounding each part of a model costs, and the file that was mixed from that."""

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.section import Section


class Sensitivity(Section):
    """One group of tensors, rounded while all others stay as they are."""

    tensors: list[str]
    kld: float  # nats a token
    bytes: int  # saved by the rounding
    role: str
    layers: list[int]  # none for the embedding and the output
    types: list[str]  # that it was rounded to
    weights: int
    kld_per_byte: float | None = None
    window_means: list[float] = []


class Probing(Section):
    """How `sensitivity` was measured."""

    calibration: str
    tokens: int  # scored for each group
    imatrix: str | None = None
    reused: bool = False  # all of it, from an earlier run
    explained: str | None = None  # the file of `--for`, whose own tensors were used
    whole_kld: Estimate | None = None  # that file's, on the same tokens
    parts_share: Estimate | None = None  # the groups' sum, over that


class Mix(Section):
    """`mixed`, `stock` and `written` are names of entries."""

    limit_bytes: int
    mixed: str
    stock: str | None  # None if no recipe is small enough
    stock_recipe: str | None
    written: str | None  # None if the scoring failed
    file_name: str  # of `--out`
    layout: dict[str, str]  # the mix's type for each tensor
    foretold_kld_ratio: float | None  # the mix's KL over the stock recipe's, by the sensitivity
    kld_ratio: Estimate | None  # the same, measured on other text
    quantize_command: str  # the llama-quantize line that makes the written file, or else the mix


def group_name(role: str, layers: list[int]) -> str:
    if not layers:
        return role
    return f"{role} in layer {layers[0]}" if len(layers) == 1 else f"{role} in layers {layers[0]} to {layers[-1]}"
