"""`machine`: the facts, then read bandwidth by thread count."""

from ggufprobe.base import units
from ggufprobe.records.machine import Machine
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Table
from ggufprobe.render.views import cells


def view(record: Record, details: bool) -> list[Block]:
    machine, size = record.machine or Machine(), units.binary_size
    engine = machine.engine
    limits = [
        machine.cpu_quota_cores and f"{machine.cpu_quota_cores:g} cores",
        machine.memory_limit_bytes and size(machine.memory_limit_bytes),
    ]
    facts = {
        "system": machine.system,
        "cores": f"{machine.usable_cores} usable, {machine.physical_cores} physical, {machine.logical_cores} logical",
        "caches": ", ".join(f"{level} {size(count)}" for level, count in machine.cache_bytes.items()),
        "memory": f"{size(machine.available_bytes)} available of {size(machine.memory_bytes)}",
        "container limits": ", ".join(str(limit) for limit in limits if limit) or "none",
        "engine": engine and engine.version,
        "features": engine and " ".join(engine.features),
        "GPUs in use": engine and (", ".join(device.description for device in engine.devices) or "none"),
    }
    blocks: list[Block] = [
        Table(
            ["processor", machine.processor or units.UNKNOWN], [[k, v or units.UNKNOWN] for k, v in facts.items()], "ll"
        )
    ]
    speeds = [[str(each.threads), cells.with_margin(each.read_bytes_per_s.scaled(1e-9))] for each in machine.bandwidth]
    blocks += cells.table(["threads", "reads GB/s"], speeds, "r")
    return [*blocks, *cells.devices_table(machine), *cells.remarks(record)]
