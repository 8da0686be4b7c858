"""Quality against size and against speed, with the files that no other beats on both."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Entry, Record
from ggufprobe.render.charts import canvas, divergence
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.charts.labelling import Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 40
WIDE_RANGE = 4  # of the largest x over the least


class Point(NamedTuple):
    entry: int
    name: str
    x: Estimate
    kld: Estimate
    is_other_model: bool = False


def by_size(record: Record) -> Iterator[Chart]:
    points = _points(record, lambda entry: Estimate(entry.file.bytes) if entry.file and entry.file.bytes else None)
    if len(points) > 1:
        scale, unit = canvas.byte_unit(max(point.x.value for point in points))
        points = [point._replace(x=point.x.scaled(1 / scale)) for point in points]
        chart = _chart(record, points, "size", f"file size, {unit}", more_is_better=False)
        yield chart._replace(place="by name" if divergence.has_one_size(record) else "lead")


def by_speed(record: Record) -> Iterator[Chart]:
    points = _points(record, lambda entry: row.tokens_per_s if (row := entry.first_speed("decode")) else None)
    if len(points) > 1:
        yield _chart(record, points, "speed", "decode, tokens/s", more_is_better=True)


def frontier(points: list[Point], more_is_better: bool) -> list[Point]:
    """The points that no other beats on both axes, from the best x to the worst."""
    best: list[Point] = []
    for point in sorted(points, key=lambda each: (-each.x.value if more_is_better else each.x.value, each.kld.value)):
        if not best or point.kld.value < best[-1].kld.value:
            best.append(point)
    return best


def _points(record: Record, x_of: Callable[[Entry], Estimate | None]) -> list[Point]:
    points = []
    for index, entry in enumerate(record.models[:MOST_POINTS]):
        quality = entry.quality or Quality()
        kld = quality.reply_kld if record.is_by_replies else quality.kld
        if (kld or index == 0) and (x := x_of(entry)):
            points.append(Point(index, entry.name, x, kld.mean if kld else Estimate(0), quality.different_model))
    return points


def _chart(record: Record, points: list[Point], against: str, x_title: str, more_is_better: bool) -> Chart:
    chosen = record.recommendation.name if record.recommendation else None
    labels = [_label(point, chosen) for point in sorted(points, key=lambda point: point.name != chosen)]
    best = frontier([point for point in points if not point.is_other_model], more_is_better)
    y_title = "KL on the reference's replies" if record.is_by_replies else "KL from the reference"
    caption = f"Lower {'right' if more_is_better else 'left'} is better. "
    caption += "The frontier joins the files that no other beats on both. Bars are 95% intervals."
    if len(record.models) > MOST_POINTS:
        caption += f" Only the first {MOST_POINTS} files are drawn."
    draw = partial(_draw, points, best, x_title, y_title, chosen, divergence.limit_of(record))
    height_in = 2.9 + 0.08 * max(0, len(points) - 5)
    return Chart(f"quality-{against}", f"Quality against {against}", caption, draw, height_in, labels=labels)


def _label(point: Point, chosen: str | None) -> Label:
    role = " (reference)" if point.entry == 0 else " (another model)" if point.is_other_model else ""
    text = canvas.label(point.name, 30).strip() + role
    return Label(point.x.value, point.kld.value, text, canvas.colour(point.entry), point.name == chosen)


def _draw(
    points: list[Point],
    best: list[Point],
    x_title: str,
    y_title: str,
    chosen: str | None,
    limit: float | None,
    axes: "Axes",
) -> None:
    xs, ys = [point.x.value for point in best], [point.kld.value for point in best]
    axes.plot(xs, ys, "--", color=canvas.FAINT, linewidth=1, alpha=0.6, label="frontier")
    for point in points:
        x, y = [point.x.value], [point.kld.value]
        bars = canvas.errors([point.kld]), canvas.errors([point.x])
        axes.errorbar(x, y, *bars, linestyle="", **canvas.marks(point.entry, hollow=point.is_other_model))
        if point.name == chosen:
            axes.plot(x, y, "o", markersize=13, fillstyle="none", color=canvas.INK, label="recommended")
    divergence.draw_axis(axes, [point.kld for point in points], limit, y_title)
    draw_x_axis([point.x.value for point in points], x_title, axes)


def draw_x_axis(xs: list[float], title: str, axes: "Axes") -> None:
    """Logarithmic over a wide range, where the small files would otherwise crowd at one end."""
    from matplotlib.ticker import LogLocator, NullLocator

    least, most = min(xs), max(xs)
    if 0 < WIDE_RANGE * least < most:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7) if most < 20 * least else (1, 3)))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.margins(x=0.14)
    axes.set_xlabel(title)
    canvas.plain_ticks(axes.xaxis)
