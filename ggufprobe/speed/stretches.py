"""A placed model's layers, grouped by where they sit. Each group is timed by itself, and the times add up."""

import re
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.engine.dry_run import Placed
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings
from ggufprobe.speed.excerpt import Layers, part_of

ALL_LAYERS = 999
OUTPUT = "output.weight"


class Stretch(NamedTuple):
    layers: list[int]
    settings: Settings  # which place any number of layers as these are placed
    on_device: bool


class _Place(NamedTuple):
    home: str  # the pool of a layer's cache, and of its weights unless a rule moves them
    parts: dict[str, Placed]

    def agrees_with(self, other: "_Place") -> bool:
        shared = self.parts.keys() & other.parts.keys()
        return self.home == other.home and all(self.parts[part].pool == other.parts[part].pool for part in shared)


def stretches_of(layers: Layers, settings: Settings, placed: list[Placed]) -> list[Stretch]:
    """In the model's order. The last one goes with the output."""
    by_name = {each.name: each for each in placed}
    first_offloaded = layers.stated + 1 - (settings.gpu_layers or 0)
    groups: list[tuple[list[int], _Place]] = []
    for layer in range(layers.count):
        parts = {part_of(each.name): by_name[each.name] for each in layers.tensors[layer] if each.name in by_name}
        devices = Counter(each.pool for each in parts.values() if each.pool != RAM)
        place = _Place(devices.most_common(1)[0][0] if devices and layer >= first_offloaded else RAM, parts)
        if alike := [group for group in groups if group[1].agrees_with(place)]:
            alike[-1][0].append(layer)
            alike[-1][1].parts.update(parts)
        else:
            groups.append(([layer], place))
    groups.sort(key=lambda group: group[0][-1])
    if groups and OUTPUT in by_name:
        groups[-1][1].parts[OUTPUT] = by_name[OUTPUT]
    return [Stretch(members, _settings(settings, place), place.home != RAM) for members, place in groups]


def _settings(settings: Settings, place: _Place) -> Settings:
    away = {part: each for part, each in sorted(place.parts.items()) if each.pool != place.home}
    rules = ";".join(
        rf"^(blk\.\d+\.)?{re.escape(part)}$={'CPU' if each.pool == RAM else each.buffer_type}"
        for part, each in away.items()
    )
    settings = replace(settings, cpu_moe=0, override_tensor=rules or None, lora=(), context=None)
    if place.home == RAM:
        return replace(settings, gpu_layers=0, tensor_split=None)  # any GPU stays, since it still runs the prompts
    if settings.split_mode in ("row", "tensor"):
        return replace(settings, gpu_layers=ALL_LAYERS)
    devices = dict.fromkeys([place.home, *(each.pool for each in away.values() if each.pool != RAM)])
    return replace(settings, gpu_layers=ALL_LAYERS, devices="/".join(devices), tensor_split="1")
