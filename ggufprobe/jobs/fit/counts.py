"""Sizes a number of weights, for which there is no file to ask the engine about."""

import math
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.header.tensor_types import type_named
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.memory.arithmetic import USUAL_FORMATS, WeightCount, bits_of, bytes_of
from ggufprobe.memory.capacity import Capacity
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import RAM, Memory, Pool
from ggufprobe.records.record import Entry, Placement
from ggufprobe.records.settings import Settings

# Llama-3.1-8B's, as a guide to what a card must keep free. The growth is that from its cache to Llama-3.1-70B's.
TYPICAL_WEIGHTS = 8 * 10**9
TYPICAL_CACHE_VALUES_A_TOKEN = 2**15  # of keys, and as many of values
CACHE_GROWTH = math.log(80 / 32, 70 / 8)
UNKNOWN_CONTEXT = 8192  # for -c 0, since a number of weights has no trained one
TYPICAL_COMPUTE_BYTES = 300 * 10**6


def kept_free(count: WeightCount, asked: Settings) -> int:
    values = (asked.context or UNKNOWN_CONTEXT) * TYPICAL_CACHE_VALUES_A_TOKEN
    cache = sum(bytes_of(values, kind.bits) for kind in map(type_named, asked.cache_types) if kind)
    return round(cache * math.pow(max(1, count.active / TYPICAL_WEIGHTS), CACHE_GROWTH)) + TYPICAL_COMPUTE_BYTES


def count_notes(counts: dict[str, WeightCount], capacity: Capacity, settings: list[Settings]) -> Iterator[str]:
    if not capacity.devices:
        yield "These are the weights alone: the cache and the engine's buffers come on top. Give a file to size them."
        return
    kept = dict.fromkeys(
        f"{units.size(kept_free(count, asked))} for {name} at -c {asked.context or UNKNOWN_CONTEXT}"
        for name, count in counts.items()
        for asked in settings
    )
    yield (
        f"Sizes are of the weights. The card also keeps room for a typical cache and buffers: {', '.join(kept)}. "
        "Give a file to size them exactly."
    )


def size_count(name: str, count: WeightCount, formats: list[str], capacity: Capacity, asked: Settings) -> list[Sized]:
    rows = []
    for recipe, bits, exact in map(bits_of, formats or USUAL_FORMATS):
        size, active = bytes_of(count.weights, bits), bytes_of(count.active, bits)
        held = _held(size, capacity, kept_free(count, asked))
        margin = capacity.margin(held)
        pools = [Pool(pool, each, 0, 0, each, capacity.available(pool)) for pool, each in held.items()]
        entry = Entry(
            f"{name}:{recipe}",
            file=FileFacts(
                tensor_bytes=size,
                weights=count.weights,
                active_weights=count.active,
                bits_per_weight=bits,
                label=recipe,
            ),
            memory=Memory(
                size,
                available_bytes=capacity.ram,
                margin_bytes=margin,
                fits=margin >= 0,
                exact=exact,
                pools=pools if capacity.devices else [],
            ),
            placement=_placement(size, active, held[RAM]),
            notes=[] if exact else ["A mix of types, sized at typical bits. A real file can differ by several %."],
        )
        reads = {pool: each * active / size for pool, each in held.items() if each}
        rows.append(Sized(entry, asked, count, recipe=recipe, reads={0: reads}))
    return rows


def _held(size: int, capacity: Capacity, kept: int) -> dict[str, int]:
    """The weights by pool."""
    on_devices = {name: min(size, max(0, free - kept)) for name, free in capacity.devices.items()}
    return {RAM: size - sum(on_devices.values()), **on_devices}


def _placement(size: int, active: int, in_ram: int) -> Placement:
    if in_ram == size:
        return "RAM only"
    if not in_ram:
        return "all on the GPU"
    # All that is not an expert is among the active weights.
    return "experts in RAM" if size - in_ram >= active else "split"
