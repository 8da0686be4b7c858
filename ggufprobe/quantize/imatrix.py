"""Importance matrices, read as llama-quantize reads them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import InputError
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.reader import MAX_NAME_BYTES, MAX_TENSORS, Tensor
from ggufprobe.header.source import LocalFile
from ggufprobe.header.values import Cursor

MAX_BYTES = 4 << 30
Importance = dict[str, NDArray[np.float32]]


def read_imatrix(path: str | Path) -> Importance:
    """For each tensor, the mean squared activation of each column (of each expert)."""
    source = LocalFile(Path(path))
    if source.size > MAX_BYTES:
        raise _refusal(source.name, "it passes the limit of 4 GiB")
    importance = _from_gguf(read_model(source)) if source.read(0, 4) == b"GGUF" else _from_legacy(source)
    if not importance:
        raise _refusal(source.name, "it has no entries")
    if not all(np.isfinite(values).all() for values in importance.values()):
        raise _refusal(source.name, "it holds values that are not finite")
    return importance


def _refusal(name: str, cause: str) -> InputError:
    return InputError(f"{name} is not a usable importance matrix: {cause}. Make one with llama-imatrix.")


def _from_gguf(file: ModelFile) -> Importance:
    if file.kind != "imatrix":
        raise _refusal(file.name, f"its kind is {file.kind}")
    file.require_complete()

    def floats(tensor: Tensor) -> NDArray[np.float32]:
        if tensor.type_name != "F32":
            raise _refusal(file.name, f"{tensor.name} is not F32")
        return np.frombuffer(file.data(tensor, 0, tensor.bytes), file.shards[0].order + "f4").astype(np.float32)

    tensors, importance = {tensor.name: tensor for tensor in file.tensors}, {}
    for tensor in file.tensors:
        name = tensor.name.removesuffix(".in_sum2")
        if name == tensor.name:
            continue
        counted = tensors.get(f"{name}.counts")
        if counted is None or not counted.weights or tensor.weights % counted.weights:
            raise _refusal(file.name, f"the sums and counts of {name} do not match")
        counts = np.rint(floats(counted))[:, None]
        sums = floats(tensor).reshape(len(counts), tensor.weights // len(counts))
        # An expert that no token reached weighs all its columns alike.
        importance[name] = np.divide(sums, counts, out=np.ones_like(sums), where=counts > 0).ravel()
    return importance


def _from_legacy(source: LocalFile) -> Importance:
    importance, at = {}, 4
    try:
        (entries,) = Cursor(source, "<").numbers("I")
        for _ in range(min(entries, MAX_TENSORS)):
            length = int.from_bytes(source.read(at, 4), "little")
            calls, count = np.frombuffer(source.read(at + 4 + min(length, MAX_NAME_BYTES), 8), "<i4", 2).tolist()
            start = at + 12 + length
            if length > MAX_NAME_BYTES or not 0 < 4 * count <= source.size - start:
                raise ValueError("an entry passes the end of the file")
            sums = np.frombuffer(source.read(start, 4 * count), "<f4")
            importance[source.read(at + 4, length).decode()] = sums / np.float32(max(1, calls))
            at = start + 4 * count
    except (InputError, ValueError) as error:
        raise _refusal(source.name, "it is neither GGUF nor a whole legacy .dat file") from error
    return importance
