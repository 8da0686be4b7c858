"""Many prompts through one model at once, as parallel sequences that share their common beginning."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import EngineError
from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.model import Logits, Model

STEP_LOGITS_BYTES = 160 * 2**20  # the engine holds a step's logits twice
GPU_STEP_LOGITS_BYTES = 640 * 2**20  # a GPU is only kept busy by larger steps
GPU_STEP_TOKENS = 1024
FEWEST_ROWS = 16
LEAST_SHARED_TOKENS = 16  # a shorter common beginning is not worth a step of its own
# From 64 rows on, the processor's attention works in tiles, and cannot skip the other sequences' tokens.
MOST_SEQUENCES = 60
MOST_RECURRENT_SEQUENCES = 8  # each has a whole state of its own

IsEnough = Callable[[int, list[int]], bool]  # of a prompt's index and its text so far


class Text(NamedTuple):
    tokens: list[int]
    finished: bool  # before the limit
    last_token: int  # the end-of-text token, where the model chose one; `tokens` leaves that out


class Passage(NamedTuple):
    """Tokens to be read. From position `first_scored` on, each one's odds for the next are wanted."""

    tokens: list[int]
    first_scored: int

    @property
    def scored(self) -> int:
        return len(self.tokens) - 1 - self.first_scored


def rows_per_step(vocabulary_size: int, limit_bytes: int = STEP_LOGITS_BYTES) -> int:
    return max(1, limit_bytes // (4 * vocabulary_size))


def _most_rows(model: Model) -> int:
    on_gpu = bool(model.settings.gpu_layers)
    return rows_per_step(model.vocabulary_size, GPU_STEP_LOGITS_BYTES if on_gpu else STEP_LOGITS_BYTES)


@contextmanager
def shaped(model: Model, tokens: int, sequences: int, outputs: int) -> Iterator[None]:
    """An empty context for one piece of work. It stays for more work of its shape, until `Model.release`."""

    def open_for(rows: int) -> None:
        model.open(tokens, sequences, kv_unified=True, n_outputs_max=max(sequences, rows), n_outputs_max_per_seq=0)

    try:
        open_for(min(outputs, _most_rows(model)))
    except EngineError:  # a full device may still have room for the logits of a few tokens
        open_for(min(outputs, FEWEST_ROWS))
    try:
        yield
    finally:
        model.rest()


def best_tokens(logits: Logits) -> NDArray[np.intp]:
    """Each row's likeliest token. A NaN wins `argmax`, so checking the winners checks the block."""
    best: NDArray[np.intp] = logits.argmax(axis=1)
    if not np.isfinite(logits[np.arange(len(logits)), best]).all():
        raise EngineError(
            "It gives non-finite logits (NaN or infinity), so its weights are damaged or overflow. "
            "Download or convert it again, or try a BF16 file"
        )
    return best


def read_passages(model: Model, passages: Sequence[Passage]) -> Iterator[Logits]:
    """The logits of the scored positions, in order, a block of rows at a time."""
    shared = min(shared_length(*(each.tokens for each in passages)), *(each.first_scored for each in passages))
    shared = shared if shared >= LEAST_SHARED_TOKENS and len(passages) > 1 else 0
    groups = list(_groups(model, passages, shared))
    cells = shared + max(sum(len(each.tokens) - 1 - shared for each in group) for group in groups)
    first = 1 if shared else 0  # sequence 0 then holds the shared beginning
    with shaped(model, cells, first + max(map(len, groups)), max(sum(each.scored for each in g) for g in groups)):
        model.feed(passages[0].tokens[:shared], 0, np.arange(shared))
        for group in groups:
            rows = []
            for sequence, (tokens, first_scored) in enumerate(group, first):
                if shared:
                    model.share(0, sequence)
                rows += [(tokens[at], sequence, at, at >= first_scored) for at in range(shared, len(tokens) - 1)]
            yield from model.evaluate(*np.array(rows, np.int32).T)
            for sequence in range(first, first + len(group)):
                model.forget(sequence)


def _groups(model: Model, passages: Sequence[Passage], shared: int) -> Iterator[list[Passage]]:
    """As many passages at a time as make one step."""
    most_tokens = max(model.settings.ubatch, GPU_STEP_TOKENS) if model.settings.gpu_layers else model.settings.ubatch
    group: list[Passage] = []
    for passage in passages:
        grown = [*group, passage]
        if group and (
            sum(len(each.tokens) - 1 - shared for each in grown) > most_tokens
            or sum(each.scored for each in grown) > _most_rows(model)
            or len(grown) > _most_sequences(model)
        ):
            yield group
            grown = [passage]
        group = grown
    yield group


def _most_sequences(model: Model) -> int:
    most = MOST_RECURRENT_SEQUENCES if model.recurrent else MOST_SEQUENCES
    return max(1, min(most, model.settings.batch - 1, rows_per_step(model.vocabulary_size) - 1))


def greedy_steps(
    model: Model, prompts: Sequence[Sequence[int]], max_tokens: int | Sequence[int], is_enough: IsEnough | None = None
) -> Iterator[tuple[int, Logits, Text]]:
    """For each token chosen: the prompt's index, the logits, and its text so far.

    A finished sequence's place goes to the next prompt at once, so that one long answer holds up no other.
    """
    shared = min(shared_length(*prompts), min(map(len, prompts)) - 1)
    limits = [max_tokens] * len(prompts) if isinstance(max_tokens, int) else max_tokens
    needs = [len(prompt) - shared + limit for prompt, limit in zip(prompts, limits, strict=True)]
    most = min(len(prompts), _most_sequences(model))
    free_cells = max(max(needs), min(sum(sorted(needs)[-most:]), (model.settings.context or 0) - shared))
    with shaped(model, shared + free_cells, most + 1, most):
        model.feed(prompts[0][:shared], 0, np.arange(shared))  # sequence 0 holds the shared beginning
        waiting, free = deque(range(len(prompts))), deque(range(1, most + 1))
        running: dict[int, tuple[int, list[int]]] = {}
        while waiting or running:
            rows = [(text[-1], slot, len(prompts[index]) + len(text) - 1, 1) for slot, (index, text) in running.items()]
            while waiting and free and needs[waiting[0]] <= free_cells:
                index, slot = waiting.popleft(), free.popleft()
                running[slot], free_cells, prompt = (index, []), free_cells - needs[index], prompts[index]
                model.share(0, slot)
                rows += [(prompt[at], slot, at, at == len(prompt) - 1) for at in range(shared, len(prompt))]
            slots, ended = iter(list(running)), []
            for block in model.evaluate(*np.array(rows, np.int32).T):
                for logits, token in zip(block, best_tokens(block).tolist(), strict=True):
                    index, text = running[slot := next(slots)]
                    finished = model.ends_text(token)
                    if not finished:
                        text.append(token)
                        finished = is_enough is not None and is_enough(index, text)
                    yield index, logits, Text(text, finished, token)
                    if finished or len(text) == limits[index]:
                        ended.append(slot)
            for slot in ended:
                model.forget(slot)
                free_cells += needs[running.pop(slot)[0]]
                free.append(slot)


def generate(
    model: Model, prompts: Sequence[Sequence[int]], max_tokens: int | Sequence[int], is_enough: IsEnough | None = None
) -> list[Text]:
    texts = {index: text for index, _, text in greedy_steps(model, prompts, max_tokens, is_enough)}
    return [texts[index] for index in range(len(prompts))]
