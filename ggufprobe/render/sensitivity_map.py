"""A record's sensitivity as a grid of layers and roles, for the terminal and the chart alike."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufprobe.records.mixing import Sensitivity


class Grid(NamedTuple):
    roles: list[str]
    bands: list[tuple[int, int]]  # the first and last layer of each
    cells: dict[tuple[str, tuple[int, int]], Sensitivity]


def grid_of(rows: Sequence[Sensitivity]) -> Grid:
    """Roles that only some layers have, as in a hybrid model, share a band with those that overlap them."""
    layered = sorted((row for row in rows if row.layers), key=lambda row: row.layers)
    members: list[list[Sensitivity]] = []
    for row in layered:
        if not members or row.layers[0] > max(each.layers[-1] for each in members[-1]):
            members.append([])
        members[-1].append(row)
    cells = {(row.role, _span(band)): row for band in members for row in band}
    return Grid(sorted({row.role for row in layered}), list(map(_span, members)), cells)


def _span(band: list[Sensitivity]) -> tuple[int, int]:
    return band[0].layers[0], max(row.layers[-1] for row in band)
