"""`sensitivity`: the worst groups in words, then the map."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ggufprobe.base import units
from ggufprobe.records.mixing import Probing, Sensitivity, group_name
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Heading, Paragraph, Table
from ggufprobe.render.sensitivity_map import grid_of
from ggufprobe.render.views import cells

WORST_SHOWN = 10
ADDS_UP = 0.15  # the parts' sum may miss the whole by this share, and still be called close


def view(record: Record, details: bool) -> list[Block]:
    rows, probing = record.sensitivity, record.probing
    if not rows or not probing:
        return [*cells.remarks(record), cells.footer(record)]
    return [
        Paragraph(_headline(rows, probing), "lead"),
        *_whole(rows, probing),
        _worst(rows, len(rows) if details else WORST_SHOWN),
        *cells.remarks(record),
        Heading("By role"),
        _by_role(rows),
        *layer_map(rows),
        Paragraph(method(rows, probing), "aside"),
        cells.footer(record),
    ]


def method(rows: Sequence[Sensitivity], probing: Probing) -> str:
    types = " or ".join(sorted({kind for row in rows for kind in row.types}))
    how = f"taken from {probing.explained}" if probing.explained else f"rounded to {types} with {probing.imatrix}"
    reused = " These are an earlier run's measurements; --fresh repeats them." if probing.reused else ""
    scored = f", and scored on {probing.tokens:,} tokens of {probing.calibration}" if probing.tokens else ""
    return f"Each of {len(rows)} groups in turn was {how}{scored}.{reused}"


def _headline(rows: Sequence[Sensitivity], probing: Probing) -> str:
    total, worst = sum(row.kld for row in rows), rows[0]
    if not total:
        return "No group's rounding caused any KL that could be measured."
    whose = f"the KL of {probing.explained}" if probing.explained else "the KL of all groups"
    words = (
        f"Rounding the {_name(worst)} costs most: {units.figure(worst.kld, 2)}, or {worst.kld / total:.0%} of {whose}."
    )
    priced = sorted((row for row in rows if row.kld_per_byte), key=lambda row: row.kld_per_byte or 0)
    if len(priced) < 2:
        return words
    return f"{words} For the bytes saved, the {_name(priced[-1])} is dearest, and the {_name(priced[0])} cheapest."


def _whole(rows: Sequence[Sensitivity], probing: Probing) -> Iterator[Block]:
    if probing.whole_kld and (share := probing.parts_share):
        if abs(share.value - 1) <= ADDS_UP:
            verdict = "so they explain it well"
        else:
            verdict = "so the errors " + ("partly cancel" if share.value > 1 else "also feed on each other")
        yield Paragraph(
            f"The whole file has a KL of {cells.with_range(probing.whole_kld, 2)} on the same tokens. The groups add "
            f"up to {units.figure(sum(row.kld for row in rows), 2)}, or {cells.with_range(share, 2)} times that, "
            f"{verdict}."
        )


def _name(row: Sensitivity) -> str:
    return group_name(row.role, row.layers)


def _per_gigabyte(kld: float, saved: int) -> str:
    return units.figure(1e9 * kld / saved if saved > 0 else None, 2)


def _figures(kld: float, saved: int, total: float) -> list[str]:
    share = units.percent(kld / total if total else None, 1)
    return [units.figure(kld, 2), share, units.size(saved), _per_gigabyte(kld, saved)]


_COLUMNS = ["KL", "share", "saves", "KL a GB"]


def _worst(rows: Sequence[Sensitivity], count: int) -> Table:
    total = sum(row.kld for row in rows)
    shown = [[_name(row), "+".join(row.types), *_figures(row.kld, row.bytes, total)] for row in rows[:count]]
    return Table(["worst first", "type", *_COLUMNS], shown, "ll")


def _by_role(rows: Sequence[Sensitivity]) -> Table:
    klds: dict[str, float] = {}
    saved: Counter[str] = Counter()
    for row in rows:
        klds[row.role] = klds.get(row.role, 0) + row.kld
        saved[row.role] += row.bytes
    roles = sorted(klds, key=klds.__getitem__, reverse=True)
    return Table(["", *_COLUMNS], [[role, *_figures(klds[role], saved[role], sum(klds.values()))] for role in roles])


def layer_map(rows: Sequence[Sensitivity]) -> Iterator[Block]:
    grid = grid_of(rows)
    if grid.bands:
        shown = {place: _per_gigabyte(row.kld, row.bytes) for place, row in grid.cells.items()}
        lines = [
            [f"{a}-{b}" if b > a else str(a), *(shown.get((role, (a, b)), "") for role in grid.roles)]
            for a, b in grid.bands
        ]
        yield Heading("KL for each GB saved, by layer and role", "sensitivity")
        yield Table(["layer", *grid.roles], lines, "r", folded_as="The figures")
