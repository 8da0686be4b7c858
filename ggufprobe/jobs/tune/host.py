"""The worker's side: one loaded model, timed under one setting after another."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ggufprobe.engine.adjustable import AdjustableModel, SavedSequence, same_load
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase, Sample
from ggufprobe.speed.slices import CHEAP_S, Rates, Slice, time_slice, warm_up


class Host:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._model: AdjustableModel | None = None
        self._filled: dict[object, SavedSequence] = {}

    def model(self, settings: Settings) -> AdjustableModel:
        """Loads the weights again only for settings that need it."""
        if self._model and same_load(self._model.settings, settings):
            self._model.adjust(settings)
            return self._model
        if self._model:
            self._model.close()
        self._model = AdjustableModel(self._path, settings)
        warm_up(self._model)
        return self._model

    def fill(self, model: AdjustableModel, depth: int) -> None:
        """Reading the tokens costs more than a slice does, so it is done once for each layout of the cache."""
        settings = model.settings
        layout = depth, settings.cache_type_k, settings.cache_type_v, settings.flash_attn == "off"
        if layout in self._filled:
            model.restore_sequences(self._filled[layout])
            return
        model.clear()
        start = time.monotonic()
        model.feed(model.random.integers(model.vocabulary_size, size=depth), 0, np.arange(depth))
        if settings.parallel > 1 or time.monotonic() - start > CHEAP_S:
            self._filled[layout] = model.save_sequence()
        if settings.parallel > 1:
            model.restore_sequences(self._filled[layout])


@functools.cache
def host_of(path: Path) -> Host:
    """Kept beside the worker's dry run, and not in a worker of its own, since an RPC server takes one client."""
    return Host(path)


def rough_rates(path: Path, settings: Settings, prompt_tokens: int) -> Rates:
    return warm_up(host_of(path).model(settings), prompt_tokens, bool(settings.gpu_layers))


def time_slices(path: Path, settings: Settings, slices: Sequence[Slice], depth: int, round: int) -> dict[Phase, Sample]:
    """No slice may begin deeper than `depth`."""
    host = host_of(path)
    model = host.model(settings)
    samples = {}
    for part in slices:
        if model.recurrent and part.phase == "prefill":  # its state cannot be cut back, and depth costs it little
            part = part._replace(depth=0)
        held = model.cached_tokens() or 0
        if held < part.depth or (model.recurrent and part.depth not in (0, held)):
            host.fill(model, depth)
        samples[part.phase] = time_slice(model, part, round)
    return samples
