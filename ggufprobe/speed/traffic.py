"""The bytes that decoding one token reads."""

import bisect
from collections import Counter
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.engine.dry_run import Placed
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.memory.sizer import CONTEXT_STEP, EMBEDDING, Sizer
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings


class Exchange(NamedTuple):
    """What one decoded step passes to and from a device."""

    round_trips: int
    bytes: int


class Traffic(NamedTuple):
    weights: dict[str, float]  # by pool, for one step of all the sequences
    cache_by_depth: dict[int, dict[str, int]]  # one sequence's, by pool, at a few depths
    sequences: int
    exchanges: Mapping[str, Exchange] = MappingProxyType({})
    at_once: bool = False  # the devices read their shares of each matrix at the same time
    certain: bool = True  # of where the weights sit

    def per_token(self, depth: float) -> dict[str, float]:
        """By pool. Sequences decoded together share one read of the weights."""
        depths = sorted(self.cache_by_depth)
        above = min(max(bisect.bisect(depths, depth), 1), len(depths) - 1)
        near, far = depths[above - 1], depths[above]
        along = (depth - near) / (far - near)
        read = {pool: count / self.sequences for pool, count in self.weights.items()}
        for pool, count in self.cache_by_depth[near].items():
            read[pool] = read.get(pool, 0) + max(0, count + along * (self.cache_by_depth[far][pool] - count))
        return {pool: count for pool, count in read.items() if count}


def weights_read(sizer: Sizer, settings: Settings, tokens: int) -> list[tuple[Placed, float]]:
    """Each weight tensor that a step of so many tokens reads, with the share of it that is read."""
    file = sizer.file
    placed = sizer.allocate(settings).tensors
    used, experts = file.count("expert_used_count"), file.count("expert_count")
    active = min(1, used / experts) if used and experts else 1
    touched = 1 - (1 - active) ** tokens  # an expert is read if any token of the step picks it
    # An embedding table is only looked up by row, unless it is also the output matrix.
    read = [
        (each, touched if role == "experts" else 1) for each in placed if (role := role_of(each.name)) != "embedding"
    ]
    copies = [each for each in placed if each.name == EMBEDDING]
    if copies and not any(each.name == "output.weight" for each in placed):
        read.append((max(copies, key=lambda copy: copy.repacked or copy.pool != RAM), 1))
    return read


def traffic_of(sizer: Sizer, settings: Settings, depths: Iterable[int]) -> Traffic:
    weights: Counter[str] = Counter()
    for tensor, share in weights_read(sizer, settings, settings.parallel):
        weights[tensor.pool] += round(tensor.bytes * share)
    # The cache that a context of a given length holds is what a token at that depth reads. Asking the engine
    # gets sliding windows and recurrent states right.
    lower = {max(CONTEXT_STEP, depth // CONTEXT_STEP * CONTEXT_STEP) for depth in (0, *depths)}
    cache_by_depth = {}
    for length in sorted(lower | {length + CONTEXT_STEP for length in lower}):
        pools = sizer.allocate(replace(settings, context=length, parallel=1, ubatch=1)).pools
        cache_by_depth[length] = {pool: buffers.cache for pool, buffers in pools.items()}
    at_once = settings.split_mode in ("row", "tensor")
    certain = sizer.allocate(settings).exact or set(weights) == {RAM}
    return Traffic(dict(weights), cache_by_depth, settings.parallel, _exchanges(sizer, settings), at_once, certain)


def _exchanges(sizer: Sizer, settings: Settings) -> dict[str, Exchange]:
    """A token visits a device once, and again for each layer that the device shares with another pool."""
    pools_of_layer: list[set[str]] = [set() for _ in range(sizer.layers + 1)]
    for tensor, _ in weights_read(sizer, settings, 1):
        layer = layer_of(tensor.name)
        if layer is not None or role_of(tensor.name) in ("output", "embedding"):
            pools_of_layer[sizer.layers if layer is None else min(layer, sizer.layers)].add(tensor.pool)
    table = next((tensor.shape for tensor in sizer.file.tensors if tensor.name == EMBEDDING), (0, 0))
    width, vocabulary = table[0], table[-1]
    found = {}
    for pool in set().union(*pools_of_layer) - {RAM}:
        visits = 1 + sum(pool in pools and len(pools) > 1 for pools in pools_of_layer[:-1])
        floats = 2 * visits * width + (vocabulary if pool in pools_of_layer[-1] else 0)
        found[pool] = Exchange(visits, 4 * floats * settings.parallel)
    return found
