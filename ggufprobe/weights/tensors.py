"""Reads a file's weights, a part of a tensor at a time."""

from typing import NamedTuple

import numpy as np

from ggufprobe.base.errors import InputError
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.tensor_types import TensorType, type_named
from ggufprobe.weights.decode import Decoder, Floats, decoder

_MAX_SCALES = 1 << 20


class TensorReader(NamedTuple):
    file: ModelFile
    tensor: Tensor
    kind: TensorType
    decode: Decoder
    scales: Floats | None = None

    def block(self, start: int, count: int) -> Floats:
        length = self.kind.size_of(count)
        raw = self.file.data(self.tensor, self.kind.size_of(start), length)
        if len(raw) != length:
            raise InputError(f"{self.file.name} was cut short while it was being read. Let it settle, and try again.")
        values = self.decode(raw)
        if self.scales is not None:
            values *= self.scales[np.arange(start, start + count) // (self.tensor.weights // len(self.scales))]
        return values


def reader_of(file: ModelFile, tensors: dict[str, Tensor], name: str) -> TensorReader | None:
    """None if the tensor cannot be decoded. `tensors` holds the file's, by name."""
    tensor = tensors[name]
    kind = type_named(tensor.type_name)
    decode = decoder(kind, file.shards[tensor.shard].order) if kind else None
    if not kind or not decode:
        return None
    # These two keep a scale for the whole tensor, each expert or each row in a tensor of its own.
    scale = tensors.get(name.removesuffix(".weight") + ".scale") if kind.name in ("NVFP4", "F8_E4M3") else None
    if scale is None or scale is tensor:
        return TensorReader(file, tensor, kind, decode)
    if not 0 < scale.weights <= _MAX_SCALES or tensor.weights % scale.weights or scale.type_name != "F32":
        return None
    scales = np.frombuffer(file.data(scale, 0, scale.bytes), file.shards[scale.shard].order + "f4")
    return TensorReader(file, tensor, kind, decode, scales)
