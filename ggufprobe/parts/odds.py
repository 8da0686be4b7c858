"""Next-word odds on raw prompts."""

import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ggufprobe.engine.batching import greedy_steps
from ggufprobe.engine.model import Model
from ggufprobe.records.quality import Odds, PromptOdds, Word

SHOWN = 10
KEPT = 100  # so that the reference's odds are known for a candidate's new top word too
NEAR_TIE_GAP = 0.1
NEAR_TIE_RATIO = 0.5


class Prompt(NamedTuple):
    text: str
    kind: Literal["clear", "open", "user"]


class Ranking(NamedTuple):
    odds: dict[int, float]  # by token, likeliest first
    words: list[Word]

    @property
    def top(self) -> int:
        return next(iter(self.odds))


def rank(model: Model, prompts: Sequence[str], watched: Sequence[int]) -> list[Ranking]:
    return rank_tokens(model, [model.tokenize(prompt) for prompt in prompts], watched)


def rank_tokens(
    model: Model, prompts: Sequence[list[int]], watched: Sequence[int] = (), shown: int = SHOWN
) -> list[Ranking]:
    """`watched` names one more token for each prompt whose odds are wanted, however small."""
    rankings = {}
    for index, logits, _ in greedy_steps(model, prompts, 1):
        odds = np.exp(logits - logits.max(), dtype=np.float64)
        odds /= odds.sum()
        count = min(max(KEPT, shown), len(odds))
        likeliest = np.sort(np.argpartition(odds, -count)[-count:])
        tokens = likeliest[np.argsort(-odds[likeliest], kind="stable")].tolist()
        words = [Word(model.text([token]), float(odds[token])) for token in tokens[:shown]]
        rankings[index] = Ranking(
            {token: float(odds[token]) for token in [*tokens, *watched[index : index + 1]]}, words
        )
    return [rankings[index] for index in range(len(prompts))]


def is_near_tie(top: float, rival: float | None) -> bool:
    """By the reference's odds for its own top word and for the one that took its place."""
    return rival is not None and top - rival <= NEAR_TIE_GAP and rival >= NEAR_TIE_RATIO * top


def compare_odds(prompts: Sequence[Prompt], rankings: list[Ranking], reference: list[Ranking] | None) -> Odds:
    details = [PromptOdds(*prompt, ranking.words) for prompt, ranking in zip(prompts, rankings, strict=True)]
    if reference is None:
        return Odds(len(prompts), details=details)
    shifts = []
    for detail, new, old in zip(details, rankings, reference, strict=True):
        detail.kept = new.top == old.top
        detail.old_top_probability = new.odds[old.top]
        detail.new_top_reference_probability = old.odds.get(new.top)
        detail.near_tie = None if detail.kept else is_near_tie(old.odds[old.top], old.odds.get(new.top))
        detail.shift = abs(new.odds[old.top] - old.odds[old.top])
        shifts.append(detail.shift)
    return Odds(len(prompts), sum(bool(d.kept) for d in details), statistics.median(shifts), max(shifts), details)
