"""KL divergence and recall as the context fills."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas, divergence
from ggufprobe.render.charts.canvas import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_TICKS = 6
SPREAD = 0.05  # of the axis, over which the files' marks at one depth are set apart


class Line(NamedTuple):
    position: int  # of its entry
    name: str
    points: dict[int, Estimate]  # by depth


def charts(record: Record) -> Iterator[Chart]:
    measured = [(index, entry.name, entry.quality.depths) for index, entry in enumerate(record.models) if entry.quality]
    klds, recalls = [], []
    for index, name, depths in [(index, name, found) for index, name, found in measured if found][: canvas.MOST_SERIES]:
        if points := {at.depth: at.kld.mean for at in depths if at.kld}:
            klds.append(Line(index, name, points))
        if shares := {at.depth: Estimate(100 * at.recalled / at.asked) for at in depths if at.asked}:
            recalls.append(Line(index, name if index else f"{name} (reference)", shares))
    if klds:
        caption = "Each figure is for the tokens just before that depth. Lower is better. Bars are 95% intervals."
        chart = Chart("depth-kld", "KL against depth", caption, partial(_draw_klds, klds, divergence.limit_of(record)))
        yield chart._replace(place="lead") if divergence.has_one_size(record) else chart
    if recalls:
        caption = "Marks at one depth are set a little apart, so that equal figures all show."
        yield Chart("depth-recall", "Recall against depth", caption, partial(_draw_recalls, recalls))


def _draw_klds(lines: list[Line], limit: float | None, axes: "Axes") -> None:
    _draw_lines(lines, 0, axes)
    divergence.draw_axis(axes, [kld for line in lines for kld in line.points.values()], limit, "KL from the reference")


def _draw_recalls(lines: list[Line], axes: "Axes") -> None:
    _draw_lines(lines, SPREAD, axes)
    axes.set(ylim=(-5, 105), ylabel="planted facts recalled, %")


def _draw_lines(lines: list[Line], spread: float, axes: "Axes") -> None:
    depths = sorted({depth for line in lines for depth in line.points})
    left, right = depths[0] / 1.4, depths[-1] * 1.4
    for index, line in enumerate(lines):
        shift = (right / left) ** (spread * ((index + 0.5) / len(lines) - 0.5))
        xs, ys = [depth * shift for depth in sorted(line.points)], [each for _, each in sorted(line.points.items())]
        name, style = canvas.label(line.name), canvas.marks(line.position)
        axes.errorbar(xs, [each.value for each in ys], canvas.errors(ys), label=name, **style)
    axes.set_xscale("log", base=2)
    ticks = depths[-1:]
    for depth in reversed(depths):
        if ticks[-1] / depth >= (right / left) ** (1 / (MOST_TICKS + 1)):
            ticks.append(depth)
    axes.set(xticks=ticks, xlim=(left, right), xlabel="tokens in the context")
    canvas.plain_ticks(axes.xaxis)
