"""The bytes that decoding one token reads."""

import bisect
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.engine.dry_run import Placed
from ggufprobe.header.roles import role_of
from ggufprobe.memory.sizer import CONTEXT_STEP, EMBEDDING, Sizer
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings


class Traffic(NamedTuple):
    weights: dict[str, float]  # by pool, for one step of all the sequences
    cache_by_depth: dict[int, dict[str, int]]  # one sequence's, by pool, at a few depths
    sequences: int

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
    return Traffic(dict(weights), cache_by_depth, settings.parallel)
