"""What a file holds."""

from typing import Literal

from ggufprobe.records.base import Section

Kind = Literal["model", "vocabulary", "adapter", "projector", "imatrix", "other"]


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
    complete: bool | None = None
    layers: int | None = None
    trained_context: int | None = None
    vocabulary: int | None = None
    types: dict[str, Share] = {}
    layer_map: dict[str, list[str | None]] = {}  # role -> the tensor type in each layer


class Inspection(Section):
    """What only `inspect` reports about a file."""


class StoredFile(Section):
    """A file that `list` found."""


class Format(Section):
    """A tensor type or number format."""


class Rounding(Section):
    """What one format does to some values."""
