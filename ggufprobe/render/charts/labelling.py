"""Writes each point's name beside it, where it hides no other name and no point."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.path import Path
    from matplotlib.transforms import Bbox

# In typographic points. A name beyond the first distance, or in a crowd, gets a line to its point.
DISTANCES = [10, 20, 34, 50, 70, 95]
MARK_RADIUS = 5
CROWDED = 24
ANGLES = [0, 35, 180, -145, -35, 145, 90, -90, 15, -165, 60, -120, -15, 165, -60, 120]  # the best first


class Label(NamedTuple):
    x: float
    y: float
    text: str
    colour: str
    is_bold: bool = False


class Place(NamedTuple):
    distance: float
    dx: float
    dy: float
    box: "Bbox"


def place(axes: "Axes", labels: Sequence[Label]) -> None:
    """Earlier labels get the better places. The figure's layout must be final."""
    from matplotlib.transforms import Affine2D, Bbox

    scale = axes.figure.dpi / 72
    frame = Bbox(axes.bbox.get_points() / scale)
    spots = [axes.transData.transform((label.x, label.y)) / scale for label in labels]
    taken = [Bbox.from_bounds(x, y, 0, 0).padded(MARK_RADIUS) for x, y in spots]
    drawn = [(line.get_path(), line.get_transform()) for line in axes.lines if line.get_linestyle() != "None"]
    drawn += [(path, bars.get_transform()) for bars in axes.collections for path in bars.get_paths()]
    lines = [path.transformed(transform + Affine2D().scale(1 / scale)) for path, transform in drawn]
    for label, (x, y) in zip(labels, spots, strict=True):
        text = axes.annotate(label.text, (label.x, label.y), (0, 0), textcoords="offset points", va="center")
        text.set(fontsize=9, fontweight="bold" if label.is_bold else "normal")
        width, height = (length / scale for length in text.get_window_extent().size)
        distance, dx, dy, box = _best(list(_places(x, y, width, height)), frame, taken, lines)
        # Anchored at the end nearest the point, since a browser's font has other widths.
        text.set(position=(dx, dy), horizontalalignment="left" if dx > 1 else "right" if dx < -1 else "center")
        taken.append(box)
        if distance > DISTANCES[0] or sum(math.dist((x, y), spot) < CROWDED for spot in spots) > 1:
            line = {"arrowstyle": "-", "color": label.colour, "linewidth": 0.7, "shrinkA": 1, "shrinkB": 0}
            end = (dx, dy if abs(dx) > 1 else dy - math.copysign(height / 2, dy))
            axes.annotate("", (label.x, label.y), end, textcoords="offset points", arrowprops=line)


def _places(x: float, y: float, width: float, height: float) -> Iterator[Place]:
    from matplotlib.transforms import Bbox

    for distance in DISTANCES:
        for angle in map(math.radians, ANGLES):
            dx, dy = distance * math.cos(angle), distance * math.sin(angle)
            left = dx if dx > 1 else dx - width if dx < -1 else -width / 2
            dy += math.sin(angle) * height / 2
            yield Place(distance, dx, dy, Bbox.from_bounds(x + left, y + dy - height / 2, width, height))


def _best(places: list[Place], frame: "Bbox", taken: Sequence["Bbox"], lines: Sequence["Path"]) -> Place:
    """Of the nearest that hide nothing, the one that crosses the fewest lines. Else the one that hides least."""

    def hidden(place: Place) -> int:
        box = place.box
        return round(_shared(box, box) - _shared(box, frame) + sum(_shared(box, other) for other in taken))

    for _, ring in groupby(places, key=lambda place: place.distance):
        if free := [place for place in ring if not hidden(place)]:
            return min(free, key=lambda place: sum(line.intersects_bbox(place.box, filled=False) for line in lines))
    return min(places, key=hidden)


def _shared(one: "Bbox", other: "Bbox") -> float:
    (left, bottom), (right, top) = one.get_points().tolist()
    (x0, y0), (x1, y1) = other.get_points().tolist()
    return float(max(0, min(right, x1) - max(left, x0)) * max(0, min(top, y1) - max(bottom, y0)))
