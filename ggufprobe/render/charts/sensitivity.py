"""What rounding costs, by layer and role."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDEST_RANGE = 1000  # of the colours: figures further below the largest are all alike
Cell = tuple[str, tuple[int, int], float]


def charts(record: Record) -> Iterator[Chart]:
    rows = sorted(record.sensitivity, key=lambda row: (bool(row.layers), row.role))
    everywhere = (0, max((layer for row in rows for layer in row.layers), default=0))
    placed = [(row, (row.layers[0], row.layers[-1]) if row.layers else everywhere) for row in rows]
    costs = [(row.role, band, row.kld) for row, band in placed]
    prices = [(row.role, band, 1e9 * row.kld_per_byte) for row, band in placed if row.kld_per_byte is not None]
    caption = "The embedding and the output belong to no layer, and span them all."
    for name, title, cells in [("sensitivity", "KL for each GB saved", prices), ("sensitivity-kld", "KL", costs)]:
        if any(value > 0 for *_, value in cells):
            height_in = 1.5 + 0.22 * len({role for role, *_ in cells})
            chart = Chart(name, f"{title}, by layer and role", caption, partial(_draw, cells, title), height_in)
            yield chart._replace(place="lead") if cells is prices and not record.mix else chart


def _draw(cells: list[Cell], title: str, axes: "Axes") -> None:
    import numpy as np
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LogNorm

    roles, most = list(dict.fromkeys(role for role, *_ in cells)), max(value for *_, value in cells)
    values = [max(value, most / WIDEST_RANGE) for *_, value in cells]
    scale = ScalarMappable(LogNorm(min(*values, most / 10), most), "YlOrRd")
    for (role, (first, last), _), shade in zip(cells, scale.to_rgba(np.array(values)), strict=True):
        axes.barh(roles.index(role), last - first + 0.9, 0.88, first - 0.45, color=shade, linewidth=0)
    bar = axes.figure.colorbar(scale, ax=axes, location="bottom", label=title, aspect=30)
    assert bar.solids
    bar.solids.set_rasterized(False)  # the page holds no images
    bar.solids.set_edgecolor("face")  # or a browser shows seams between its strips
    bar.minorticks_off()
    canvas.plain_ticks(bar.ax.xaxis)
    canvas.name_rows(axes, roles)
    axes.grid(False)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlim=(-0.5, max(last for _, (_, last), _ in cells) + 0.5), xlabel="layer")
