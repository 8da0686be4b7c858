"""What this machine is, and how much of it this process may use."""

import math
import platform

import psutil

from ggufprobe.host import cgroups, system
from ggufprobe.host.gpus import gpu_vendors
from ggufprobe.records.machine import Machine


def usable_cores() -> int:
    """Physical cores, within the affinity mask and the container's quota."""
    quota = cgroups.cpu_quota()
    cores = system.physical_cores_allowed()
    return cores if quota is None else max(1, min(cores, math.floor(quota)))


def available_bytes() -> int:
    """Memory that can be taken now without swapping. Cache that can be reclaimed counts as free."""
    return min([system.available_bytes(), *(limit.free_bytes for limit in cgroups.memory_limits())])


def describe_machine() -> Machine:
    """The facts that need no engine and no measurement."""
    memory = psutil.virtual_memory().total
    limits = [limit.bytes for limit in cgroups.memory_limits() if limit.bytes < memory]
    return Machine(
        processor=system.processor_name(),
        system=f"{platform.system()} {platform.machine()}",
        physical_cores=psutil.cpu_count(logical=False),
        logical_cores=psutil.cpu_count(),
        usable_cores=usable_cores(),
        cpu_quota_cores=cgroups.cpu_quota(),
        cache_bytes=system.cache_sizes(),
        memory_bytes=memory,
        memory_limit_bytes=min(limits, default=None),
        available_bytes=available_bytes(),
        gpus=gpu_vendors(),
    )
