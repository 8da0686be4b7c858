"""Reads the same passages again after a layer has changed, without the work of the layers before it.

The matrix products of those layers are left out, and what the last of them gave the first time is put back. That is
sound only where nothing else passes from layer to layer, so `can_skip_to` tries it on the model itself.
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from ggufprobe.engine import ggml
from ggufprobe.engine.batching import Passage, read_passages
from ggufprobe.engine.watched_model import (
    WatchedModel,
    Watcher,
    is_product,
    name_of,
    read_values,
    weight_name,
    write_values,
)
from ggufprobe.header.roles import layer_of, role_of

COMPUTE_FLAG = 16
_LAYER_OUTPUT = re.compile(r"l_out-(\d+)")

Outputs = dict[int, list[NDArray[np.float32]]]  # by layer, one for each step of the engine


def recording(outputs: Outputs) -> Watcher:
    """Fills `outputs`."""

    def watch(node: int) -> Callable[[], None] | None:
        found = _LAYER_OUTPUT.fullmatch(name_of(node))
        return (lambda: outputs.setdefault(int(found[1]), []).append(read_values(node, np.float32))) if found else None

    return watch


def skipping_to(layer: int, outputs: Outputs) -> Watcher:
    steps = iter(outputs.get(layer - 1, []))

    def watch(node: int) -> Callable[[], None] | None:
        if name_of(node) == f"l_out-{layer - 1}":
            return partial(write_values, node, next(steps))
        tensor = ggml.Tensor.from_address(node)
        name = weight_name(tensor.src[0]) if is_product(node) else None
        # A router still runs, so that it names experts that exist.
        if name and (at := layer_of(name)) is not None and at < layer and role_of(name) != "router":
            tensor.flags &= ~COMPUTE_FLAG
            return partial(write_values, node, _zeros(ggml.nbytes(node) // 4))
        return None

    return watch


@lru_cache(maxsize=8)
def _zeros(count: int) -> NDArray[np.float32]:
    return np.zeros(count, np.float32)


def can_skip_to(model: WatchedModel, layers: list[int], passage: Passage) -> list[int]:
    """Those of the layers from which the model gives the very logits of a whole pass."""

    def logits(watcher: Watcher) -> NDArray[np.float32]:
        with model.watching(watcher):
            return np.concatenate([block.copy() for block in read_passages(model, [passage])])

    outputs: Outputs = {}
    whole = logits(recording(outputs))
    return [at for at in layers if at - 1 in outputs and np.array_equal(whole, logits(skipping_to(at, outputs)))]
