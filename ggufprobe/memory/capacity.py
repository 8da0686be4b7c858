"""The memory that there is, in RAM and on each device."""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from ggufprobe.records.machine import Machine
from ggufprobe.records.memory import RAM

# Left free for the desktop. Where the process's own share was not measured, as much as llama.cpp's fitting leaves.
RESERVE_BYTES = 2**29
UNMEASURED_RESERVE_BYTES = 2**30
IMAGINED_GPU = "GPU"


class Capacity(NamedTuple):
    ram: int
    devices: dict[str, int]
    sharing_ram: frozenset[str] = frozenset()  # unified memory: these devices have a limit, and no pool of their own
    process_bytes: Mapping[str, int] = MappingProxyType({})  # what a process holds on each device, with no model
    kernel_ram_bytes: int = 0  # and in RAM, once it has run on them

    def available(self, pool: str) -> int | None:
        return self.ram if pool == RAM else self.devices.get(pool)

    def in_ram(self, needed: dict[str, int]) -> int:
        return sum(count for pool, count in needed.items() if pool == RAM or pool in self.sharing_ram)

    def device_margin(self, needed: dict[str, int]) -> int | None:
        return min((room - needed[name] for name, room in self.devices.items() if name in needed), default=None)

    def margin(self, needed: dict[str, int]) -> int:
        """Of the tightest pool."""
        in_ram, on_devices = self.ram - self.in_ram(needed), self.device_margin(needed)
        return in_ram if on_devices is None else min(in_ram, on_devices)


def capacity_of(
    machine: Machine, memory: int | None = None, vram: int | None = None, used: Collection[str] = ()
) -> Capacity:
    """This machine's, unless `memory` or `vram` describe another. The devices in `used`, or all, share `vram`."""
    devices = machine.engine.devices if machine.engine else []
    ram = memory or machine.available_bytes or 0
    # A device that reports no memory of its own draws on RAM.
    free = {device.name: ram if device.free_bytes is None else device.free_bytes for device in devices}
    if vram:
        names = [name for name in free if name in used] or list(free) or [IMAGINED_GPU]
        free = dict.fromkeys(names, vram // len(names))
    process_bytes = {device.name: device.process_bytes for device in devices}
    reserves = {name: RESERVE_BYTES if process_bytes.get(name) else UNMEASURED_RESERVE_BYTES for name in free}
    return Capacity(
        ram=ram,
        devices={name: count - min(reserves[name], count // 8) for name, count in free.items()},
        process_bytes=process_bytes,
        kernel_ram_bytes=sum(device.kernel_ram_bytes for device in devices),
        sharing_ram=frozenset(device.name for device in devices if device.shares_ram),
    )
