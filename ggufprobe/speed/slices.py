"""Timing one slice of work on a loaded model. Tokens are random and nothing is sampled, as in llama-bench."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ggufprobe.base.errors import EngineError
from ggufprobe.engine import activity
from ggufprobe.host.system import major_faults
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase, Sample

if TYPE_CHECKING:
    from ggufprobe.engine.model import Model

WARM_UP_TOKENS = 64
DECODE_SLICE_TOKENS = 8
MOST_DECODE_SLICES = 32


class Slice(NamedTuple):
    phase: Phase
    depth: int
    tokens: int  # in each sequence
    ends_prompt: bool = False  # only a prompt's last token needs logits


class Rates(NamedTuple):
    """Rough costs from the warm-up, for planning alone."""

    prefill_s: float  # a token
    decode_s: float  # a step


def cut(phase: Phase, tokens: int, depth: int, settings: Sequence[Settings]) -> list[Slice]:
    """Alike for all settings, so that they pair. A prompt is cut at the largest micro-batch, never inside one."""
    if phase == "prefill":
        size = max([1, *(min(each.ubatch, each.batch) // each.parallel for each in settings)])
    else:
        size = max(1, min(DECODE_SLICE_TOKENS, tokens // 4), tokens // MOST_DECODE_SLICES)
    end = depth + tokens
    return [Slice(phase, at, min(size, end - at), at + size >= end) for at in range(depth, end, size)]


def time_slice(model: "Model", part: Slice, round: int = 0) -> Sample:
    seek(model, part.depth)
    faults = major_faults()
    if part.phase == "prefill":
        steps, tokens, seconds = [], part.tokens, timed_step(model, part.depth, part.tokens, part.ends_prompt)
    else:
        steps = [timed_step(model, part.depth + offset, 1, True) for offset in range(part.tokens)]
        steps = steps[1:] or steps  # the first pays for taking turns: new threads and cold caches
        tokens, seconds = len(steps), sum(steps)
    new_faults = None if faults is None else (major_faults() or 0) - faults
    model.rest()
    if model.cached_tokens() not in (None, part.depth + part.tokens):
        raise EngineError("The engine did not evaluate the tokens that it was given, so its timing means nothing")
    return Sample(round, part.depth, tokens * model.settings.parallel, seconds, steps, new_faults)


def seek(model: "Model", depth: int) -> None:
    """Leaves exactly `depth` tokens in each sequence, so that the timed ones are never found in the cache."""
    held = model.cached_tokens() or 0
    if held > depth:
        if depth and model.rewind(depth):
            return
        model.clear()
        held = 0
    if held < depth:
        timed_step(model, held, depth - held, False)


def timed_step(model: "Model", depth: int, count: int, logits: bool) -> float:
    import numpy as np

    sequences = model.settings.parallel
    positions = np.tile(np.arange(depth, depth + count), sequences)
    tokens = model.random.integers(model.vocabulary_size, size=len(positions))
    if depth == 0 and model.bos is not None:
        tokens[positions == 0] = model.bos
    before_s = activity.seconds
    model.feed(tokens, np.repeat(np.arange(sequences), count), positions, (positions == depth + count - 1) & logits)
    return activity.seconds - before_s


def warm_up(model: "Model", prompt: int = WARM_UP_TOKENS) -> Rates:
    """Brings the weights in and runs both kinds of kernel."""
    sequences = model.settings.parallel
    count = max(1, min(prompt, WARM_UP_TOKENS // sequences, model.context_tokens - 2))
    model.clear()
    first_s = timed_step(model, 0, 1, True)
    decode_s = min(first_s, timed_step(model, 1, 1, True))
    prefill_s = timed_step(model, 2, count, False) / (count * sequences)
    model.clear()
    model.rest()
    return Rates(prefill_s, decode_s)
