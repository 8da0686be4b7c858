"""KL divergence on passages of tokens: what the parts that score a text and the replies have in common."""

import math
from abc import ABC
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ggufprobe.base import intervals
from ggufprobe.base.errors import InputError
from ggufprobe.base.estimate import Estimate
from ggufprobe.engine.batching import Passage, read_passages
from ggufprobe.engine.model import Model
from ggufprobe.engine.sampled_odds import OddsSample, Reader, Scores, sample_odds, score_against
from ggufprobe.parts.part import Part
from ggufprobe.records.quality import Kld, KldLimit, WorstToken

WORST_TOKENS = 10
CONTEXT_TOKENS = 12
SAMPLE_TYPES = ("<i4", "<f4", "<i4", "<f4", "<i4", "<f4")  # of the columns of an `OddsSample`, as they are stored
# Each look at an interval spends this share of the chance of error that is left, so all together keep within it.
LOOK_SHARE = 0.5
QUICK_LOOK_SHARE = 0.3  # its first looks are at little, and settle only the plain cases


class ToScore(NamedTuple):
    passage: Passage
    sample: list[bytes] | None = None  # the reference's, for a candidate
    text_tokens: int | None = None  # of the text that the passage was cut from


class Scored(msgspec.Struct, frozen=True):
    """One passage: the reference's sample of its odds, or a candidate's figures against that."""

    passage: Passage | None = None
    text_tokens: int | None = None
    sample: list[bytes] = []
    kld: bytes = b""  # float32, for each position
    same_top: float = 1.0
    surprise: float = 0.0  # the mean negative log-odds of the passage's own tokens
    reference_surprise: float = 0.0
    worst: list[WorstToken] = []


@dataclass(frozen=True, kw_only=True)
class Divergence(Part[ToScore, Scored], ABC):
    results_type = list[Scored]
    is_bulky = True

    protocol: str
    window_tokens: int
    look_share: float  # 1 when there can be no second look
    limited_by: KldLimit  # what sets `most`

    @staticmethod
    def measure(model: Model, items: Sequence[ToScore]) -> list[Scored]:
        return score_passages(model, items, read_passages)

    def trimmed(self, result: Scored) -> Scored:
        return Scored(text_tokens=result.text_tokens)

    def summarise(self, name: str, results: Sequence[Scored], reference: Sequence[Scored] | None, looks: int) -> object:
        if not reference:
            return None
        found = kld_of(
            results, self.protocol, self.window_tokens, reference[0].text_tokens, tail_at(looks, self.look_share)
        )
        return replace(found, looks=looks, limited_by="time" if len(results) < self.most else self.limited_by)


def score_passages(model: Model, items: Sequence[ToScore], read: Reader) -> list[Scored]:
    """The reference samples its odds, and a candidate is scored against the samples in the items."""
    passages = [item.passage for item in items]
    for passage in passages:
        model.check(passage.tokens)
    if items[0].sample is None:
        pairs = zip(items, sample_odds(model, passages, read), strict=True)
        return [Scored(item.passage, item.text_tokens, _packed(sample)) for item, sample in pairs]
    samples = [_unpacked(item, model.vocabulary_size) for item in items]
    scores = score_against(model, passages, samples, read)
    least_shown = np.sort(np.concatenate([each.kld for each in scores]))[-WORST_TOKENS:][0]
    return [_scored(model, *each, least_shown) for each in zip(passages, samples, scores, strict=True)]


def kld_of(
    results: Sequence[Scored], protocol: str, window_tokens: int, text_tokens: int | None, tail: float = intervals.TAIL
) -> Kld:
    """Tokens of one passage are correlated, so every interval counts passages."""
    by_passage: list[NDArray[np.float32]] = [np.frombuffer(each.kld, "<f4") for each in results]
    kld, lengths = np.concatenate(by_passage), [len(each) for each in by_passage]
    means = [float(each.mean(dtype=np.float64)) for each in by_passage]
    log_ratio = intervals.mean_of([each.surprise - each.reference_surprise for each in results], weights=lengths)
    ends = (log_ratio.low, log_ratio.high)
    return Kld(
        tokens=len(kld),
        mean=intervals.mean_of_skewed(means, lengths, tail),
        same_top=intervals.mean_of([each.same_top for each in results], 0, 1, lengths),
        median=float(np.median(kld)),
        p99=float(np.quantile(kld, 0.99)),
        max=float(kld.max()),
        perplexity=math.exp(np.average([each.surprise for each in results], weights=lengths)),
        perplexity_ratio=Estimate(
            math.exp(log_ratio.value), *(None if end is None else math.exp(min(end, 99)) for end in ends)
        ),
        protocol=protocol,
        window_tokens=window_tokens,
        text_tokens=text_tokens or len(kld),
        window_means=means,
        worst=sorted((token for each in results for token in each.worst), key=lambda w: -w.kld)[:WORST_TOKENS],
    )


def look_share(count: int, most: int, *, quick: bool) -> float:
    return 1 if count >= most else QUICK_LOOK_SHARE if quick else LOOK_SHARE


def tail_at(look: int, share: float) -> float:
    """The chance of error that each end of the interval may have at this look, counted from 1."""
    return intervals.TAIL * share * (1 - share) ** (look - 1)


def _packed(sample: OddsSample) -> list[bytes]:
    return [column.astype(kind).tobytes() for column, kind in zip(sample, SAMPLE_TYPES, strict=True)]


def _unpacked(item: ToScore, vocabulary_size: int) -> OddsSample:
    """It may come from a file, so it is checked."""
    with suppress(ValueError):
        sample = OddsSample(*(np.frombuffer(*pair) for pair in zip(item.sample or [], SAMPLE_TYPES, strict=True)))
        by_position, kept = sample[:4], sample[4:]
        if (
            all(len(column) == item.passage.scored > 0 for column in by_position)
            and all(len(column) == sample.counts.sum() for column in kept)
            and sample.counts.min() > 0
            and 0 <= sample.tokens.min() <= sample.tokens.max() < vocabulary_size
            and np.isfinite(sample.log_odds).all()
        ):
            return sample
    raise InputError("The saved reference is damaged: its odds do not fit its text. Save it again.")


def _scored(model: Model, passage: Passage, sample: OddsSample, scores: Scores, least_shown: float) -> Scored:
    worst = [
        WorstToken(
            kld=float(scores.kld[at]),
            context=model.text(passage.tokens[: passage.first_scored + at + 1][-CONTEXT_TOKENS:]),
            reference_top=model.text([int(sample.top[at])]),
            top=model.text([int(scores.top[at])]),
        )
        for at in np.flatnonzero((scores.kld >= least_shown) & (scores.kld > 0))[:WORST_TOKENS].tolist()
    ]
    return Scored(
        kld=scores.kld.astype("<f4").tobytes(),
        same_top=float(np.mean(scores.top == sample.top)),
        surprise=float(scores.surprise.mean(dtype=np.float64)),
        reference_surprise=float(sample.surprise.mean(dtype=np.float64)),
        worst=worst,
    )
