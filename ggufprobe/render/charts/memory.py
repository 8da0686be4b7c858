"""What each file needs, and its resident memory over time beside the prediction."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

from ggufprobe.base import units
from ggufprobe.records.memory import Memory
from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PHASES = ["load", "prefill", "decode"]


class Timed(NamedTuple):
    position: int  # of its entry
    name: str
    memory: Memory


def charts(record: Record) -> Iterator[Chart]:
    entries = list(enumerate(record.models[: canvas.MOST_SERIES]))
    if needs := [(entry.name, entry.memory) for _, entry in entries if entry.memory and entry.memory.needed_bytes]:
        caption = "The memory that each file needs to run at this context."
        yield Chart("needs", "Memory needed", caption, partial(_draw_needs, needs), max(1.6, 0.8 + 0.3 * len(needs)))
    timed = [Timed(index, e.name, e.memory) for index, e in entries if e.memory and len(e.memory.timeline) > 1]
    top = max((_highest(each.memory) for each in timed), default=0)
    if len(timed) > 1:
        caption = "Each file's process, from the start of its loading. A mark is at its peak."
        yield Chart("rss", "Resident memory", caption, partial(_draw_all_rss, timed, top))
    for index, (_, name, memory) in enumerate(timed):
        predicted = memory.predicted_peak_rss_bytes
        peak = memory.peak_rss_bytes or max(point.rss_bytes for point in memory.timeline)
        caption = f"Peak {units.size(peak)}" + (f", predicted {units.size(predicted)}." if predicted else ".")
        chart = Chart(f"rss-{index}", f"{name}: resident memory", caption, partial(_draw_rss, memory, top), 2.2)
        yield chart._replace(place="by name") if len(timed) > 1 else chart


def _draw_all_rss(timed: list[Timed], top: int, axes: "Axes") -> None:
    scale, unit = canvas.byte_unit(top)
    for position, name, memory in timed:
        times, sizes = zip(*((point.time_s, point.rss_bytes / scale) for point in memory.timeline), strict=True)
        peak, style = [sizes.index(max(sizes))], canvas.marks(position)
        axes.plot(times, sizes, markevery=peak, linewidth=1.3, label=canvas.label(name), **style)
    axes.set_xlim(left=0)
    axes.set(ylim=(0, 1.1 * top / scale), xlabel="seconds since loading began", ylabel=f"RSS, {unit}")


def _highest(memory: Memory) -> int:
    return max(memory.predicted_peak_rss_bytes or 0, *(point.rss_bytes for point in memory.timeline))


def _draw_rss(memory: Memory, top: int, axes: "Axes") -> None:
    scale, unit = canvas.byte_unit(top)
    # A phase owns the stretch that ends in each of its samples, so that the areas meet.
    for phase, steps in groupby(pairwise(memory.timeline), key=lambda step: step[1].phase):
        starts, ends = zip(*steps, strict=True)
        points = [starts[0], *ends]
        shade = canvas.colour(PHASES.index(phase) + 3) if phase in PHASES else canvas.RULE
        xs, ys = [point.time_s for point in points], [point.rss_bytes / scale for point in points]
        axes.fill_between(xs, ys, color=shade, alpha=0.75, linewidth=0, label=canvas.label(phase, 12))
    times, sizes = zip(*((point.time_s, point.rss_bytes / scale) for point in memory.timeline), strict=True)
    axes.plot(times, sizes, color=canvas.INK, linewidth=0.8)
    if predicted := memory.predicted_peak_rss_bytes:
        axes.axhline(predicted / scale, color=canvas.INK, linestyle="--", linewidth=1.2, label="predicted peak")
    axes.set_xlim(0, max(times))
    axes.set_ylim(0, 1.1 * top / scale)
    axes.set(xlabel="seconds since loading began", ylabel=f"RSS, {unit}")


def _draw_needs(needs: list[tuple[str, Memory]], axes: "Axes") -> None:
    totals = [memory.needed_bytes or 0 for _, memory in needs]
    scale, unit = canvas.byte_unit(max(totals))
    for row, ((_, memory), total) in enumerate(zip(needs, totals, strict=True)):
        parts = {"weights": memory.weights_bytes, "cache": memory.cache_bytes, "compute": memory.compute_bytes}
        parts["other"] = max(0, total - sum(filter(None, parts.values())))
        left = 0.0
        for index, (part, size) in enumerate(parts.items()):
            if size:
                axes.barh(row, size / scale, 0.6, left, color=canvas.colour(index + 4), label=part)
                left += size / scale
        axes.annotate(units.size(total), (left, row), (4, 0), textcoords="offset points", va="center", fontsize=9)
    right = 1.3 * max(totals)
    available = min((memory.available_bytes for _, memory in needs if memory.available_bytes), default=right)
    # That is RAM alone, and says nothing of a bar that holds a device's share too.
    if available < right and all(len(memory.pools) <= 1 for _, memory in needs):
        axes.axvline(available / scale, color=canvas.INK, linestyle="--", linewidth=1.2, label="available")
    canvas.name_rows(axes, [name for name, _ in needs])
    axes.set(xlim=(0, right / scale), xlabel=f"memory, {unit}")
