"""Where a model sits. Every command places it here, so that what one advises is what another times."""

import bisect
from collections.abc import Sequence

from msgspec.structs import replace

from ggufprobe.engine.flags import without_home
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.memory.sizer import CONTEXT_STEP, Sizer
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import NO_DEVICES, Settings

STEP_DOWN_SHARE = 0.9  # of what a device was asked to hold when the load failed
ALL_OPEN = Settings()

Room = dict[str, int]  # bytes by device


def place(sizer: Sizer, asked: Settings) -> Settings:
    """Fills in what was left open: `-c 0` is the trained context, and the devices get as much as fits.

    What was given stays as it is, whether or not it fits. The file's own adapters are applied.
    """
    context = asked.context or sizer.file.count("context_length") or CONTEXT_STEP
    adapters = dict.fromkeys([*map(without_home, sizer.file.adapters), *asked.lora])
    settings = replace(asked, context=context, lora=tuple(adapters))
    room = {name: sizer.capacity.devices[name] for name in sizer.devices(settings)}
    if not room:
        return replace(settings, gpu_layers=0)
    most = sizer.layers + 1  # the output is one more
    if asked.gpu_layers is not None:
        return _with_split(sizer, replace(settings, gpu_layers=min(asked.gpu_layers, most)), room)
    usable = {name: count for name, count in room.items() if count > sizer.capacity.process_bytes.get(name, 0)}
    if not usable:  # even a dry run would fail there
        return _off_devices(settings)
    if usable != room and not asked.devices and not asked.tensor_split:
        settings, room = replace(settings, devices="/".join(usable)), usable
    whole = replace(settings, gpu_layers=most)
    return _first_that_fits(sizer, [whole, *_smaller(sizer, whole, move_experts=not asked.cpu_moe)], room)


def step_down(sizer: Sizer, settings: Settings, asked: Settings = ALL_OPEN) -> Settings | None:
    """What to try after an automatic placement of `asked` ran out of memory on a device. None if it uses none."""
    if not (names := sizer.devices(settings)):
        return None
    needed = sizer.needed(settings)
    room = {name: int(STEP_DOWN_SHARE * needed.get(name, 0)) for name in names}
    smaller = _smaller(sizer, replace(settings, tensor_split=asked.tensor_split), move_experts=not asked.cpu_moe)
    return _first_that_fits(sizer, smaller, room)


def _smaller(sizer: Sizer, settings: Settings, *, move_experts: bool) -> list[Settings]:
    """Placements with less and less on the devices, down to none.

    Experts leave first: a token reads only a few of them, so they cost less in RAM than whole layers do.
    """
    assert settings.gpu_layers is not None
    steps = [settings]
    if move_experts and any(role_of(tensor.name) == "experts" for tensor in sizer.file.tensors):
        steps += [replace(settings, cpu_moe=count) for count in range(settings.cpu_moe + 1, sizer.layers + 1)]
    steps += [replace(steps[-1], gpu_layers=count) for count in reversed(range(settings.gpu_layers))]
    return [*steps[1:], _off_devices(settings)]


def _off_devices(settings: Settings) -> Settings:
    """With `-ngl 0` alone a GPU still holds a buffer for prompts, and the process's own share."""
    return replace(settings, gpu_layers=0, devices=NO_DEVICES, tensor_split=None)


def _first_that_fits(sizer: Sizer, placements: Sequence[Settings], room: Room) -> Settings:
    """The last must use no device."""

    def fits(settings: Settings) -> bool:
        needed = sizer.needed(_with_split(sizer, settings, room))
        return all(needed.get(name, 0) <= count for name, count in room.items())

    first = 0 if fits(placements[0]) else bisect.bisect_left(placements, True, hi=len(placements) - 1, key=fits)
    return _with_split(sizer, placements[first], room)


def _with_split(sizer: Sizer, settings: Settings, room: Room) -> Settings:
    """Shares the layers out. The engine's own split goes by the memory free at each load, whatever a layer weighs."""
    if len(room) < 2 or settings.tensor_split or not settings.gpu_layers:
        return settings
    total = max(1, sum(room.values()))
    by_room = replace(settings, tensor_split="/".join(str(max(1, round(100 * each / total))) for each in room.values()))
    if settings.split_mode != "layer":
        return by_room
    allocation, needed = sizer.allocate(by_room), sizer.needed(by_room)
    pools = {name: pool for name, pool in allocation.pools.items() if name != RAM}
    cache_a_layer = sum(pool.cache for pool in pools.values()) / max(1, settings.gpu_layers - 1)
    layer_bytes = [cache_a_layer] * sizer.layers + [0]
    for tensor in allocation.tensors:
        if tensor.pool != RAM:
            layer = layer_of(tensor.name)
            layer_bytes[sizer.layers if layer is None else min(layer, sizer.layers)] += tensor.bytes
    besides = max((needed[name] - pool.weights - pool.cache for name, pool in pools.items()), default=0)
    counts = even_counts(layer_bytes[-settings.gpu_layers :], [max(1, each - besides) for each in room.values()])
    return replace(settings, tensor_split="/".join(map(str, counts)))


def even_counts(sizes: Sequence[float], rooms: Sequence[int]) -> list[int]:
    """How many of the consecutive `sizes` each room takes, so that the fullest is as empty as can be."""

    def filled_to(share: float) -> list[int]:
        counts: list[int] = []
        for room in rooms:
            left, end = share * room, sum(counts)
            while end < len(sizes) and (left := left - sizes[end]) >= 0:
                end += 1
            counts.append(end - sum(counts))
        return counts

    low, high = 0.0, 2 * sum(sizes) / max(rooms)
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if sum(filled_to(middle)) == len(sizes) else (middle, high)
    return filled_to(high)
