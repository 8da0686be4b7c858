"""Sizes a number of weights, for which there is no file to ask the engine about."""

from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.memory.arithmetic import USUAL_FORMATS, WeightCount, bits_of, bytes_of
from ggufprobe.memory.capacity import Capacity
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import RAM, Memory, Pool
from ggufprobe.records.record import Entry, Placement
from ggufprobe.records.settings import Settings

# Llama-3.1-8B's, as a guide to what a card must keep free.
TYPICAL_CACHE_BYTES_A_TOKEN = 2**17
TYPICAL_COMPUTE_BYTES = 300 * 10**6


def kept_free(asked: Settings) -> int:
    return (asked.context or 8192) * TYPICAL_CACHE_BYTES_A_TOKEN + TYPICAL_COMPUTE_BYTES


def count_notes(capacity: Capacity, asked: Settings) -> Iterator[str]:
    yield "These are the weights alone: the cache and the engine's buffers come on top. Give a file to size them."
    if capacity.devices:
        yield f"{units.size(kept_free(asked))} of the card is kept free for those, as Llama-3.1-8B needs at this -c."


def size_count(name: str, count: WeightCount, formats: list[str], capacity: Capacity, asked: Settings) -> list[Sized]:
    rows = []
    for recipe, bits, exact in map(bits_of, formats or USUAL_FORMATS):
        size, active = bytes_of(count.weights, bits), bytes_of(count.active, bits)
        held = _held(size, capacity, asked)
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


def _held(size: int, capacity: Capacity, asked: Settings) -> dict[str, int]:
    """The weights by pool."""
    on_devices = {name: min(size, max(0, free - kept_free(asked))) for name, free in capacity.devices.items()}
    return {RAM: size - sum(on_devices.values()), **on_devices}


def _placement(size: int, active: int, in_ram: int) -> Placement:
    if in_ram == size:
        return "RAM only"
    if not in_ram:
        return "all on the GPU"
    # All that is not an expert is among the active weights.
    return "experts in RAM" if size - in_ram >= active else "split"
