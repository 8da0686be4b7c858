"""Quality against size and against speed, with the files that no other beats on both."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Point(NamedTuple):
    entry: int
    name: str
    x: Estimate
    kld: Estimate


def charts(record: Record) -> Iterator[Chart]:
    sizes, speeds = [], []
    for index, entry in enumerate(record.models[: canvas.MOST_SERIES]):
        measured = entry.quality and entry.quality.kld
        if measured or index == 0:
            kld = measured.mean if measured else Estimate(0)
            if entry.file and entry.file.bytes:
                sizes.append(Point(index, entry.name, Estimate(entry.file.bytes), kld))
            if rates := [row.tokens_per_s for row in entry.speed if row.phase == "decode" and row.tokens_per_s]:
                speeds.append(Point(index, entry.name, rates[0], kld))
    chosen = record.recommendation.name if record.recommendation else None
    limit = record.budget.max_kld if record.budget else None
    if len(sizes) > 1:
        scale, unit = canvas.byte_unit(max(point.x.value for point in sizes))
        sizes = [point._replace(x=point.x.scaled(1 / scale)) for point in sizes]
        yield Chart(
            "quality-size",
            "Quality against size",
            "Lower left is better. The frontier joins the files that no other beats on both. Bars are 95% intervals.",
            partial(_draw, sizes, frontier(sizes, more_is_better=False), f"file size, {unit}", chosen, limit),
        )
    if len(speeds) > 1:
        yield Chart(
            "quality-speed",
            "Quality against speed",
            "Lower right is better. The divergence is from the first file, on a logarithmic scale down to 0.",
            partial(_draw, speeds, frontier(speeds, more_is_better=True), "decode, tokens/s", chosen, limit),
        )


def frontier(points: list[Point], more_is_better: bool) -> list[Point]:
    """The points that no other beats on both axes, from the best x to the worst."""
    best: list[Point] = []
    for point in sorted(points, key=lambda each: (-each.x.value if more_is_better else each.x.value, each.kld.value)):
        if not best or point.kld.value < best[-1].kld.value:
            best.append(point)
    return best


def _draw(
    points: list[Point], best: list[Point], title: str, chosen: str | None, limit: float | None, axes: "Axes"
) -> None:
    xs, ys = [point.x.value for point in best], [point.kld.value for point in best]
    axes.plot(xs, ys, "--", color=canvas.FAINT, linewidth=1.2, label="frontier")
    if limit is not None:
        axes.axhline(limit, color=canvas.INK, linestyle=":", linewidth=1, label="KL limit")
    for point in points:
        x, y = [point.x.value], [point.kld.value]
        bars = canvas.errors([point.kld]), canvas.errors([point.x])
        name = canvas.label(point.name) + " (reference)" * (point.entry == 0)
        axes.errorbar(x, y, *bars, linestyle="", label=name, **canvas.marks(point.entry))
        if point.name == chosen:
            axes.plot(x, y, "o", markersize=14, fillstyle="none", color=canvas.INK, label="recommended")
    # Divergences span powers of ten, and the reference's is 0, which a plain logarithmic axis lacks.
    heights = [point.kld.value for point in points] + [point.kld.high or 0 for point in points] + [limit or 0]
    heights = [height for height in heights if 1e-6 < height < math.inf] or [0.001]
    linear = 10.0 ** math.floor(math.log10(min(heights)))
    axes.set_yscale("symlog", linthresh=linear, linscale=0.5)
    axes.set_ylim(-0.35 * linear, 10.0 ** math.ceil(math.log10(max(heights) * 1.3)))
    canvas.plain_ticks(axes.yaxis)
    axes.set_xlim(0, 1.1 * max(point.x.high or point.x.value for point in points))
    axes.set(xlabel=title, ylabel="KL from the reference, nats")
