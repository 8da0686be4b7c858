"""How soon a greedy text departs from the reference's, and how soon a file departs from itself."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.batching import Passage, best_tokens, generate, read_passages
from ggufprobe.engine.model import Model
from ggufprobe.parts.part import Part, Turn, Work
from ggufprobe.parts.setup import Setup
from ggufprobe.parts.task import Prompt
from ggufprobe.records.quality import Continuation, Control, Drift

TEXT_TOKENS = 64
LEAST_TEXT_TOKENS = 16
LEAST_TEXTS = 2
CONTROL_TEXTS = 4
TOKENS_AFTER_DEPARTURE = 6  # enough to show where a text was going; the rest would say nothing


class ToWrite(NamedTuple):
    prompt: list[int]
    limit: int
    is_control: bool
    reference: list[int] | None = None


class Written(NamedTuple):
    prompt: list[int]
    limit: int
    tokens: list[int]
    text: str
    retold: str | None  # again in another batch shape, up to its first changed token


@dataclass(frozen=True, kw_only=True)
class TextDrift(Part[ToWrite, Written]):
    name, title, unit = "drift", "Drift", "drift texts"
    results_type = list[Written]
    batch_size = 120

    prompts: Sequence[Prompt]
    tokens: Sequence[list[int]]
    limit: int = TEXT_TOKENS

    @classmethod
    def build(cls, setup: Setup) -> Self | None:
        if not setup.task.wants("drift"):
            return None
        prompts = [prompt for prompt in setup.task.material.prompts if prompt.kind != "clear"]
        count = setup.available("drift", len(prompts))
        least = count if prompts[0].kind == "user" else min(count, LEAST_TEXTS)
        tokens = setup.reference_tokens([prompt.text for prompt in prompts])
        longest = max(map(len, tokens), default=0) + TEXT_TOKENS
        setup.require_positions(
            longest, "the longest prompt with its text", "Shorten it, or leave drift out with --only"
        )
        return cls(count=count, least=least, most=count, prompts=prompts, tokens=tokens)

    def items(self, turn: Turn, span: range) -> list[ToWrite]:
        if turn.is_reference:
            return [ToWrite(self.tokens[index], self.limit, index < CONTROL_TEXTS) for index in span]
        written = turn.reference["drift"][span.start : span.stop]
        return [ToWrite(each.prompt, each.limit, each.retold is not None, each.tokens) for each in written]

    def work(self, count: int) -> Work:
        fed = sum(prompt.rough_tokens for prompt in self.prompts[:count])
        written = (count + min(count, CONTROL_TEXTS)) * self.limit
        return Work(fed, 0.7 * written, self.limit * math.ceil(count / 60))  # a candidate's texts end early

    def scaled(self, share: float) -> Self:
        if self.least == self.count:
            return self
        limit = max(LEAST_TEXT_TOKENS, round(self.limit * math.sqrt(share) / 16) * 16)
        return replace(super().scaled(math.sqrt(share)), limit=limit)

    @staticmethod
    def measure(model: Model, items: Sequence[ToWrite]) -> list[Written]:
        def has_departed(index: int, text: list[int]) -> bool:
            reference = items[index].reference
            return reference is not None and len(text) > shared_length(text, reference) + TOKENS_AFTER_DEPARTURE

        texts = generate(model, [item.prompt for item in items], [item.limit for item in items], has_departed)
        return [
            Written(item.prompt, item.limit, text.tokens, model.text(text.tokens), _retold(model, item, text.tokens))
            for item, text in zip(items, texts, strict=True)
        ]

    def summarise(
        self, name: str, results: Sequence[Written], reference: Sequence[Written] | None, looks: int
    ) -> Drift:
        return compare_drift([prompt.text for prompt in self.prompts], results, reference)


def _retold(model: Model, item: ToWrite, text: list[int]) -> str | None:
    """Fed whole as one batch, a text shows the first token that this shape would have chosen otherwise."""
    if not item.is_control or not text:
        return "" if item.is_control else None
    blocks = read_passages(model, [Passage(item.prompt + text, len(item.prompt) - 1)])
    chosen = [token for block in blocks for token in best_tokens(block).tolist()]
    return model.text(chosen[: shared_length(chosen, text) + 1])


def _departures(texts: Sequence[Written]) -> list[int]:
    return [shared_length(each.text, each.retold) for each in texts if each.retold not in (None, each.text)]


def compare_drift(prompts: Sequence[str], texts: Sequence[Written], reference: Sequence[Written] | None) -> Drift:
    agreed = [shared_length(each.text, each.retold) for each in texts if each.retold is not None]
    control = Control(len(agreed), len(agreed) - len(_departures(texts)), statistics.median(agreed))
    details = [Continuation(prompt, each.text) for prompt, each in zip(prompts, texts, strict=False)]
    # Two empty texts show nothing, so they are neither identical nor different.
    for detail, old in zip(details, reference or [], strict=False):
        if detail.text or old.text:
            detail.identical, detail.same_characters = detail.text == old.text, shared_length(detail.text, old.text)
    lengths = [each.same_characters for each in details if each.same_characters is not None]
    if not reference or not lengths:
        return Drift(len(details), texts[0].limit, control=control, details=details)
    identical, median = sum(bool(each.identical) for each in details), statistics.median(lengths)
    # Batch shape accounts for the drift only if the typical text held as long as a file ever held to itself.
    floor = min(_departures(texts) + _departures(reference), default=None)
    beyond: bool | None = 2 * identical < len(lengths) and (floor is None or median < floor)
    if median == floor == 0:  # a file that parts from itself at once is no control
        beyond = None
    return Drift(len(lengths), texts[0].limit, identical, median, control, beyond, details)
