"""Cells and blocks that the views of measured runs share."""

from collections.abc import Collection, Iterator

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.machine import Machine
from ggufprobe.records.memory import RAM
from ggufprobe.records.names import shared_name, short_names
from ggufprobe.records.record import Comparison, Entry, Record
from ggufprobe.records.speed import Speed
from ggufprobe.render.document import Block, Items, Paragraph, Table

BOUNDS = {"memory": "memory", "mixed": "partly memory", "compute": "arithmetic", "disk": "disk", "network": "network"}


def names_of(record: Record) -> dict[str, str]:
    return short_names([entry.name for entry in record.models])


def with_margin(estimate: Estimate | None) -> str:
    """`11.1 ±0.2`. An interval that is far from even on both sides is written out."""
    if estimate is None or estimate.low is None or estimate.high is None:
        return units.figure(estimate.value if estimate else None)
    if estimate.high > 1.3 * estimate.value:
        return with_range(estimate)
    value = units.figure(estimate.value)
    decimals = len(value.partition(".")[2])
    return f"{value} ±{max(estimate.high - estimate.value, 10**-decimals):,.{decimals}f}"


def with_range(estimate: Estimate | None, digits: int = 3, unit: str = "") -> str:
    if estimate is None:
        return UNKNOWN
    value = units.figure(estimate.value, digits)
    if estimate.low is None or estimate.high is None or estimate.low == estimate.high:
        return value + unit
    decimals = len(value.partition(".")[2])
    return f"{value}{unit} ({estimate.low:,.{decimals}f}-{estimate.high:,.{decimals}f})"


def ratio(comparison: Comparison | None) -> str:
    return with_range(comparison.ratio if comparison else None, unit="x")


def gigabytes(bytes_per_s: float | None) -> str:
    return units.figure(None if bytes_per_s is None else bytes_per_s / 1e9)


def bound(row: Speed | None) -> str:
    return BOUNDS[row.bound] if row and row.bound else UNKNOWN


def table(columns: list[str], rows: list[list[str]], align: str = "l") -> Iterator[Block]:
    """Without the columns in which nothing is known, and not at all if only the names are left."""
    kept = [index for index in range(len(columns)) if any(row[index] not in (UNKNOWN, "", "(ref)") for row in rows)]
    if len(kept) > 1:
        sides = "".join(align.ljust(len(columns), "r")[index] for index in kept)
        yield Table([columns[index] for index in kept], [[row[index] for index in kept] for row in rows], sides)


def remarks(record: Record) -> Iterator[Block]:
    """Errors, then notes. One that holds for several entries is said once."""
    names = names_of(record)
    said: dict[str, list[str]] = {}
    for entry in record.models:
        if entry.error:
            yield Paragraph(f"{names[entry.name]}: {entry.error.rstrip('.')}.", "warning")
        for note in entry.notes:
            said.setdefault(note, []).append(names[entry.name])
    about_entries = [note if len(who) == len(names) else f"{', '.join(who)}: {note}" for note, who in said.items()]
    if record.status == "partial" and not any(entry.error for entry in record.models):
        yield Paragraph("This run did not finish. It holds what had been measured.", "warning")
    if record.notes or about_entries:
        yield Items([[note] for note in record.notes + about_entries])


def footer(record: Record) -> Paragraph:
    machine = record.machine or Machine()
    threads = sorted({entry.settings.threads for entry in record.models if entry.settings and entry.settings.threads})
    facts = [
        shared_name([entry.name for entry in record.models]),
        machine.processor,
        f"threads {', '.join(map(str, threads))}" if threads else None,
        f"reads {with_margin(machine.read_bytes_per_s.scaled(1e-9))} GB/s" if machine.read_bytes_per_s else None,
        machine.engine.version if machine.engine else None,
    ]
    parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in record.elapsed_s.items() if name != "total")
    took = f" Took {units.duration(record.elapsed_s['total'])} ({parts})." if "total" in record.elapsed_s else ""
    return Paragraph(f"{'; '.join(filter(None, facts))}. Intervals are 95%.{took}", "aside")


def memory_table(record: Record) -> Iterator[Block]:
    names, size = names_of(record), units.size
    rows = [
        [
            names[entry.name],
            *map(size, [memory.needed_bytes, memory.peak_rss_bytes, memory.predicted_peak_rss_bytes]),
            *map(size, [memory.peak_private_bytes, memory.peak_file_backed_bytes]),
            units.duration(entry.load_s),
        ]
        for entry in record.models
        if (memory := entry.memory)
    ]
    yield from table(["", "needs", "peak RSS", "predicted", "private", "file-backed", "load"], rows)
    yield from pools_table(record)
    yield from devices_table(record.machine, {pool.name for e in record.models if e.memory for pool in e.memory.pools})


def pools_table(record: Record) -> Iterator[Block]:
    """What sits in RAM and on each device, for the entries that use one."""
    names = names_of(record)
    rows = [
        [
            names[entry.name],
            pool.name,
            _offload(entry) if pool.name != RAM else "",
            *map(units.size, [pool.weights_bytes, pool.cache_bytes, pool.compute_bytes, pool.needed_bytes]),
            units.size(None if pool.name == RAM else pool.peak_bytes),
            units.size(pool.available_bytes),
        ]
        for entry in record.models
        if entry.memory and len(entry.memory.pools) > 1
        for pool in entry.memory.pools
    ]
    yield from table(["", "in", "placed by", "weights", "cache", "compute", "needs", "peak", "available"], rows, "lll")


def _offload(entry: Entry) -> str:
    return entry.settings.offload() if entry.settings else UNKNOWN


def devices_table(machine: Machine | None, only: Collection[str] | None = None) -> Iterator[Block]:
    devices = machine.engine.devices if machine and machine.engine else []
    rows = [
        [
            device.name,
            device.description + (", shares RAM" if device.shares_ram else ""),
            *map(units.size, [device.free_bytes, device.total_bytes, device.process_bytes or None]),
            with_margin(device.read_bytes_per_s.scaled(1e-9) if device.read_bytes_per_s else None),
            units.duration(device.round_trip_s),
            gigabytes(device.link_bytes_per_s),
        ]
        for device in devices
        if only is None or device.name in only
    ]
    columns = ["device", "", "free", "total", "a process takes", "reads GB/s", "round trip", "link GB/s"]
    yield from table(columns, rows, "ll")
