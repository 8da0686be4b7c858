"""What rounding did to each tensor, measured against a reference file."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, Step
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import ROLES, role_of
from ggufprobe.host.facts import usable_cores
from ggufprobe.records.contents import Against, WeightError
from ggufprobe.weights.decode import Floats
from ggufprobe.weights.tensors import TensorReader, reader_of

# A multiple of every type's block, and small enough for its arrays to stay in a core's cache.
_BLOCK_WEIGHTS = 1 << 18
_MAX_THREADS = 32  # each holds up to 8 MB
_BLOCKS_QUEUED = 256


@dataclass
class _Sums:
    weights: int = 0
    signal: float = 0.0  # the reference's squares
    noise: float = 0.0  # the errors' squares
    largest: float = 0.0
    zeroed: int = 0
    not_finite: int = 0

    def add(self, other: "_Sums") -> None:
        self.weights += other.weights
        self.signal += other.signal
        self.noise += other.noise
        self.largest = max(self.largest, other.largest)
        self.zeroed += other.zeroed
        self.not_finite += other.not_finite


class _Pair(NamedTuple):
    before: TensorReader
    after: TensorReader
    sums: _Sums


def measure_rounding(file: ModelFile, reference: ModelFile, progress: Progress) -> Against:
    file.require_complete()
    reference.require_complete()
    pairs, skipped = _paired(file, reference)
    if not pairs:
        reason = next((f" ({name}: {why})" for name, why in skipped.items()), "")
        raise InputError(
            f"{file.name} and {reference.name} have no tensor that can be compared{reason}. "
            "Give a reference that holds the same model."
        )
    _accumulate(pairs, file.name, progress)
    by_role = defaultdict(list)
    for pair in pairs:
        by_role[role_of(pair.after.tensor.name)].append(pair)
    tensors = [_summary(pair.after.tensor.name, [pair]) for pair in pairs]
    return Against(
        reference=reference.name,
        total=_summary("all", pairs),
        roles=[_summary(role, by_role[role]) for role in ROLES if role in by_role],
        tensors=sorted(tensors, key=_badness, reverse=True),
        skipped=skipped,
    )


def _badness(error: WeightError) -> tuple[int, float]:
    return error.not_finite, math.inf if error.relative_rms is None else error.relative_rms


def _paired(file: ModelFile, reference: ModelFile) -> tuple[list[_Pair], dict[str, str]]:
    ours, theirs = ({tensor.name: tensor for tensor in each.tensors} for each in (file, reference))
    pairs, skipped = [], {name: "only in the reference" for name in theirs if name not in ours}
    for name, tensor in ours.items():
        if name not in theirs:
            skipped[name] = "not in the reference"
        elif [n for n in tensor.shape if n != 1] != [n for n in theirs[name].shape if n != 1]:
            skipped[name] = "another shape in the reference"
        elif not (before := reader_of(reference, theirs, name)) or not (after := reader_of(file, ours, name)):
            skipped[name] = f"cannot decode {(tensor if before else theirs[name]).type_name}"
        elif tensor.weights:
            pairs.append(_Pair(before, after, _Sums()))
    return pairs, skipped


def _blocks(pairs: list[_Pair]) -> Iterator[tuple[_Pair, int]]:
    return ((pair, start) for pair in pairs for start in range(0, pair.after.tensor.weights, _BLOCK_WEIGHTS))


def _accumulate(pairs: list[_Pair], name: str, progress: Progress) -> None:
    total, done, began = sum(pair.after.tensor.weights for pair in pairs), 0, time.monotonic()
    blocks = _blocks(pairs)
    # Freeing one large array teaches glibc to keep freed memory. Otherwise page faults take half of the time.
    np.empty(16 << 20, np.uint8)
    with ThreadPoolExecutor(min(usable_cores(), _MAX_THREADS)) as pool:  # numpy works outside the interpreter's lock
        while queued := list(islice(blocks, _BLOCKS_QUEUED)):
            for (pair, _), sums in zip(queued, pool.map(_measure, queued), strict=True):
                pair.sums.add(sums)
                done += sums.weights
            progress(Step(f"Comparing {name}", done / total, (time.monotonic() - began) * (total - done) / done))


def _measure(block: tuple[_Pair, int]) -> _Sums:
    pair, start = block
    count = min(_BLOCK_WEIGHTS, pair.after.tensor.weights - start)
    with np.errstate(all="ignore"):
        before, after = pair.before.block(start, count), pair.after.block(start, count)
        zeroed = int(np.count_nonzero((after == 0) & (before != 0)))
        errors = after - before
        signal, noise, not_finite = _squares(before), _squares(errors), 0
        if not math.isfinite(signal + noise):
            finite = np.isfinite(errors)
            not_finite, errors = count - int(np.count_nonzero(finite)), errors[finite]
            signal, noise = (float(np.square(part, dtype=np.float64).sum()) for part in (before[finite], errors))
    return _Sums(count, signal, noise, float(max(errors.max(initial=0), -errors.min(initial=0))), zeroed, not_finite)


def _squares(values: Floats) -> float:
    return float(np.einsum("i,i->", values, values))  # `dot` would start BLAS's threads inside ours


def _summary(name: str, pairs: list[_Pair]) -> WeightError:
    sums = _Sums()
    for pair in pairs:
        sums.add(pair.sums)
    return WeightError(
        name=name,
        types_before=_types(pair.before.tensor for pair in pairs),
        types_after=_types(pair.after.tensor for pair in pairs),
        weights=sums.weights,
        relative_rms=math.sqrt(sums.noise / sums.signal) if sums.signal else None if sums.noise else 0.0,
        largest=sums.largest,
        zeroed_share=sums.zeroed / sums.weights,
        not_finite=sums.not_finite,
    )


def _types(tensors: Iterable[Tensor]) -> list[str]:
    """The commonest first."""
    weights: dict[str, int] = defaultdict(int)
    for tensor in tensors:
        weights[tensor.type_name] += tensor.weights
    return sorted(weights, key=lambda name: -weights[name])
