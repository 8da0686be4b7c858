"""How soon a greedy text departs from the reference's, and how soon a file departs from itself."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.batching import best_tokens, generate, shaped
from ggufprobe.engine.model import Model
from ggufprobe.records.quality import Continuation, Control, Drift

CONTROL_TEXTS = 4


class Writing(NamedTuple):
    texts: list[str]
    retold: list[str]  # the first few again in another batch shape, each up to its first changed token


def write(model: Model, prompts: Sequence[str], tokens: int) -> Writing:
    tokenized = [model.tokenize(prompt) for prompt in prompts]
    written = [text.tokens for text in generate(model, tokenized, tokens)]
    pairs = list(zip(tokenized, written, strict=True))[:CONTROL_TEXTS]
    with shaped(model, max(len(prompt) + len(text) for prompt, text in pairs), 1, tokens):
        retold = [_retold(model, prompt, text) for prompt, text in pairs]
    return Writing([model.text(text) for text in written], [model.text(text) for text in retold])


def _retold(model: Model, prompt: list[int], text: list[int]) -> list[int]:
    """Fed whole as one batch, a text shows the first token that this shape would have chosen otherwise."""
    model.clear()
    positions = np.arange(len(prompt) + len(text) - 1)
    blocks = model.evaluate((prompt + text)[:-1], 0, positions, positions >= len(prompt) - 1)
    chosen = [token for block in blocks for token in best_tokens(block).tolist()]
    return chosen[: shared_length(chosen, text) + 1]


def _departures(writing: Writing) -> list[int]:
    pairs = zip(writing.texts, writing.retold, strict=False)
    return [shared_length(text, again) for text, again in pairs if text != again]


def compare_drift(prompts: Sequence[str], tokens: int, writing: Writing, reference: Writing | None) -> Drift:
    count = len(writing.retold)
    agreed = statistics.median(map(shared_length, writing.texts, writing.retold))
    drift = Drift(len(prompts), tokens, control=Control(count, count - len(_departures(writing)), agreed))
    drift.details = [Continuation(prompt, text) for prompt, text in zip(prompts, writing.texts, strict=True)]
    if reference is None:
        return drift
    for detail, old in zip(drift.details, reference.texts, strict=True):
        detail.identical, detail.same_characters = detail.text == old, shared_length(detail.text, old)
    drift.identical = sum(bool(detail.identical) for detail in drift.details)
    drift.median_same_characters = statistics.median(map(shared_length, writing.texts, reference.texts))
    # Rounding is blamed only when the typical text departs sooner than either file ever departed from itself.
    floor = min(_departures(writing) + _departures(reference), default=None)
    mostly_changed = 2 * drift.identical < drift.texts
    drift.beyond_control = mostly_changed and (floor is None or drift.median_same_characters < floor)
    return drift
