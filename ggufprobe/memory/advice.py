"""What would fit: the largest context, the offload, and the smallest changes when a model does not."""

import bisect
from collections.abc import Iterator

from msgspec.structs import replace

from ggufprobe.base.errors import EngineError
from ggufprobe.header.roles import role_of
from ggufprobe.memory.sizer import CONTEXT_STEP, Sizer
from ggufprobe.records.memory import Remedy
from ggufprobe.records.settings import Settings

LONGEST_SEARCH = 2**20  # even a dry run keeps about 100 bytes for each position


def max_context(sizer: Sizer, settings: Settings) -> int:
    """The largest that fits, up to the trained context or the one asked for. 0 when none does."""
    step = CONTEXT_STEP * settings.parallel
    trained = (sizer.file.count("context_length") or 0) * settings.parallel
    longest = max(min(trained, LONGEST_SEARCH), settings.context or 0)

    def margin(steps: int) -> int:
        return sizer.margin(replace(settings, context=steps * step))

    low, high = 1, -(-longest // step)
    if margin(high) >= 0:
        return longest
    if margin(low) < 0:
        return 0
    while high - low > 1:  # memory is nearly linear in the context, so a secant lands within a step or two
        guess = low + (high - low) * margin(low) // (margin(low) - margin(high))
        guess = min(max(guess, low + 1), high - 1)
        low, high = (guess, high) if margin(guess) >= 0 else (low, guess)
    return low * step


def best_offload(sizer: Sizer, settings: Settings) -> Settings:
    """For a mixture of experts, all layers with the fewest experts left in RAM: that beats fewer whole layers."""
    whole = replace(settings, gpu_layers=sizer.layers + 1)
    if any(role_of(tensor.name) == "experts" for tensor in sizer.file.tensors):
        counts = range(sizer.layers + 1)
        fewest = bisect.bisect_left(counts, True, key=lambda count: sizer.fits_devices(replace(whole, cpu_moe=count)))
        if fewest in counts:
            return replace(whole, cpu_moe=fewest)
    return replace(settings, gpu_layers=sizer.most_gpu_layers(settings))


def setting_remedies(sizer: Sizer, settings: Settings, longest: int) -> Iterator[Remedy]:
    """Single changes of a flag, each of which makes the model fit."""
    changes = []
    if longest:
        changes.append((f"a shorter context: -c {longest}", replace(settings, context=longest)))
    for kind in ("q8_0", "q4_0"):
        flash = "on" if settings.flash_attn == "off" else settings.flash_attn
        flags = f"-ctk {kind} -ctv {kind}" + " -fa on" * (flash != settings.flash_attn)
        smaller = replace(settings, cache_type_k=kind, cache_type_v=kind, flash_attn=flash)
        if _fits(sizer, smaller):
            changes.append((f"a {kind} cache: {flags}", smaller))
            break
    if settings.ubatch > 128:
        changes.append(("a smaller micro-batch, with slower prompts: -ub 128", replace(settings, ubatch=128)))
    if sizer.capacity.devices:
        moved = best_offload(sizer, settings)
        changes.append((f"another offload: {moved.flag('gpu_layers')} {moved.flag('cpu_moe')}", moved))
    for change, changed in changes:
        if _fits(sizer, changed):
            yield Remedy(change, sum(sizer.needed(changed).values()))


def _fits(sizer: Sizer, settings: Settings) -> bool:
    try:
        return sizer.margin(settings) >= 0
    except EngineError:  # not every model takes every cache type
        return False
