"""What would fit: the longest context, and the smallest changes when a model does not."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ggufprobe.base.errors import EngineError
from ggufprobe.header.roles import role_of
from ggufprobe.memory.placement import place
from ggufprobe.memory.sizer import CONTEXT_STEP, Sizer
from ggufprobe.records.memory import Remedy
from ggufprobe.records.settings import Settings

LONGEST_SEARCH = 2**20  # even a dry run keeps about 100 bytes for each position


def max_context(sizer: Sizer, asked: Settings) -> int:
    """The longest that fits, up to the trained one. Each is placed anew, so the context asked for plays no part."""
    return _longest_placed(sizer, asked, _trained(sizer, asked))


def max_context_on_gpu(sizer: Sizer, asked: Settings) -> int | None:
    """The longest that leaves every layer on the devices. A mixture's experts may be in RAM."""
    if not sizer.devices(asked):
        return None
    whole = replace(asked, gpu_layers=sizer.layers + 1)
    if any(role_of(tensor.name) == "experts" for tensor in sizer.file.tensors):
        whole = replace(whole, cpu_moe=asked.cpu_moe or sizer.layers)
    return _longest_placed(sizer, whole, _trained(sizer, asked))


def _trained(sizer: Sizer, asked: Settings) -> int:
    return min((sizer.file.count("context_length") or LONGEST_SEARCH) * asked.parallel, LONGEST_SEARCH)


def _longest_placed(sizer: Sizer, asked: Settings, most: int) -> int:
    step = CONTEXT_STEP * asked.parallel

    def margin(steps: int) -> int:
        needed = sizer.needed(place(sizer, replace(asked, context=steps * step)))
        tightest = sizer.capacity.margin(needed)
        if asked.gpu_layers is None and tightest >= 0:  # placing keeps the devices full, so only RAM shows what is left
            return sizer.capacity.ram - sizer.capacity.in_ram(needed)
        return tightest

    return min(most, step * _last_that_fits(margin, -(-most // step)))


def _last_that_fits(margin: Callable[[int], int], most: int) -> int:
    """From 1 to `most`, or 0. The margin falls nearly in a line, so a secant lands within a step or two."""
    if (at_high := margin(most)) >= 0:
        return most
    if (at_low := margin(1)) < 0:
        return 0
    low, high, tries = 1, most, 0
    while high - low > 1:
        tries += 1
        secant = low + (high - low) * at_low // (at_low - at_high)
        guess = min(max(secant, low + 1), high - 1) if tries % 4 else (low + high) // 2  # where it is no line
        if (found := margin(guess)) >= 0:
            low, at_low = guess, found
        else:
            high, at_high = guess, found
    return low


def setting_remedies(sizer: Sizer, asked: Settings) -> Iterator[Remedy]:
    """Single changes of a flag, each of which makes the model fit."""
    changes = []
    if longest := _longest_placed(sizer, asked, asked.context or _trained(sizer, asked)):
        changes.append((f"a shorter context: -c {longest}", replace(asked, context=longest)))
    for kind in ("q8_0", "q4_0"):
        flags, smaller = f"-ctk {kind} -ctv {kind}", replace(asked, cache_type_k=kind, cache_type_v=kind)
        if asked.flash_attn == "off":
            flags, smaller = f"{flags} -fa on", replace(smaller, flash_attn="on")
        if needed_if_it_fits(sizer, smaller):
            changes.append((f"a {kind} cache: {flags}", smaller))
            break
    if asked.ubatch > 128:
        changes.append(("a smaller micro-batch, with slower prompts: -ub 128", replace(asked, ubatch=128)))
    if sizer.devices(asked):
        moved = place(sizer, replace(asked, gpu_layers=None, cpu_moe=0))
        undone = " -ncmoe 0" if asked.cpu_moe and not moved.cpu_moe else ""
        changes.append((f"another offload: {moved.offload()}{undone}", moved))
    for change, changed in changes:
        if needed := needed_if_it_fits(sizer, changed):
            yield Remedy(change, needed)


def needed_if_it_fits(sizer: Sizer, asked: Settings) -> int | None:
    try:
        needed = sizer.needed(place(sizer, asked))
    except EngineError:  # not every model takes every cache type
        return None
    return sum(needed.values()) if sizer.capacity.margin(needed) >= 0 else None
