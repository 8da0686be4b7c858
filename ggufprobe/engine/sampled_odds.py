"""KL divergence against a small sample of the reference's odds, so that the two models need never meet.

At each position the reference keeps every token whose odds reach a cutoff, and a rarer one with the chance
odds ÷ cutoff. The common tokens are summed exactly. So is the mass of the others, and the sample gives their spread.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ggufprobe.engine.batching import Passage, best_tokens, read_passages
from ggufprobe.engine.model import Logits, Model

CUTOFF = 1 / 16_384  # keeps about 640 tokens a position, and mean KL within 0.1%
MOST_KEPT = 2048  # at one position. Nearly flat odds raise their cutoff instead.
CHUNK_BYTES = 2**20  # a few rows, which stay in the processor's cache through all the passes over them
LOWEST_LOG = -80.0  # a masked token's -inf would make the sum infinite
LEAST_MASS = 1e-7  # float32 cannot tell less from nothing

Floats = NDArray[np.float32]
Tokens = NDArray[np.int32]
Reader = Callable[[Model, Sequence[Passage]], Iterator[Logits]]  # gives the logits of the scored positions
Rows = TypeVar("Rows", "OddsSample", "Scores")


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

    def between(self, start: int, end: int) -> "Scores":
        return Scores(self.kld[start:end], self.top[start:end], self.surprise[start:end])


def sample_odds(model: Model, passages: Sequence[Passage], read: Reader = read_passages) -> list[OddsSample]:
    """Runs the reference. Each passage's sample is all that is needed to score other files on it."""
    return _by_passage(_reduced(model, passages, read, sample_rows), passages)


def score_against(
    model: Model, passages: Sequence[Passage], samples: Sequence[OddsSample], read: Reader = read_passages
) -> list[Scores]:
    """Runs a candidate. Given the same passages together, a copy of the reference scores exactly 0."""
    sample = _joined(samples)
    found = _joined(list(_reduced(model, passages, read, partial(_gather_rows, sample, _starts(sample.counts)))))
    return _by_passage([Scores(divergences(sample, found.log_odds), found.top, found.surprise)], passages)


def sample_rows(logits: Logits, targets: Tokens, first_row: int) -> OddsSample:
    """Overwrites `logits`."""
    top, odds, totals, surprise = _normalise(logits, targets)
    size = logits.shape[1]
    offset = (7919 * int(targets[0]) + first_row) % size
    priorities = np.multiply(odds, _inverse_draws(size)[offset : offset + size], out=odds)
    thresholds = totals * np.float32(CUTOFF)
    rows, tokens = np.divmod(np.flatnonzero(priorities > thresholds[:, None]), size)
    if (crowded := np.bincount(rows, minlength=len(logits)) > MOST_KEPT).any():
        # The first priority to be left out is a cutoff that keeps the sample unbiased.
        thresholds[crowded] = np.partition(priorities[crowded], -MOST_KEPT - 1, axis=1)[:, -MOST_KEPT - 1]
        kept = priorities[rows, tokens] > thresholds[rows]
        rows, tokens = rows[kept], tokens[kept]
    counts = np.bincount(rows, minlength=len(logits)).astype(np.int32)
    log_odds = _log_odds(logits, totals, rows, tokens)
    return OddsSample(counts, thresholds / totals, top, surprise, tokens.astype(np.int32), log_odds)


def divergences(sample: OddsSample, log_odds: Floats) -> Floats:
    """KL(reference ‖ candidate) at each position, from the candidate's `log_odds` of the sampled tokens."""
    rows = np.repeat(np.arange(len(sample.counts)), sample.counts)
    gap = sample.log_odds.astype(np.float64) - log_odds
    p, q = np.exp(sample.log_odds, dtype=np.float64), np.exp(log_odds, dtype=np.float64)
    common = p >= sample.cutoffs[rows]

    def total(values: NDArray[np.float64] | NDArray[np.bool_], among: NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.bincount(rows, values * among, len(sample.counts)).astype(np.float64)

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
    top, _, totals, surprise = _normalise(logits, targets)
    here = slice(row, row + len(logits))
    counts, tokens = sample.counts[here], sample.tokens[starts[here.start] : starts[here.stop]]
    log_odds = _log_odds(logits, totals, np.repeat(np.arange(len(logits)), counts), tokens)
    return OddsSample(counts, sample.cutoffs[here], top, surprise, tokens, log_odds)


def _normalise(logits: Logits, targets: Tokens) -> tuple[Tokens, Floats, Floats, Floats]:
    """Shifts each row to a maximum of 0. Returns the top tokens, the odds unscaled, their sums, and the surprise."""
    rows, top = np.arange(len(logits)), best_tokens(logits)
    logits -= logits[rows, top, None]
    odds = np.exp(logits)
    totals = odds.sum(axis=1)
    return top.astype(np.int32), odds, totals, -_log_odds(logits, totals, rows, targets)


def _log_odds(shifted: Logits, totals: Floats, rows: NDArray[np.intp], tokens: NDArray[np.integer]) -> Floats:
    log_odds: Floats = np.maximum(shifted[rows, tokens] - np.log(totals)[rows], np.float32(LOWEST_LOG))
    return log_odds


@cache
def _inverse_draws(size: int) -> Floats:
    """Seeded, and twice a row long, so that each chunk can take its own stretch without drawing anew."""
    return (1 / (1 - np.random.default_rng(0).random(2 * size))).astype(np.float32)


def _reduced(
    model: Model, passages: Sequence[Passage], read: Reader, reduce: Callable[[Logits, Tokens, int], OddsSample]
) -> Iterator[OddsSample]:
    targets = np.array([token for each in passages for token in each.tokens[each.first_scored + 1 :]], np.int32)
    chunk, done = max(2, CHUNK_BYTES // (4 * model.vocabulary_size)), 0
    with ThreadPoolExecutor(model.settings.threads) as threads:
        for logits in read(model, passages):
            model.rest()  # the engine's idle threads would spin on the cores that numpy is about to use
            spans = [(at, min(at + chunk, len(logits))) for at in range(0, len(logits), chunk)]
            parts = [threads.submit(reduce, logits[a:b], targets[done + a : done + b], done + a) for a, b in spans]
            yield from [part.result() for part in parts]
            done += len(logits)


def _starts(counts: Sequence[int] | Tokens) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def _joined(parts: Sequence[Rows]) -> Rows:
    return type(parts[0])(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _by_passage(parts: Iterable[Rows], passages: Sequence[Passage]) -> list[Rows]:
    whole = _joined(list(parts))
    return [whole.between(start, end) for start, end in pairwise(_starts([each.scored for each in passages]))]
