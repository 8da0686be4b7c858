"""The time of one step of a model at a given depth, without the wait for the tokens before it."""

import ctypes
import time
from pathlib import Path

import numpy as np

from ggufprobe.engine import activity
from ggufprobe.engine.devices import device_names
from ggufprobe.engine.library import refusal
from ggufprobe.engine.model import Model
from ggufprobe.records.settings import Settings

RUN_TOKENS = 8


class StepTimer(Model):
    """Every token of a step gets logits. Without that, the last layer would skip most of a prompt's work."""

    def __init__(self, path: Path, settings: Settings, depth: int, tokens: int) -> None:
        """`depth` and `tokens` are for each sequence."""
        super().__init__(path, settings)
        self._depth, self._tokens = depth, tokens
        self._states = self._fill()
        self.open(n_outputs_max=tokens * settings.parallel)
        self._restore()

    def seconds(self, least_steps: int, least_s: float) -> list[float]:
        """A prompt's steps each begin at the depth. Single tokens follow one another for a while, as in real use."""
        steps: list[float] = []
        start, run = time.perf_counter(), RUN_TOKENS if self._tokens == 1 else 1
        while len(steps) < least_steps or time.perf_counter() - start < least_s:
            if len(steps) % run == 0 and not self.rewind(self._depth):
                self._restore()
            steps.append(self._step(self._depth + len(steps) % run, self._tokens, logits=True))
        return steps

    def _step(self, depth: int, tokens: int, *, logits: bool) -> float:
        sequences, positions = np.indices((self.settings.parallel, tokens)).reshape(2, -1)
        before_s = activity.seconds
        self.feed(self.random.integers(self.vocabulary_size, size=len(positions)), sequences, depth + positions, logits)
        return activity.seconds - before_s

    def _fill(self) -> list["ctypes.Array[ctypes.c_uint8]"]:
        """Each sequence's state at the depth.

        A processor would take minutes over a long prompt. Attention costs the same whatever the cache holds, so there
        each graph is stopped at its first node, and the tokens only take up their places.
        """
        if not self._depth:
            return []
        stop = self._engine.ggml_backend_sched_eval_callback(lambda _, asking, __: asking)
        if not device_names(self.settings):
            self.open(cb_eval=stop)
        self._step(0, self._depth, logits=False)
        states = []
        for sequence in range(self.settings.parallel):
            state = (ctypes.c_uint8 * self._engine.llama_state_seq_get_size(self._context, sequence))()
            self._engine.llama_state_seq_get_data(self._context, state, len(state), sequence)
            states.append(state)
        self.release()  # the context must not outlive the callback
        return states

    def _restore(self) -> None:
        self.clear()
        for sequence, state in enumerate(self._states):
            if not self._engine.llama_state_seq_set_data(self._context, state, len(state), sequence):
                raise refusal("The engine cannot restore this model's cache")
