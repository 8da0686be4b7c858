"""KL divergence against a small sample of the reference's odds, so that the two models need never meet.

At each position the reference keeps every token whose odds reach a cutoff, and a rarer one with the chance
odds ÷ cutoff. The common tokens are summed exactly. So is the mass of the others, and the sample gives their spread.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.engine.batching import Passage, best_tokens, read_passages, rows_per_step
from ggufprobe.engine.model import Logits, Model

CUTOFF = 1 / 16_384  # keeps about 640 tokens a position, and mean KL within 0.1%
MOST_KEPT = 2048  # at one position. Nearly flat odds raise their cutoff instead.
CHUNK_BYTES = 2**20  # a few rows, which stay in the processor's cache through all the passes over them
MOST_TIMED_ROWS = 256
LEAST_ODDS = 1e-35  # a masked token's 0 would make the sum infinite
LEAST_MASS = 1e-7  # float32 cannot tell less from nothing

Floats = NDArray[np.float32]
Tokens = NDArray[np.int32]
Reader = Callable[[Model, Sequence[Passage]], Iterator[Logits]]  # gives the logits of the scored positions


class OddsSample(NamedTuple):
    """The reference's odds at some positions. `tokens` and `log_odds` hold `counts[i]` values for position i."""

    counts: Tokens
    cutoffs: Floats
    top: Tokens
    surprise: Floats  # the negative log-odds of the text's own next token
    tokens: Tokens
    log_odds: Floats

    def between(self, start: int, end: int) -> "OddsSample":
        first = int(self.counts[:start].sum())
        rows, kept = slice(start, end), slice(first, first + int(self.counts[start:end].sum()))
        by_row = self.counts[rows], self.cutoffs[rows], self.top[rows], self.surprise[rows]
        return OddsSample(*by_row, self.tokens[kept], self.log_odds[kept])


class Scores(NamedTuple):
    """A candidate at some positions."""

    kld: Floats
    top: Tokens
    surprise: Floats


def sample_odds(model: Model, passages: Sequence[Passage], read: Reader = read_passages) -> list[OddsSample]:
    """Runs the reference. Each passage's sample is all that is needed to score other files on it."""
    return _by_passage(_reduced(model, passages, read, sample_rows), passages)


def score_against(
    model: Model, passages: Sequence[Passage], samples: Sequence[OddsSample], read: Reader = read_passages
) -> list[Scores]:
    """Runs a candidate. Given the same passages together, a copy of the reference scores exactly 0."""
    sample = _joined(samples)
    found = _by_passage(
        _reduced(model, passages, read, partial(_gather_rows, sample, _starts(sample.counts))), passages
    )
    with ThreadPoolExecutor(model.settings.threads) as threads:
        klds = threads.map(divergences, samples, [each.log_odds for each in found])
        return [Scores(kld, each.top, each.surprise) for kld, each in zip(klds, found, strict=True)]


@cache
def seconds_a_position(vocabulary_size: int, threads: int) -> float:
    """Roughly what this arithmetic takes here. Beside a GPU it takes longer than the engine does."""
    chunk = _chunk_rows(vocabulary_size, threads)
    rows = min(2 * threads * chunk, MOST_TIMED_ROWS, rows_per_step(vocabulary_size))
    like_text, targets = -1.1 * np.log(np.arange(1, vocabulary_size + 1, dtype=np.float32)), np.zeros(chunk, np.int32)
    logits, times = np.empty((rows, vocabulary_size), np.float32), []
    chunks = np.split(logits, range(chunk, rows, chunk))
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(2):  # the first starts the threads
            logits[:] = like_text
            start = time.perf_counter()
            sample = _joined(list(pool.map(lambda part: sample_rows(part, targets[: len(part)], 0), chunks)))
            divergences(sample, sample.log_odds)
            times.append(time.perf_counter() - start)
    return min(times) / rows


def sample_rows(logits: Logits, targets: Tokens, first_row: int) -> OddsSample:
    """Overwrites `logits`."""
    top, scales, surprise = _to_odds(logits, targets)
    odds, size = np.multiply(logits, scales[:, None], out=logits), logits.shape[1]
    offset = (7919 * int(targets[0]) + first_row) % size
    draws = _draws(size)[offset : offset + size]
    kept = [np.flatnonzero(row) for row in odds > draws]
    cutoffs = np.full(len(odds), CUTOFF, np.float32)
    for row, drawn in enumerate(kept):
        if len(drawn) > MOST_KEPT:
            # The highest priority that is left out gives a cutoff that keeps the sample unbiased.
            priorities = odds[row, drawn] / draws[drawn]
            left_out = np.partition(priorities, -MOST_KEPT - 1)[-MOST_KEPT - 1]
            kept[row], cutoffs[row] = drawn[priorities > left_out], CUTOFF * left_out
    counts, tokens = np.array([len(each) for each in kept], np.int32), np.concatenate(kept).astype(np.int32)
    log_odds = _log(odds[np.repeat(np.arange(len(odds)), counts), tokens])
    return OddsSample(counts, cutoffs, top, surprise, tokens, log_odds)


def divergences(sample: OddsSample, log_odds: Floats) -> Floats:
    """KL(reference ‖ candidate) at each position, from the candidate's `log_odds` of the sampled tokens."""
    firsts = _starts(sample.counts)[:-1]
    gap = sample.log_odds.astype(np.float64) - log_odds
    p, q = np.exp(sample.log_odds, dtype=np.float64), np.exp(log_odds, dtype=np.float64)
    common = p >= np.repeat(sample.cutoffs, sample.counts)

    def total(values: NDArray[np.float64] | NDArray[np.bool_], among: NDArray[np.bool_]) -> NDArray[np.float64]:
        sums: NDArray[np.float64] = np.add.reduceat(values * among, firsts, dtype=np.float64)
        return sums

    # Adding q - p, whose sum over all tokens is 0, makes every term positive, and rounding errors cancel.
    head = total(p * gap - p + q, common)
    p_rest, q_rest = (np.maximum(LEAST_MASS, 1 - total(odds, common)) for odds in (p, q))
    rest = p_rest * np.log(p_rest / q_rest) - p_rest + q_rest
    # The rare tokens were drawn in proportion to their odds, so they count alike.
    rare = total(~common, ~common)
    drawn = np.maximum(1, rare)
    spread = total(gap, ~common) / drawn + np.log(np.where(rare > 0, total(q / p, ~common) / drawn, 1))
    kld: Floats = np.maximum(0, head + rest + p_rest * spread).astype(np.float32)
    return kld


def _gather_rows(
    sample: OddsSample, starts: NDArray[np.int64], logits: Logits, targets: Tokens, row: int
) -> OddsSample:
    """The candidate's odds of the tokens that the reference kept."""
    top, scales, surprise = _to_odds(logits, targets)
    here = slice(row, row + len(logits))
    counts, tokens = sample.counts[here], sample.tokens[starts[here.start] : starts[here.stop]]
    rows = np.repeat(np.arange(len(logits)), counts)
    return OddsSample(counts, sample.cutoffs[here], top, surprise, tokens, _log(logits[rows, tokens] * scales[rows]))


def _to_odds(logits: Logits, targets: Tokens) -> tuple[Tokens, Floats, Floats]:
    """Turns each row into its odds, in place and unscaled. Returns the top tokens, the scales, and the surprise."""
    rows, top = np.arange(len(logits)), best_tokens(logits)
    logits -= logits[rows, top, None]
    scales = np.reciprocal(np.exp(logits, out=logits).sum(axis=1))
    return top.astype(np.int32), scales, -_log(logits[rows, targets] * scales)


def _log(odds: Floats) -> Floats:
    logs: Floats = np.log(np.maximum(odds, np.float32(LEAST_ODDS)))
    return logs


@cache
def _draws(size: int) -> Floats:
    """Even between 0 and the cutoff. Seeded, and twice a row long, so that each chunk can take its own stretch."""
    return (CUTOFF * (1 - np.random.default_rng(0).random(2 * size))).astype(np.float32)


def _reduced(
    model: Model, passages: Sequence[Passage], read: Reader, reduce: Callable[[Logits, Tokens, int], OddsSample]
) -> Iterator[OddsSample]:
    targets = np.array([token for each in passages for token in each.tokens[each.first_scored + 1 :]], np.int32)
    chunk, done = _chunk_rows(model.vocabulary_size, model.settings.threads or 1), 0
    with ThreadPoolExecutor(model.settings.threads) as threads:
        for logits in read(model, passages):
            model.rest()  # the engine's idle threads would spin on the cores that numpy is about to use
            spans = [(at, min(at + chunk, len(logits))) for at in range(0, len(logits), chunk)]
            parts = [threads.submit(reduce, logits[a:b], targets[done + a : done + b], done + a) for a, b in spans]
            yield from [part.result() for part in parts]
            done += len(logits)


def _chunk_rows(vocabulary_size: int, threads: int) -> int:
    """Many threads on small chunks would spend their time waiting for the interpreter's lock."""
    return max(2, CHUNK_BYTES // (4 * vocabulary_size)) * max(1, threads // 2)


def _starts(counts: Sequence[int] | Tokens) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def _joined(parts: Sequence[OddsSample]) -> OddsSample:
    return OddsSample(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _by_passage(parts: Iterable[OddsSample], passages: Sequence[Passage]) -> list[OddsSample]:
    whole = _joined(list(parts))
    return [whole.between(start, end) for start, end in pairwise(_starts([each.scored for each in passages]))]
