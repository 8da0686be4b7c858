"""The tensor type of each role in each layer."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.palette import SERIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_IN_VIEW = 2
MOST_ROLES = 48
MOST_LAYERS = 512
HATCHES = ["", "///", "...", "xxx"]  # for the types past the last colour
LayerMap = dict[str, list[str | None]]


def charts(record: Record) -> Iterator[Chart]:
    maps: dict[str, tuple[str, LayerMap]] = {}
    for entry in record.models:
        if entry.file and any(map(any, entry.file.layer_map.values())) and len(maps) < canvas.MOST_CHARTS:
            roles = {role: kinds[:MOST_LAYERS] for role, kinds in list(entry.file.layer_map.items())[:MOST_ROLES]}
            maps.setdefault(entry.file.fingerprint or entry.name, (entry.name, roles))
    types = _types([roles for _, roles in maps.values()])
    for index, (name, roles) in enumerate(maps.values()):
        draw = partial(_draw, roles, types)
        chart = Chart(f"layers-{index}", f"{name}: tensor types", "", draw, 0.8 + 0.19 * len(roles))
        yield chart._replace(place="folded") if len(maps) > MOST_IN_VIEW else chart


def _types(maps: list[LayerMap]) -> list[str]:
    """The order of the colours, for the whole page. Each file's main type leads, and so tends to get its file's."""
    counts = [Counter(kind for kinds in roles.values() for kind in kinds if kind) for roles in maps]
    main = [kind for count in counts for kind, _ in count.most_common(1)]
    return list(dict.fromkeys(main + sorted(kind for count in counts for kind in count)))


def _draw(roles: LayerMap, types: list[str], axes: "Axes") -> None:
    spans: dict[str, list[tuple[int, int, int]]] = {kind: [] for kind in types}
    for row, kinds in enumerate(roles.values()):
        start = 0
        for kind, same in groupby(kinds):
            length = len(list(same))
            if kind:
                spans[kind].append((row, length, start))
            start += length
    for index, (kind, found) in enumerate(spans.items()):
        if found:
            rows, lengths, starts = zip(*found, strict=True)
            lefts = [start - 0.5 for start in starts]
            hatch = HATCHES[index // len(SERIES) % len(HATCHES)]
            shade, name = canvas.colour(index), canvas.label(kind, 16)
            axes.barh(rows, lengths, 0.86, lefts, color=shade, hatch=hatch, linewidth=0, label=name)
    layers = max(map(len, roles.values()))
    if layers <= 64:  # beyond that, the lines between layers would hide them
        axes.vlines([layer + 0.5 for layer in range(layers)], -0.5, len(roles), color=canvas.PAPER, linewidth=0.6)
    canvas.name_rows(axes, list(roles))
    axes.grid(False)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.set(xlim=(-0.5, layers - 0.5), xlabel="layer")
