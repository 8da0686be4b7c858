"""Decode speed under the bandwidth ceiling, and speed by threads and by depth."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.speed import Speed
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DASHES = ["-", "--", ":", "-."]
Swept = Literal["threads", "depth"]


class Row(NamedTuple):
    position: int  # of its entry
    entry: Entry
    speed: Speed
    rate: Estimate


class Line(NamedTuple):
    position: int
    name: str
    points: dict[int, Estimate]


def charts(record: Record) -> Iterator[Chart]:
    rows = [
        Row(index, entry, speed, speed.tokens_per_s)
        for index, entry in enumerate(record.models[: canvas.MOST_SERIES])
        for speed in entry.speed
        if speed.tokens_per_s and speed.tokens_per_s.value > 0
    ]
    if decodes := _fastest_decodes(rows):
        yield Chart(
            "ceiling",
            "Decode speed and the bandwidth ceiling",
            "Each token reads its weights from memory, so a file close under the curve is limited by memory. "
            + ("Hollow marks are predictions." if any(row.speed.predicted for row in decodes) else ""),
            partial(_draw_ceiling, decodes, _ceilings(decodes, record)),
        )
    sweeps: list[tuple[Swept, str]] = [("threads", "threads"), ("depth", "tokens already in the context")]
    for swept, title in sweeps:
        for phase in "decode", "prefill":
            if lines := _lines([row for row in rows if row.speed.phase == phase], swept):
                draw = partial(_draw_lines, lines, title, f"{phase}, tokens/s")
                yield Chart(f"{phase}-{swept}", f"{phase.title()} speed by {swept}", "Bars are 95% intervals.", draw)
    if record.machine and len(record.machine.bandwidth) > 1:
        points = {each.threads: each.read_bytes_per_s.scaled(1e-9) for each in record.machine.bandwidth}
        yield Chart(
            "bandwidth",
            "Memory bandwidth by threads",
            "Where the line levels off, more threads cannot speed up a decode that memory limits.",
            partial(_draw_lines, [Line(0, "", points)], "threads", "read bandwidth, GB/s"),
        )


def _fastest_decodes(rows: list[Row]) -> list[Row]:
    """Each entry's decode rows at its best thread count, since each count has a ceiling of its own."""
    decodes = [row for row in rows if row.speed.phase == "decode" and (row.speed.bytes_per_token or 0) > 0]
    best = {row.position: row.speed.threads for row in sorted(decodes, key=lambda row: row.rate.value)}
    return [row for row in decodes if row.speed.threads == best[row.position]]


def _ceilings(rows: list[Row], record: Record) -> dict[str, float]:
    host = record.machine.read_bytes_per_s if record.machine else None
    found = defaultdict(list)
    for speed in (row.speed for row in rows):
        if speed.device_share:
            where, ceiling = f"{speed.device_share:.0%} on GPU", speed.ceiling_bytes_per_s
        elif speed.ceiling_bytes_per_s:
            where = units.counted(speed.threads, "thread") if speed.threads else "RAM"
            ceiling = speed.ceiling_bytes_per_s
        else:
            where, ceiling = "RAM", host.value if host else None
        if ceiling:
            found[where].append(ceiling)
    return {where: statistics.median(ceilings) for where, ceilings in found.items()}


def _draw_ceiling(rows: list[Row], ceilings: dict[str, float], axes: "Axes") -> None:
    sizes = [row.speed.bytes_per_token or 0 for row in rows]
    scale, unit = canvas.byte_unit(max(sizes))
    left, right = 0.7 * min(sizes), 1.15 * max(sizes)
    curve = [left * (right / left) ** (step / 60) for step in range(61)]
    for index, (where, ceiling) in enumerate(ceilings.items()):
        xs, ys = [size / scale for size in curve], [ceiling / size for size in curve]
        name = f"{units.size(ceiling)}/s, {where}"
        axes.plot(xs, ys, DASHES[index % len(DASHES)], color=canvas.INK, linewidth=1.2, label=name)
        axes.fill_between(xs, ys, color=canvas.FAINT, alpha=0.08, linewidth=0)
    for row, size in zip(rows, sizes, strict=True):
        style = canvas.marks(row.position, hollow=row.speed.predicted)
        name = canvas.label(row.entry.name)
        axes.errorbar([size / scale], [row.rate.value], canvas.errors([row.rate]), linestyle="", label=name, **style)
    axes.set_xlim(left / scale, right / scale)
    axes.set_ylim(bottom=0)
    axes.set(xlabel=f"read for each token, {unit}", ylabel="decode, tokens/s")


def _lines(rows: list[Row], swept: Swept) -> list[Line]:
    """One line for each set of rows that differ in `swept` alone."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        entry, speed = row.entry, row.speed
        settings = entry.settings and msgspec.structs.replace(entry.settings, threads=None, context=None)
        file = entry.file.fingerprint if entry.file and entry.file.fingerprint else entry.name
        fixed = speed.depth if swept == "threads" else speed.threads
        if getattr(speed, swept) is not None:
            groups[file, repr(settings), speed.tokens, fixed].append(row)
    sweeps = [group for group in groups.values() if len({getattr(row.speed, swept) for row in group}) > 1]
    variants = [_variant(group[0].speed, swept) for group in sweeps]
    return [
        Line(
            group[0].position,
            group[0].entry.name + (f", {variant}" if len(set(variants)) > 1 else ""),
            {getattr(row.speed, swept): row.rate for row in group},
        )
        for group, variant in zip(sweeps, variants, strict=True)
    ][: canvas.MOST_SERIES]


def _variant(speed: Speed, swept: Swept) -> str:
    if swept == "threads":
        return speed.test
    test = msgspec.structs.replace(speed, depth=0).test
    return f"{test}, -t {speed.threads}" if speed.threads else test


def _draw_lines(lines: list[Line], x_title: str, y_title: str, axes: "Axes") -> None:
    for index, line in enumerate(lines):
        xs = sorted(line.points)
        rates = [line.points[x] for x in xs]
        earlier = sum(other.position == line.position for other in lines[:index])
        style = canvas.marks(line.position, hollow=earlier % 2 == 1)
        style["linestyle"] = DASHES[earlier % len(DASHES)]
        axes.errorbar(xs, [rate.value for rate in rates], canvas.errors(rates), label=canvas.label(line.name), **style)
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    canvas.plain_ticks(axes.xaxis)
    axes.set(xlabel=x_title, ylabel=y_title)
