"""The reference in a worker, with some of its tensors rounded for one pass at a time."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ggufprobe.engine import layer_skipping
from ggufprobe.engine.batching import Passage
from ggufprobe.engine.model import Model
from ggufprobe.engine.row_coding import Floats
from ggufprobe.engine.sampled_odds import OddsSample, sample_odds, score_against
from ggufprobe.engine.watched_model import WatchedModel
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.quantize.calibration import FIRST_SCORED
from ggufprobe.quantize.rounding import stored_as
from ggufprobe.records.settings import Settings

CONTROL_TOKENS = 5
# Some faults show only after certain first tokens, and most at once. So each window is also begun at other places.
STARTS = 4
OPENING_SCORED = 8


class Change(NamedTuple):
    """A tensor of some file, to take the place of the reference's own in this type."""

    tensor: Tensor
    kind: TensorType
    importance: Floats | None


def first_layer(name: str, layers: int) -> int:
    """The first layer whose work a change to this tensor can reach."""
    layer = layer_of(name)
    if layer is not None:
        return layer
    return layers - 1 if role_of(name) == "output" else 0


class Prober(WatchedModel):
    def __init__(self, path: Path, settings: Settings) -> None:
        super().__init__(path, settings)
        self._layers: int = self._engine.llama_model_n_layer(self._model)
        self._windows: list[list[int]] = []
        self._samples: list[OddsSample] = []
        self._outputs: layer_skipping.Outputs = {}
        self._starts: list[int] | None = None

    def used_tensors(self) -> list[str]:
        return sorted(self.weights)

    def skippable(self, window: list[int]) -> list[int]:
        """The layers at which a pass can begin. On a GPU, stopping at each product costs more than it saves."""
        if self._starts is None:
            layers = [] if self.settings.gpu_layers else list(range(1, self._layers))
            self._starts = layer_skipping.can_skip_to(self, layers, Passage(window[:CONTROL_TOKENS], 0))
        return self._starts

    def read(self, windows: list[list[int]]) -> list[OddsSample]:
        """Runs the reference as it is. Later probes are scored on these windows."""
        self._windows, self._outputs = windows, {}
        with self.watching(layer_skipping.recording(self._outputs) if self.skippable(windows[0]) else lambda _: None):
            self._samples = sample_odds(self, _passages(windows, self.bos))
        return self._samples

    def probe(self, file: ModelFile, changes: list[Change]) -> list[float]:
        """Each window's mean KL."""
        first = min(first_layer(change.tensor.name, self._layers) for change in changes)
        start = max((layer for layer in self._starts or [] if layer <= first), default=0)
        with ExitStack() as stack:
            for tensor, kind, importance in changes:
                stored = stored_as(file, tensor, kind, importance, self.settings.threads or 1)
                stack.enter_context(self.replaced(tensor.name, kind, stored))
            stack.enter_context(self.watching(layer_skipping.skipping_to(start, self._outputs)))
            return window_means(self, self._windows, self._samples)


def window_means(model: Model, windows: list[list[int]], samples: list[OddsSample]) -> list[float]:
    """A window's first positions count as much as any others, and are the mean over its starts."""
    klds = [each.kld for each in score_against(model, _passages(windows, model.bos), samples)]
    means = []
    for at in range(0, len(klds), STARTS):
        opening = np.mean([kld[:OPENING_SCORED] for kld in klds[at : at + STARTS]], axis=0)
        means.append(float(np.concatenate([opening, klds[at][OPENING_SCORED:]]).mean()))
    return means


def _passages(windows: list[list[int]], bos: int | None) -> list[Passage]:
    """Each window, followed by its other openings."""
    start, length, passages = [] if bos is None else [bos], FIRST_SCORED + OPENING_SCORED + 1, []
    for window in windows:
        places = (number * len(window) // STARTS for number in range(1, STARTS))
        openings = ([*start, *window[at + len(start) : at + length]] for at in places)
        passages += [Passage(tokens, FIRST_SCORED) for tokens in [window, *openings]]
    return passages
