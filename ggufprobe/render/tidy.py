"""A record for other programs: as CSV with a row for each measurement, or as TSV with one for each test or file."""

import csv
import io
import math
from collections.abc import Iterable, Iterator

import msgspec

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.lineup import MissingTest, Standing, settings_text, varied_keys
from ggufprobe.records.record import Comparison, Entry, Record
from ggufprobe.records.rows import RAW, Row
from ggufprobe.render.text import printable

# A part of the record that has one of these passes it on to every row beneath it.
INHERITED = ["source", "model", "test", "threads"]
LINEUP_COLUMNS = ["parallel", "settings"]  # elsewhere, a model's name holds the settings that vary
OWN_COLUMNS = ["section", "item", "measure", "value", "low", "high", "text"]


def measurements(record: Record) -> str:
    columns = INHERITED + (LINEUP_COLUMNS if record.lineup else []) + OWN_COLUMNS
    varied = varied_keys(record.lineup.standings) if record.lineup else []
    return _table(columns, _walk(record, [], [], {}, varied), ",")


def rows(record: Record) -> str:
    found = record.rows()
    return _table(list(found[0]), found, "\t") if found else ""


def _table(columns: list[str], rows: Iterable[Row], delimiter: str) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _inert(cell) if isinstance(cell, str) else cell for column, cell in row.items()})
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def _walk(part: object, path: list[str], item: list[str], context: Row, varied: list[str]) -> Iterator[Row]:
    """`varied` names the settings in which a lineup's rows differ."""
    if isinstance(part, msgspec.Struct) and not isinstance(part, Estimate):
        context = context | {key: value for key in INHERITED if (value := getattr(part, key, None)) is not None}
        if isinstance(part, Entry | Comparison):
            context["model"] = part.name
        if isinstance(part, Standing | MissingTest):
            context |= {"parallel": part.parallel, "settings": settings_text(part, varied)}
        for field in part.__struct_fields__:
            if field not in RAW:
                yield from _walk(getattr(part, field), [*path, field], item, context, varied)
    elif isinstance(part, dict):
        for key, value in part.items():
            yield from _walk(value, path, [*item, str(key)], context, varied)
    elif isinstance(part, list | tuple):
        for index, value in enumerate(part):
            yield from _walk(value, path, [*item, _item_name(value, index)], context, varied)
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
