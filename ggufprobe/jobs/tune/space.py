"""The settings that are worth trying next, a few of one kind at a time."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from ggufprobe.engine import rpc
from ggufprobe.host import system
from ggufprobe.jobs.tune.defaults import default_threads
from ggufprobe.jobs.tune.trials import Trials, Tried
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.machine import Machine
from ggufprobe.records.settings import NO_DEVICES, Settings

Change = Mapping[str, Any]  # new values, by field of `Settings`
Given = Mapping[str, Sequence[Any]]  # the user's values, by field. One is fixed, and several are all tried.

OFFLOAD = ["gpu_layers", "cpu_moe", "devices", "tensor_split", "split_mode", "override_tensor"]
UBATCHES = range(32, 4097)
PLAIN_CACHES = ["f32", "f16", "bf16"]


class Kind(NamedTuple):
    title: str
    changes: Sequence[Change]


class Space:
    def __init__(self, trials: Trials, machine: Machine, given: Given) -> None:
        self._trials, self._machine, self._given = trials, machine, given
        self._devices = machine.engine.devices if machine.engine else []
        # In the order of their usual effect, which matters when time is short.
        self.kinds = [
            self._offload,
            self._splits,
            self._decode_threads,
            self._prompt_threads,
            self._flash_attention,
            self._repacking,
            self._smaller_ubatch,
            self._larger_ubatch,
            self._other_lists,
        ]

    def allows(self, change: Change) -> bool:
        return all(value in self._given.get(name, [value]) for name, value in change.items())

    def _listed(self, *names: str) -> list[Change]:
        return [{name: value} for name in names for value in self._given.get(name, [])]

    def _offload(self, leader: Tried) -> Kind:
        """More on a device is not always faster: an integrated GPU or a distant server may lose to the processor."""
        sizer, settings = self._trials.sizer(), leader.settings
        changes, names = self._listed(*OFFLOAD), sizer.devices(leader.asked)
        if names and not self._given.keys() & {"gpu_layers", "tensor_split"}:
            changes.append({"devices": NO_DEVICES, "gpu_layers": 0, "tensor_split": None})
            if self._local_gpus(names):
                changes.append({"gpu_layers": 0})  # prompts still go to the GPU
            if any(each.backend == rpc.BACKEND or each.shares_ram for each in self._devices):
                changes.append({"gpu_layers": (settings.gpu_layers or 0) // 2})
            changes += [{"devices": name} for name in names if len(names) > 1]
        if settings.cpu_moe and "cpu_moe" not in self._given:  # a mixture that does not fit whole
            changes.append({"cpu_moe": sizer.layers})
            whole_layers = replace(settings, cpu_moe=0, tensor_split=None)
            changes.append({"cpu_moe": 0, "gpu_layers": _most_layers(sizer, whole_layers)})
        return Kind("the offload", changes)

    def _local_gpus(self, names: Sequence[str]) -> int:
        return sum(each.name in names and each.backend != rpc.BACKEND for each in self._devices)

    def _splits(self, leader: Tried) -> Kind:
        """Layers run one after another, so the best split by layer fills the fastest device. Each is tried as that."""
        sizer, settings = self._trials.sizer(), leader.settings
        names, changes = sizer.devices(settings), list[Change]()
        if len(names) > 1 and settings.gpu_layers and settings.split_mode == "layer":
            held = {"gpu_layers": settings.gpu_layers, "cpu_moe": settings.cpu_moe}
            held = {name: value for name, value in held.items() if name not in self._given}
            changes += [{**held, "tensor_split": _filling(sizer, settings, names, name)} for name in names]
            if self._local_gpus(names) == len(names):
                changes += [{"split_mode": "row"}, {"split_mode": "tensor"}]
        return Kind("the split between devices", changes)

    def _thread_counts(self) -> list[int]:
        cores, quota = self._machine.usable_cores or 1, self._machine.cpu_quota_cores
        most = min(len(system.allowed_processors()), math.ceil(quota or 2**16))
        counts = {most, default_threads(), cores, cores - 1, cores * 3 // 4, cores // 2, cores // 4}
        return sorted((count for count in counts if 0 < count <= most), reverse=True)

    def _decode_threads(self, leader: Tried) -> Kind:
        counts = self._given.get("threads") or self._thread_counts()
        return Kind("threads for writing", [{"threads": count} for count in counts])

    def _prompt_threads(self, leader: Tried) -> Kind:
        counts = self._given.get("threads_batch") or self._thread_counts()
        return Kind("threads for prompts", [{"threads_batch": count} for count in counts])

    def _flash_attention(self, leader: Tried) -> Kind:
        """`auto` is on wherever the device has it. A quantized value cache cannot do without it."""
        modes = self._given.get("flash_attn") or ["auto", "off"]
        plain = leader.settings.cache_type_v in PLAIN_CACHES
        return Kind("flash attention", [{"flash_attn": mode} for mode in modes if plain or mode != "off"])

    def _repacking(self, leader: Tried) -> Kind:
        matters = not leader.settings.repack or (leader.memory and leader.memory.repacked_bytes)
        return Kind("repacking", [{"repack": not leader.settings.repack}] if matters else [])

    def _ubatches(self, leader: Tried) -> list[int]:
        assert leader.costs
        shown = self._trials.batch_of(leader.settings, leader.costs)
        near = [int(2 ** (shown.bit_length() - 1 + step)) for step in range(-2, 3)]
        return list(self._given.get("ubatch") or [size for size in near if size in UBATCHES])

    def _smaller_ubatch(self, leader: Tried) -> Kind:
        sizes = [size for size in self._ubatches(leader) if size < leader.settings.ubatch]
        return Kind("smaller micro-batches", [{"ubatch": size} for size in sizes])

    def _larger_ubatch(self, leader: Tried) -> Kind:
        """Apart from the smaller ones, since their slices must be longer. Not after a smaller one has won."""
        settings = leader.settings
        sizes = [size for size in self._ubatches(leader) if size > max(settings.ubatch, Settings().ubatch)]
        if settings.ubatch < Settings().ubatch and "ubatch" not in self._given:
            sizes = []
        changes = [{"ubatch": size} if size <= settings.batch else {"ubatch": size, "batch": size} for size in sizes]
        return Kind("larger micro-batches", changes)

    def _other_lists(self, leader: Tried) -> Kind:
        return Kind("the values given", self._listed("batch", "mmap"))


def _most_layers(sizer: Sizer, settings: Settings) -> int:
    counts = range(1, sizer.layers + 2)
    return bisect.bisect_left(counts, True, key=lambda count: sizer.margin(replace(settings, gpu_layers=count)) < 0)


def _filling(sizer: Sizer, settings: Settings, names: Sequence[str], first: str) -> str:
    """The split that gives `first` all the layers that it has room for, and the others the rest by their room."""
    assert settings.gpu_layers
    layers, rooms = settings.gpu_layers, sizer.capacity.devices
    others = [name for name in names if name != first]

    def split(count: int) -> str:
        total = max(1, sum(rooms[name] for name in others))
        counts = {name: (layers - count) * rooms[name] // total for name in others}
        counts[others[0]] += layers - count - sum(counts.values())
        return "/".join(str(counts.get(name, count)) for name in names)

    def overflows(count: int) -> bool:
        return sizer.needed(replace(settings, tensor_split=split(count))).get(first, 0) > rooms[first]

    return split(bisect.bisect_left(range(1, layers + 1), True, key=overflows))
