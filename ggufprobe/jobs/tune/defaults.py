"""What llama-server does where it is given no flag."""

import psutil

from ggufprobe.host import system
from ggufprobe.memory.capacity import Capacity
from ggufprobe.records.machine import Machine

FIT_MARGIN_BYTES = 2**30  # its --fit-target


def default_threads() -> int:
    """It counts the machine's physical cores, whatever a container's quota or an affinity mask allows."""
    if len(system.allowed_processors()) == psutil.cpu_count():
        return system.physical_cores_allowed()
    return psutil.cpu_count(logical=False) or system.physical_cores_allowed()


def default_capacity(machine: Machine, capacity: Capacity) -> Capacity:
    """The room into which it fits a model: what each device has free, less its margin."""
    devices = machine.engine.devices if machine.engine else []
    free = {each.name: capacity.ram if each.free_bytes is None else each.free_bytes for each in devices}
    return capacity._replace(devices={name: max(0, count - FIT_MARGIN_BYTES) for name, count in free.items()})
