"""KL divergence over the full vocabulary.

The reference writes a block of its odds to a shared scratch file, each candidate reduces the block against its
own logits, and the next block replaces it. Only a few numbers a token reach the parent.
"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base import intervals
from ggufprobe.base.estimate import Estimate
from ggufprobe.base.folders import CACHE_REMEDY, writing
from ggufprobe.engine.batching import best_tokens, rows_per_step, shaped
from ggufprobe.engine.model import Logits, Model
from ggufprobe.host.system import open_shared
from ggufprobe.parts.windows import Protocol
from ggufprobe.records.quality import Kld, WorstToken

CHUNK_BYTES = 2**20  # a few rows, which stay in the processor's cache through all the passes over them
FLOOR = -80.0  # below this, odds are subnormal and slow; a masked token's -inf would also make 0 × inf
WORST_TOKENS = 10
CONTEXT_TOKENS = 12

# With `shifted` a row of logits less its maximum, and `odds` the reference's exp(shifted):
SCORE = np.dtype([("top", "i4"), ("total", "f4"), ("cross", "f4"), ("target", "f4")])
#   total = Σ exp(shifted), cross = Σ odds × shifted, target = shifted[the text's next token]
Scores = NDArray[np.void]


class Job(NamedTuple):
    windows: NDArray[np.int32]
    protocol: Protocol
    scratch: str | int
    is_reference: bool


def windows_per_step(protocol: Protocol, vocabulary_size: int, ubatch: int) -> int:
    return max(1, min(ubatch // protocol.stride, rows_per_step(vocabulary_size) // protocol.scored, 8))


def score_block(model: Model, job: Job) -> Scores:
    windows, protocol = job.windows, job.protocol
    together = windows_per_step(protocol, model.vocabulary_size, model.settings.ubatch)
    targets = windows[:, protocol.first_scored + 1 :].ravel()
    scores = np.empty(len(targets), SCORE)
    chunk = max(1, CHUNK_BYTES // (4 * model.vocabulary_size))
    with (
        writing(Path("the scratch file for logits"), CACHE_REMEDY),
        open_shared(job.scratch) as file,
        ThreadPoolExecutor(model.settings.threads) as pool,
        shaped(model, together * protocol.stride, together, together * protocol.scored),
    ):
        scratch, done = _Scratch(file, job.is_reference), 0
        for start in range(0, len(windows), together):
            fed = windows[start : start + together, :-1]
            sequences, positions = np.indices(fed.shape).reshape(2, -1)
            model.clear()
            for logits in model.evaluate(fed.ravel(), sequences, positions, positions >= protocol.first_scored):
                model.rest()  # the engine's idle threads would spin on the cores that numpy is about to use
                parts = [
                    pool.submit(_reduce, logits[at : at + chunk], done + at, targets, scratch, scores)
                    for at in range(0, len(logits), chunk)
                ]
                for part in parts:
                    part.result()
                done += len(logits)
    return scores.reshape(len(windows), -1)


class _Scratch:
    """Plain reads and writes, which cost less than a mapping's page faults and report a full disk as an error."""

    def __init__(self, file: IO[bytes], is_reference: bool) -> None:
        self._file, self._is_reference, self._lock = file, is_reference, threading.Lock()

    def reference_odds(self, row: int, own: Logits) -> Logits:
        """The reference stores its own. A candidate's are overwritten with the stored ones."""
        with self._lock:
            self._file.seek(row * own[0].nbytes)
            (self._file.write if self._is_reference else self._file.readinto)(own.data)  # type: ignore[attr-defined]
        return own


def _reduce(logits: Logits, row: int, targets: NDArray[np.int32], scratch: _Scratch, scores: Scores) -> None:
    rows, here = np.arange(len(logits)), scores[row : row + len(logits)]
    here["top"] = top = best_tokens(logits)
    logits -= logits[rows, top, None]
    np.maximum(logits, FLOOR, out=logits)
    here["target"] = logits[rows, targets[row : row + len(logits)]]
    odds = np.exp(logits)
    here["total"] = odds.sum(axis=1)
    here["cross"] = np.vecdot(scratch.reference_odds(row, odds), logits)


def divergences(scores: Scores, reference: Scores) -> NDArray[np.float64]:
    """Both sides went through the same sums, so equal logits give exactly 0."""
    cross = (reference["cross"].astype(np.float64) - scores["cross"]) / reference["total"]
    kld: NDArray[np.float64] = np.maximum(0, cross + np.log(scores["total"].astype(np.float64) / reference["total"]))
    return kld


def _surprise(scores: Scores) -> NDArray[np.float64]:
    """Each window's mean negative log-likelihood."""
    means: NDArray[np.float64] = (np.log(scores["total"].astype(np.float64)) - scores["target"]).mean(axis=1)
    return means


def summarise(scores: Scores, reference: Scores, protocol: Protocol, text_tokens: int) -> Kld:
    """Tokens of one window are correlated, so every interval counts windows."""
    kld = divergences(scores, reference)
    window_means = kld.mean(axis=1).tolist()
    log_ratio = intervals.mean_of((_surprise(scores) - _surprise(reference)).tolist())
    ends = (log_ratio.low, log_ratio.high)
    return Kld(
        tokens=kld.size,
        mean=intervals.mean_of_skewed(window_means),
        same_top=intervals.mean_of((scores["top"] == reference["top"]).mean(axis=1).tolist(), 0, 1),
        median=float(np.median(kld)),
        p99=float(np.quantile(kld, 0.99)),
        max=float(kld.max()),
        perplexity=math.exp(_surprise(scores).mean()),
        perplexity_ratio=Estimate(
            math.exp(log_ratio.value), *(None if end is None else math.exp(min(end, 99)) for end in ends)
        ),
        protocol=protocol.name,
        window_tokens=protocol.stride,
        text_tokens=text_tokens,
        window_means=window_means,
    )


Spot = tuple[float, list[int], int, int]


def worst_spots(scores: Scores, reference: Scores, windows: NDArray[np.int32], protocol: Protocol) -> list[Spot]:
    kld = divergences(scores, reference)
    spots = []
    for window, column in zip(*np.unravel_index(np.argsort(-kld, axis=None)[:WORST_TOKENS], kld.shape), strict=True):
        context = windows[window, : protocol.first_scored + column + 1][-CONTEXT_TOKENS:].tolist()
        at = window, column
        spots.append((float(kld[at]), context, int(reference["top"][at]), int(scores["top"][at])))
    return [spot for spot in spots if spot[0] > 0]


def spell_out(model: Model, spots: list[Spot]) -> list[WorstToken]:
    return [
        WorstToken(kld, model.text(context), model.text([old]), model.text([new])) for kld, context, old, new in spots
    ]
