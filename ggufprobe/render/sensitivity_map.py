"""A record's sensitivity as a grid of layers and roles."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ggufprobe.records.mixing import Sensitivity


class Grid(NamedTuple):
    roles: list[str]
    bands: list[tuple[int, int]]  # the first and last layer of each
    cells: dict[tuple[str, tuple[int, int]], Sensitivity]


def grid_of(rows: Sequence[Sensitivity]) -> Grid:
    """A group fills several cells where another role's groups are finer."""
    layered = [row for row in rows if row.layers]
    edges = sorted({edge for row in layered for edge in (row.layers[0], row.layers[-1] + 1)})
    cells = {
        (row.role, (start, end - 1)): row
        for start, end in pairwise(edges)
        for row in layered
        if any(start <= layer < end for layer in row.layers)
    }
    return Grid(sorted({row.role for row in layered}), sorted({band for _, band in cells}), cells)
