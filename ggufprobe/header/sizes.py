"""Why a file is the size that it is, and whether its label tells the truth."""

import re
from collections import Counter

from ggufprobe.base import units
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import role_of
from ggufprobe.header.tensor_types import LABELS, TensorType, main_type, type_named
from ggufprobe.records.contents import FileFacts, SizePart

_LEAST_TRUE_SHARE = 0.5  # of the weights, in the label's main type
_NOTABLE_SHARE = 0.05


def size_parts(file: ModelFile, facts: FileFacts) -> list[SizePart]:
    """Parts that add up to the file's size exactly."""
    weights, parts = file.weights, []
    main = (main_type(file.label) if file.label else None) or _commonest_type(facts)
    # The size that each type's tensors would have in the main type.
    as_main = {name: main.size_of(share.weights) if main else 0 for name, share in facts.types.items()}
    if main and weights:
        nominal = weights * main.nominal_bits // 8
        parts.append(SizePart("nominal", nominal, main.name, weights, main.nominal_bits))
        if main.block_weights > 1:
            parts.append(SizePart("scales", sum(as_main.values()) - nominal, main.name, weights, main.bits))
    for name, share in facts.types.items():
        if share.bytes != as_main[name]:
            bits = 8 * share.bytes / share.weights if share.weights else None
            parts.append(SizePart("other type", share.bytes - as_main[name], name, share.weights, bits))
    header = sum(shard.length for shard in file.shards)
    return [*parts, SizePart("header", header), SizePart("padding", file.size - header - file.tensor_bytes)]


def _commonest_type(facts: FileFacts) -> TensorType | None:
    return type_named(max(facts.types, key=lambda name: facts.types[name].weights, default=""))


def label_warnings(file: ModelFile, facts: FileFacts) -> list[str]:
    if not file.label or not facts.weights or file.missing_shards:
        return []
    return [warning for warning in (_unlike_name(file), _unlike_content(file, facts)) if warning]


def _unlike_name(file: ModelFile) -> str | None:
    named = [
        label
        for label in LABELS.values()
        if label in file.name.upper() and re.search(rf"(?<![A-Z0-9]){label}(?![A-Z0-9_])", file.name.upper())
    ]
    if not named or file.label in named:
        return None
    return f"The name says {named[0]}, but the header says {file.label}. Go by the table of types."


def _unlike_content(file: ModelFile, facts: FileFacts) -> str | None:
    main, total = main_type(file.label or ""), file.weights
    if main is None:
        return None
    others = [tensor for tensor in file.tensors if tensor.type_id != main.id]
    matrices = [tensor for tensor in others if len(tensor.shape) > 1]
    rows: Counter[int] = Counter()
    for tensor in matrices:
        if tensor.shape[0] % main.block_weights:
            rows[tensor.shape[0]] += tensor.weights
    share = 1 - sum(tensor.weights for tensor in others) / total
    tables = sum(tensor.weights for tensor in matrices if role_of(tensor.name) in ("embedding", "output")) / total
    if rows.total() / total >= _NOTABLE_SHARE:
        lengths = " and ".join(f"{length:,}" for length, _ in rows.most_common(2))
        cause = (
            f"{main.name} stores rows in blocks of {main.block_weights}, and rows of {lengths} weights "
            "do not divide into those, so the quantizer gave them other types"
        )
    elif share >= _LEAST_TRUE_SHARE or not matrices:
        return None
    elif share + tables >= _LEAST_TRUE_SHARE and share:
        cause = f"The embedding and output tables are {units.percent(tables)} of the weights, and have other types"
    else:
        cause = "The label only names a recipe: types can be chosen tensor by tensor, and a header can be edited"
    commonest = max(facts.types, key=lambda name: facts.types[name].weights)
    most = "" if commonest == main.name else f" and {units.percent(facts.types[commonest].weights / total)} {commonest}"
    return (
        f"The label is {file.label}, but {units.percent(share)} of the weights are {main.name}{most}: "
        f"{facts.bits_per_weight:.2f} bits each, where {main.name} takes {main.bits:.3g}. {cause}."
    )
