"""A record as tidy CSV: one row for each measurement, found by walking the record."""

import csv
import io
import math
from collections.abc import Iterator

import msgspec

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.record import Comparison, Entry, Record
from ggufprobe.render.text import printable

COLUMNS = ["source", "model", "test", "threads", "section", "item", "measure", "value", "low", "high", "text"]
# A part of the record that has one of these passes it on to every row beneath it.
INHERITED = ["source", "model", "test", "threads"]
RAW = {"samples", "timeline", "window_means"}
Row = dict[str, object]


def draw(record: Record) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for row in _rows(record, [], [], {}):
        writer.writerow({column: _inert(cell) if isinstance(cell, str) else cell for column, cell in row.items()})
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def _rows(part: object, path: list[str], item: list[str], context: Row) -> Iterator[Row]:
    if isinstance(part, msgspec.Struct) and not isinstance(part, Estimate):
        context = context | {key: value for key in INHERITED if (value := getattr(part, key, None)) is not None}
        if isinstance(part, Entry | Comparison):
            context["model"] = part.name
        for field in part.__struct_fields__:
            if field not in RAW:
                yield from _rows(getattr(part, field), [*path, field], item, context)
    elif isinstance(part, dict):
        for key, value in part.items():
            yield from _rows(value, path, [*item, str(key)], context)
    elif isinstance(part, list | tuple):
        for index, value in enumerate(part):
            yield from _rows(value, path, [*item, _item_name(value, index)], context)
    elif part is not None:
        yield context | {"section": ".".join(path[:-1]), "item": "/".join(item), "measure": path[-1]} | _cells(part)


def _item_name(part: object, index: int) -> str:
    # Entries may share a name, and the model column already gives it.
    name = None if isinstance(part, Entry | Comparison) else getattr(part, "name", None)
    return name if isinstance(name, str) else str(index)


def _cells(value: object) -> Row:
    """Numbers and text go in separate columns, so that `value` is read as numbers."""
    if isinstance(value, Estimate):
        return {"value": value.value, "low": value.low, "high": value.high}
    if isinstance(value, int):
        return {"value": int(value)}
    if isinstance(value, float):
        return {"value": value if math.isfinite(value) else None}
    return {"text": str(value)}
