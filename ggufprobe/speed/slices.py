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
CHEAP_S = 0.25  # a slice that takes longer is kept even when cold: what its first run costs extra is lost in it
COLD_RUNS = {"prefill": 2, "decode": 1, "both": 1}  # a GPU's first runs of a shape are slow by up to a fifth


class Slice(NamedTuple):
    phase: Phase
    depth: int
    tokens: int  # in each sequence
    ends_prompt: bool = False  # only a prompt's last token needs logits
    prompt_tokens: int = 0  # of the phase "both", before its `tokens`


class Rates(NamedTuple):
    """Rough costs for planning alone."""

    prefill_s: float  # a token
    decode_s: float  # a step


def cut(phase: Phase, tokens: int, depth: int, settings: Sequence[Settings], prompt_tokens: int = 0) -> list[Slice]:
    """Alike for all settings, so that they pair. A prompt is cut at the largest micro-batch, never inside one."""
    if phase == "both":
        return [Slice(phase, depth, tokens, True, prompt_tokens)]
    if phase == "prefill":
        size = max([1, *(min(each.ubatch, each.batch) // each.parallel for each in settings)])
    else:
        size = max(1, min(DECODE_SLICE_TOKENS, tokens // 4), tokens // MOST_DECODE_SLICES)
    end = depth + tokens
    return [Slice(phase, at, min(size, end - at), at + size >= end) for at in range(depth, end, size)]


def time_slice(model: "Model", part: Slice, round: int = 0) -> Sample:
    """The first runs of a shape are left out, where they are cheap."""
    sample = _timed(model, part, round)
    shape = part.phase, part.tokens, part.prompt_tokens, part.ends_prompt and part.phase == "prefill"
    must_refill = model.recurrent and part.depth
    if shape not in model.warm_shapes and not must_refill:
        for _ in range(COLD_RUNS[part.phase]):
            sample = _timed(model, part, round) if sample.seconds < CHEAP_S else sample
    model.warm_shapes.add(shape)
    model.rest()
    return sample


def _timed(model: "Model", part: Slice, round: int) -> Sample:
    seek(model, part.depth)
    faults, start = major_faults(), part.depth + part.prompt_tokens
    if part.phase == "prefill":
        steps, tokens, seconds = [], part.tokens, timed_step(model, part.depth, part.tokens, part.ends_prompt)
    elif part.phase == "both":
        prompt_s = timed_step(model, part.depth, part.prompt_tokens, True)
        steps = [timed_step(model, start + offset, 1, True) for offset in range(part.tokens)]
        tokens, seconds = part.prompt_tokens + part.tokens, prompt_s + sum(steps)
    else:
        steps = [timed_step(model, start + offset, 1, True) for offset in range(part.tokens)]
        steps = steps[1:] or steps  # the first pays for taking turns: new threads and cold caches
        tokens, seconds = len(steps), sum(steps)
    new_faults = None if faults is None else (major_faults() or 0) - faults
    if model.cached_tokens() not in (None, start + part.tokens):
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


def warm_up(model: "Model", prompt: int = 0, on_gpu: bool = False) -> Rates:
    """Brings the weights in and runs both kinds of kernel.

    A whole micro-batch of `prompt` follows where it is cheap, and always on a GPU. There a short one takes nearly
    as long, and it is the whole one that may run out of memory.
    """
    sequences = model.settings.parallel
    count = max(1, min(WARM_UP_TOKENS // sequences, model.context_tokens - 2))
    model.clear()
    first_s = timed_step(model, 0, 1, True)
    decode_s = min(first_s, timed_step(model, 1, 1, True))
    prefill_s = timed_step(model, 2, count, False) / (count * sequences)
    whole = cut("prefill", max(1, min(prompt, model.context_tokens)), 0, [model.settings])[0]
    if whole.tokens > count and (on_gpu or prefill_s * whole.tokens * sequences < CHEAP_S):
        sample = time_slice(model, whole)
        prefill_s = sample.seconds / sample.tokens
        model.clear()
        decode_s = min(timed_step(model, depth, 1, True) for depth in range(4))
    model.clear()
    model.rest()
    return Rates(prefill_s, decode_s)
