"""The worker's side of `--draft`: where the draft agrees with the model, and what a round of the two costs."""

import itertools
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ggufprobe.base.errors import EngineError
from ggufprobe.engine import activity
from ggufprobe.engine.batching import Passage, best_tokens, generate, read_passages
from ggufprobe.engine.model import Model
from ggufprobe.examples.chat import Chats
from ggufprobe.jobs.tune.host import host_of
from ggufprobe.records.settings import Settings

REPLY_TOKENS = 128
FEWEST_REPLY_TOKENS = 32
FEWEST_PROMPTS = 4
PLAIN_STEPS = 4
LONGEST_USUAL_DRAFT = 8  # longer ones seldom pay and cost as much as all the others, so they need time to spare
REPETITIONS = range(3, 13)


class Loaded(NamedTuple):
    path: Path
    settings: Settings


class RoundCost(NamedTuple):
    draft_s: float
    verify_s: float


class Repetition(NamedTuple):
    plain_s: float  # a token, with no draft
    rounds: dict[int, RoundCost]  # by draft length


class Evidence(NamedTuple):
    agreement: list[list[bool]]  # for each reply: whether the draft would have chosen each token but the first
    repetitions: list[Repetition]
    draft_prompt_s: float  # a token: the draft reads the prompt too


def gather(
    model: Loaded, draft: Loaded, chats: Chats, lengths: Sequence[int], most_tokens: int, seconds: float
) -> Evidence:
    """The model writes about `most_tokens`, and the rounds are then timed for at most `seconds`."""
    target = host_of(model.path).model(model.settings)
    with Model(*draft) as drafter:
        if target.recurrent or drafter.recurrent:
            raise EngineError("A recurrent state cannot be cut back after a wrong draft, so it is not measured here")
        passages = _replies(target, chats, most_tokens, max(lengths) + 1)
        chosen = iter([token for block in read_passages(drafter, passages) for token in best_tokens(block).tolist()])
        agreement = [[next(chosen) == token for token in each.tokens[each.first_scored + 1 :]] for each in passages]
        return Evidence(agreement, *_time_rounds(target, drafter, passages, lengths, seconds))


def _replies(target: Model, chats: Chats, most_tokens: int, longest_round: int) -> list[Passage]:
    count = max(FEWEST_PROMPTS, most_tokens // REPLY_TOKENS)
    length = min(REPLY_TOKENS, max(FEWEST_REPLY_TOKENS, most_tokens // count))
    prompts = [target.tokenize(text, special=not raw) for text, raw in zip(chats.prompts, chats.raw, strict=True)]
    room = target.context_tokens - length - longest_round
    if not (prompts := [each for each in prompts if 0 < len(each) <= room][:count]):
        raise EngineError("No prompt and its reply fit the context. Raise -c, or shorten the prompts")
    texts = generate(target, prompts, length)
    # A reply's first token comes with the prompt, and is never drafted.
    passages = [Passage(a + b.tokens, len(a)) for a, b in zip(prompts, texts, strict=True) if len(b.tokens) > 1]
    if not passages:
        raise EngineError("The model wrote no replies to these prompts. Give others with --prompts")
    return passages


def _time_rounds(
    target: Model, drafter: Model, passages: Sequence[Passage], lengths: Sequence[int], seconds: float
) -> tuple[list[Repetition], float]:
    """On real text, since a mixture's cost depends on it, and at the replies' mean depth."""
    depth = sum((each.first_scored + len(each.tokens)) // 2 for each in passages) // len(passages)
    tokens = itertools.cycle(token for each in passages for token in each.tokens)
    text = list(itertools.islice(tokens, depth + max(lengths) + PLAIN_STEPS))
    for each in target, drafter:
        each.open(n_outputs_max=max(lengths) + 1, n_outputs_max_per_seq=0)
        prompt_s = _step(each, text, 0, depth) / depth

    def repetition(order: Sequence[int]) -> Repetition:
        rounds = {length: _round(target, drafter, text, depth, length) for length in order}
        steps = [_step(target, text, depth + offset, 1) for offset in range(PLAIN_STEPS)]
        target.rewind(depth)
        return Repetition(float(np.mean(steps[1:])), rounds)  # the first follows a different kind of step

    deadline, draw, found = time.monotonic() + seconds, random.Random(0), list[Repetition]()
    usual = [length for length in lengths if length <= LONGEST_USUAL_DRAFT]
    first = repetition(lengths if target.settings.gpu_layers else usual[-1:])  # a shape's first run is slow
    if sum(first.rounds[usual[-1]]) / usual[-1] * sum(lengths) * REPETITIONS[0] > seconds:
        lengths = usual
    while len(found) < REPETITIONS[0] or (len(found) < REPETITIONS[-1] and time.monotonic() < deadline):
        found.append(repetition(draw.sample(lengths, len(lengths))))
    target.rest()
    return found, prompt_s


def _round(target: Model, drafter: Model, text: Sequence[int], depth: int, length: int) -> RoundCost:
    """As llama-server: the draft writes token by token, and then both models read the batch that is verified."""
    draft_s = sum(_step(drafter, text, depth + offset, 1) for offset in range(length))
    drafter.rewind(depth)
    verify_s = _step(target, text, depth, length + 1, all_logits=True)
    draft_s += _step(drafter, text, depth, length + 1)
    target.rewind(depth)
    drafter.rewind(depth)
    return RoundCost(draft_s, verify_s)


def _step(model: Model, text: Sequence[int], start: int, count: int, *, all_logits: bool = False) -> float:
    positions, before_s = np.arange(start, start + count), activity.seconds
    model.feed(text[start : start + count], 0, positions, all_logits or positions == positions[-1])
    return activity.seconds - before_s
