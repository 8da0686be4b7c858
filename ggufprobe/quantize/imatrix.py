"""Importance matrices, in the files that llama-quantize reads."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import InputError
from ggufprobe.base.result_cache import key_of
from ggufprobe.engine.column_sums import Sums
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.reader import MAX_NAME_BYTES, MAX_TENSORS, Tensor
from ggufprobe.header.source import LocalFile
from ggufprobe.header.values import Cursor

MAX_BYTES = 4 << 30
CHUNKS_KEY = "imatrix.chunk_count"
SECONDS_KEY = "ggufprobe.collecting_seconds"
Importance = dict[str, NDArray[np.float32]]


class Imatrix(NamedTuple):
    """One that has been checked against its model."""

    path: Path
    name: str  # for headers and reports
    values: Importance
    key: str  # equal for equal values


def imatrix_for(file: ModelFile, path: Path, name: str) -> Imatrix:
    found = read_imatrix(path)
    columns = {each.name: each.weights // each.shape[1] for each in file.tensors if each.weights and each.shape[1:]}
    # Old files hold an entry of another length for the embedding, which the quantizer passes over too.
    values = {name: found[name] for name in sorted(columns) if name in found and found[name].size == columns[name]}
    misfits = sorted(found.keys() & columns.keys() - values.keys() - {"token_embd.weight"})
    if misfits or not values:
        cause = f"its entry for {misfits[0]} has another length" if misfits else "it names none of its tensors"
        raise InputError(f"{name} is not an importance matrix of {file.name}: {cause}. Use --imatrix auto.")
    return Imatrix(path, name, values, key_of({name: each.tobytes() for name, each in values.items()}))


def read_imatrix(path: str | Path) -> Importance:
    """For each tensor, the mean squared activation of each column (of each expert)."""
    source = LocalFile(Path(path))
    if source.size > MAX_BYTES:
        raise _refusal(source.name, "it passes the limit of 4 GiB")
    if source.read(0, 4) == b"GGUF":
        importance = {name: _means(sums) for name, sums in _read_sums(read_model(source)).items()}
    else:
        importance = _from_legacy(source)
    if not importance:
        raise _refusal(source.name, "it has no entries")
    if not all(np.isfinite(values).all() for values in importance.values()):
        raise _refusal(source.name, "it holds values that are not finite")
    return importance


def _refusal(name: str, cause: str) -> InputError:
    return InputError(f"{name} is not a usable importance matrix: {cause}. --imatrix auto makes one.")


class Collected(NamedTuple):
    """An importance matrix in the making."""

    sums: dict[str, Sums] = {}
    chunks: int = 0
    seconds: float = 0


def read_collected(path: Path) -> Collected:
    """Empty if the file is gone or damaged."""
    try:
        file = read_model(LocalFile(path))
        return Collected(_read_sums(file), file.metadata[CHUNKS_KEY], file.metadata[SECONDS_KEY])
    except (InputError, KeyError):
        return Collected()


def write_collected(path: Path, collected: Collected, dataset: str, chunk_tokens: int) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "")  # of no architecture
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", [dataset])
    writer.add_float64(SECONDS_KEY, collected.seconds)
    writer.add_uint32(CHUNKS_KEY, collected.chunks)
    writer.add_uint32("imatrix.chunk_size", chunk_tokens)
    for name, sums in sorted(collected.sums.items()):
        writer.add_tensor(f"{name}.in_sum2", sums.squares)
        writer.add_tensor(f"{name}.counts", sums.counts[:, None])
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()


def _means(sums: Sums) -> NDArray[np.float32]:
    """An expert that no token reached weighs all its columns alike."""
    counts = sums.counts[:, None]
    squares = sums.squares.reshape(len(counts), -1)
    means: NDArray[np.float32] = np.divide(squares, counts, out=np.ones_like(squares), where=counts > 0)
    return means.ravel()


def _read_sums(file: ModelFile) -> dict[str, Sums]:
    if file.kind != "imatrix":
        raise _refusal(file.name, f"its kind is {file.kind}")
    file.require_complete()

    def floats(tensor: Tensor) -> NDArray[np.float32]:
        if tensor.type_name != "F32":
            raise _refusal(file.name, f"{tensor.name} is not F32")
        return np.frombuffer(file.data(tensor, 0, tensor.bytes), file.shards[0].order + "f4").astype(np.float32)

    tensors, sums = {tensor.name: tensor for tensor in file.tensors}, {}
    for tensor in file.tensors:
        name = tensor.name.removesuffix(".in_sum2")
        if name == tensor.name:
            continue
        counted = tensors.get(f"{name}.counts")
        if counted is None or not counted.weights or not tensor.weights or tensor.weights % counted.weights:
            raise _refusal(file.name, f"the sums and counts of {name} do not match")
        sums[name] = Sums(floats(tensor).reshape(-1, *tensor.shape[:1]), np.rint(floats(counted)))
    return sums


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
