"""What a file holds."""

from typing import Any, Literal

from ggufprobe.records.section import Section

Kind = Literal[
    "model",
    "embedding",
    "reranker",
    "encoder",
    "encoder-decoder",
    "diffusion",
    "speech",
    "draft",
    "projector",
    "adapter",
    "imatrix",
    "vocabulary",
    "other",
]
KIND_NAMES: dict[Kind, str] = {
    "model": "a language model",
    "embedding": "an embedding model",
    "reranker": "a reranking or classifying model",
    "encoder": "an encoder",
    "encoder-decoder": "an encoder-decoder model",
    "diffusion": "a diffusion model",
    "speech": "a speech model",
    "draft": "a draft or MTP head",
    "projector": "a multimodal projector",
    "adapter": "an adapter",
    "imatrix": "an importance matrix",
    "vocabulary": "a vocabulary with no weights",
    "other": "not a llama.cpp model",
}


class Share(Section):
    tensors: int
    weights: int
    bytes: int


class FileFacts(Section):
    fingerprint: str | None = None
    bytes: int | None = None
    tensor_bytes: int | None = None
    weights: int | None = None
    active_weights: int | None = None
    bits_per_weight: float | None = None
    architecture: str | None = None
    label: str | None = None
    kind: Kind | None = None
    imatrix: str | None = None  # the importance matrix that its header says it was made with
    complete: bool | None = None
    layers: int | None = None
    trained_context: int | None = None
    vocabulary: int | None = None
    types: dict[str, Share] = {}
    layer_map: dict[str, list[str | None]] = {}  # role -> the tensor type in each layer
    checksum: str | None = None  # of every byte, adapters included. Only `compare`'s reference has one.


class SizePart(Section):
    """One term of the sum that gives a file's size."""

    name: Literal["nominal", "scales", "other type", "header", "padding"]
    bytes: int  # negative for tensors in a smaller type than the main one
    type: str | None = None
    weights: int | None = None
    bits_per_weight: float | None = None


class RoleShare(Share):
    types: dict[str, int] = {}  # weights in each type, the commonest first


class TensorFacts(Section):
    name: str
    shape: list[int]  # ggml's order: the length of a row comes first
    type: str
    role: str
    weights: int
    bytes: int
    bits_per_weight: float | None = None


class MetadataKey(Section):
    name: str
    type: str
    value: Any = None  # of a long array or text, only the start
    length: int | None = None  # of the whole array or text


class WeightError(Section):
    """How far a tensor, or a group of tensors, is from the reference's."""

    name: str
    types_before: list[str] = []
    types_after: list[str] = []
    weights: int = 0
    relative_rms: float | None = None  # RMS of the errors over RMS of the reference's weights
    largest: float | None = None
    zeroed_share: float | None = None  # weights that are zero here and not in the reference
    not_finite: int = 0  # NaN or infinite in either file, and left out of the other figures


class Against(Section):
    reference: str
    total: WeightError
    roles: list[WeightError] = []
    tensors: list[WeightError] = []  # the worst first
    skipped: dict[str, str] = {}  # tensor -> why it was not compared


class Inspection(Section):
    """What only `inspect` reports about a file."""

    title: str | None = None  # general.name
    gguf_version: int | None = None
    byte_order: Literal["little", "big"] | None = None
    alignment_bytes: int | None = None
    shards: int | None = None
    missing_shards: list[str] = []
    missing_bytes: int | None = None  # of the shards that were found
    experts: int | None = None
    experts_used: int | None = None
    roles: dict[str, RoleShare] = {}
    size_parts: list[SizePart] = []
    warnings: list[str] = []
    tensors: list[TensorFacts] | None = None
    metadata: list[MetadataKey] | None = None
    against: Against | None = None


class StoredFile(Section):
    """Where `list` found the entry that has the same place in the record's `models`."""

    name: str
    store: str | None = None
    path: str | None = None


class Format(Section):
    """A tensor type or number format."""

    name: str
    kind: Literal["float", "integer", "tensor"]
    bits_per_weight: float
    sign_bits: int | None = None
    exponent_bits: int | None = None
    fraction_bits: int | None = None
    lowest: float | None = None
    highest: float | None = None
    smallest_positive: float | None = None
    step_at_one: float | None = None
    type_id: int | None = None
    block_weights: int | None = None
    block_bytes: int | None = None
    payload_bits: float | None = None  # per weight
    scale_bits: float | None = None  # per weight


class RoundedValue(Section):
    value: float
    stored: float | None = None  # None when it is infinite or NaN
    error: float | None = None
    bits: str = ""
    became_zero: bool = False
    overflowed: bool = False


class WeightGroup(Section):
    """Some weights of a K block, each stored as `offset + step × code`. None is an overflow."""

    weights: int
    offset: float | None
    step: float | None


class Rounding(Section):
    """What one format does to some values."""

    name: str
    bits_per_weight: float
    values: list[RoundedValue] = []
    scales: list[float | None] = []  # one for each block
    groups: list[WeightGroup] = []  # of a K format, in place of `scales`
