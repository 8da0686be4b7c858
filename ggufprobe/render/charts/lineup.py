"""Each workload's speed on every machine."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ggufprobe.base import units
from ggufprobe.records.lineup import Standing
from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.views.report import by_test, varied_settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 40


def charts(record: Record) -> Iterator[Chart]:
    if not record.lineup:
        return
    colours = {source.source: canvas.colour(index) for index, source in enumerate(record.lineup.sources)}
    groups = [(title, rows) for title, rows in by_test(record.lineup).items() if len(rows) > 1]
    for index, (title, rows) in enumerate(groups[: canvas.MOST_CHARTS]):
        caption = f"The first {MOST_BARS} of {len(rows)} rows." if len(rows) > MOST_BARS else ""
        shown = rows[:MOST_BARS]
        yield Chart(f"lineup-{index}", title, caption, partial(_draw, shown, colours), 0.7 + 0.3 * len(shown))


def _draw(rows: list[Standing], colours: dict[str, str], axes: "Axes") -> None:
    rates = [row.tokens_per_s for row in rows]
    shades = [colours.get(row.source, canvas.FAINT) for row in rows]
    values, bars = [rate.value for rate in rates], canvas.errors(rates)
    drawn = axes.barh(range(len(rows)), values, 0.62, xerr=bars, color=shades, ecolor=canvas.INK)
    texts = [units.figure(row.tokens_per_s.value) + (f" ({row.ratio.value:.2f}x)" if row.ratio else "") for row in rows]
    axes.bar_label(drawn, texts, padding=4, fontsize=9)
    canvas.name_rows(axes, [_name(row, rows, varied) for row, varied in zip(rows, varied_settings(rows), strict=True)])
    right = 1.45 * max(rate.high or rate.value for rate in rates)
    axes.set(xlim=(0, right), xlabel=f"{rows[0].phase}, tokens/s, with 95% interval")


def _name(row: Standing, rows: list[Standing], settings: str) -> str:
    """The source, and whatever tells its rows apart."""
    own = [other for other in rows if other.source == row.source]
    threads = f"-t {row.threads}" if len({other.threads for other in own}) > 1 else ""
    return " ".join(filter(None, [row.source, threads, settings if any(varied_settings(own)) else ""]))
