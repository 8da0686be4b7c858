"""Many prompts through one model at once, as parallel sequences that share their common beginning."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import EngineError
from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.model import Logits, Model

STEP_LOGITS_BYTES = 160 * 2**20  # the engine holds a step's logits twice
# From 64 rows on, the processor's attention works in tiles, and cannot skip the other sequences' tokens.
MOST_SEQUENCES = 60
MOST_RECURRENT_SEQUENCES = 8  # each has a whole state of its own


class Text(NamedTuple):
    tokens: list[int]
    finished: bool  # by the model's own choice


def rows_per_step(vocabulary_size: int) -> int:
    return max(1, STEP_LOGITS_BYTES // (4 * vocabulary_size))


@contextmanager
def shaped(model: Model, tokens: int, sequences: int, outputs: int) -> Iterator[None]:
    """A context for one piece of work. It is freed afterwards, so only one model at a time holds logits."""
    outputs = max(sequences, min(outputs, rows_per_step(model.vocabulary_size)))
    model.open(tokens, sequences, kv_unified=True, n_outputs_max=outputs, n_outputs_max_per_seq=0)
    try:
        yield
    finally:
        model.release()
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


def check_logits(model: Model) -> bool:
    model.clear()
    for logits in model.evaluate([model.bos or 0], 0, 0, True):
        best_tokens(logits)
    model.clear()
    model.rest()
    return True


def greedy_steps(
    model: Model, prompts: Sequence[Sequence[int]], max_tokens: int, *, one_line: bool = False
) -> Iterator[tuple[int, Logits, Text]]:
    """For each token chosen: the prompt's index, the logits, and its text so far.

    A finished sequence's place goes to the next prompt at once, so that one long answer holds up no other.
    """
    shared = min(shared_length(*prompts), min(map(len, prompts)) - 1)
    needs = [len(prompt) - shared + max_tokens for prompt in prompts]
    most = MOST_RECURRENT_SEQUENCES if model.recurrent else MOST_SEQUENCES
    most = max(1, min(most, len(prompts), model.settings.batch - 1, rows_per_step(model.vocabulary_size) - 1))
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
                        finished = one_line and "\n" in model.text(text).lstrip()
                    yield index, logits, Text(text, finished)
                    if finished or len(text) == max_tokens:
                        ended.append(slot)
            for slot in ended:
                model.forget(slot)
                free_cells += needs[running.pop(slot)[0]]
                free.append(slot)


def generate(model: Model, prompts: Sequence[Sequence[int]], max_tokens: int, *, one_line: bool = False) -> list[Text]:
    texts = {index: text for index, _, text in greedy_steps(model, prompts, max_tokens, one_line=one_line)}
    return [texts[index] for index in range(len(prompts))]
