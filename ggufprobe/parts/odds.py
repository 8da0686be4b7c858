"""Next-word odds on raw prompts."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ggufprobe.engine.batching import greedy_steps
from ggufprobe.engine.model import Model
from ggufprobe.parts.part import Part, Turn, Work
from ggufprobe.parts.setup import Setup
from ggufprobe.parts.task import Prompt
from ggufprobe.records.quality import Odds, PromptOdds, Word

SHOWN = 10
KEPT = 100  # so that the reference's odds are known for a candidate's new top word too
LEAST_PROMPTS = 4
NEAR_TIE_GAP = 0.1
NEAR_TIE_RATIO = 0.5


class ToRank(NamedTuple):
    prompt: list[int]
    watched: int | None = None  # a token whose odds are wanted, however small


class Ranking(NamedTuple):
    prompt: list[int]
    top: int
    odds: dict[int, float]  # by token
    words: list[Word]  # the likeliest first


@dataclass(frozen=True, kw_only=True)
class NextWordOdds(Part[ToRank, Ranking]):
    name, title, unit = "odds", "Odds", "odds prompts"
    results_type = list[Ranking]
    batch_size = 240

    prompts: Sequence[Prompt]
    tokens: Sequence[list[int]]

    @classmethod
    def build(cls, setup: Setup) -> Self | None:
        if not setup.task.wants("odds"):
            return None
        prompts = setup.task.material.prompts
        count = setup.available("odds", len(prompts))
        least = count if prompts[0].kind == "user" else min(count, LEAST_PROMPTS)
        tokens = setup.reference_tokens([prompt.text for prompt in prompts])
        setup.require_positions(max(map(len, tokens), default=0), "the longest prompt", "Give shorter --prompts")
        return cls(count=count, least=least, most=count, prompts=prompts, tokens=tokens)

    def items(self, turn: Turn, span: range) -> list[ToRank]:
        if turn.is_reference:
            return [ToRank(self.tokens[index]) for index in span]
        return [ToRank(each.prompt, each.top) for each in turn.reference["odds"][span.start : span.stop]]

    def work(self, count: int) -> Work:
        return Work(fed=sum(prompt.rough_tokens for prompt in self.prompts[:count]), steps=1)

    @staticmethod
    def measure(model: Model, items: Sequence[ToRank]) -> list[Ranking]:
        return rank(model, items)

    def summarise(self, name: str, results: Sequence[Ranking], reference: Sequence[Ranking] | None, looks: int) -> Odds:
        if not reference:
            details = [PromptOdds(*prompt, each.words) for prompt, each in zip(self.prompts, results, strict=False)]
            return Odds(len(details), details=details)
        details = [_compared(*each) for each in zip(self.prompts, results, reference, strict=False)]
        shifts = [each.shift for each in details if each.shift is not None]
        kept = sum(bool(each.kept) for each in details)
        return Odds(len(details), kept, statistics.median(shifts), max(shifts), details)


def rank(model: Model, items: Sequence[ToRank], shown: int = SHOWN) -> list[Ranking]:
    """Each prompt's likeliest next words, with their odds over the whole vocabulary."""
    rankings = {}
    for index, logits, _ in greedy_steps(model, [item.prompt for item in items], 1):
        prompt, watched = items[index]
        odds = np.exp(logits - logits.max())
        total, count = odds.sum(dtype=np.float64), min(max(KEPT, shown), len(odds))
        likeliest = np.sort(np.argpartition(odds, -count)[-count:])
        tokens = likeliest[np.argsort(-odds[likeliest], kind="stable")].tolist()
        kept = {token: float(odds[token] / total) for token in (tokens if watched is None else [*tokens, watched])}
        words = [Word(model.text([token]), kept[token]) for token in tokens[:shown]]
        rankings[index] = Ranking(prompt, tokens[0], kept, words)
    return [rankings[index] for index in range(len(items))]


def is_near_tie(top: float, rival: float | None) -> bool:
    """By the reference's odds for its own top word and for the one that took its place."""
    return rival is not None and top - rival <= NEAR_TIE_GAP and rival >= NEAR_TIE_RATIO * top


def _compared(prompt: Prompt, new: Ranking, old: Ranking) -> PromptOdds:
    kept = new.top == old.top
    return PromptOdds(
        *prompt,
        new.words,
        kept=kept,
        shift=abs(new.odds[old.top] - old.odds[old.top]),
        old_top_probability=new.odds[old.top],
        new_top_reference_probability=old.odds.get(new.top),
        near_tie=None if kept else is_near_tie(old.odds[old.top], old.odds.get(new.top)),
    )
