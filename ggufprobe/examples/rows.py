"""The rows of an examples file, whether it is a table or JSON, each with its place for messages."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ggufprobe.base.errors import InputError
from ggufprobe.examples.user_text import MAX_BYTES, read_text

Row = tuple[str, object]  # the place, such as "task.csv, row 3", and what stands there

_NAMES = {
    "prompt": ("prompt", "prompts", "question", "questions", "input"),
    "expected": ("expected", "answer", "answers", "output", "expected answer", "expected output"),
    "instruction": ("instruction",),
    "system": ("system", "system prompt"),
    "messages": ("messages",),
    "tools": ("tools",),
    "group": ("group",),
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names}
_ASKING = {"prompt", "instruction", "messages"}
_HEADER_ROWS = 50
_VALUE_START = re.compile(r"[^\s,\ufeff]")
_GROUPED_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


def plain_name(name: object) -> str:
    """A column's name without its letter case, padding and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", str(name).casefold()))


def field_named(name: object) -> str | None:
    """The part of an example that a column or key holds, if it is one."""
    return _FIELDS.get(plain_name(name))


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    text = read_text(path)
    # By content, since a pipe has no suffix. A table's title may start with a bracket, too.
    is_json = re.match(r'\s*(\{\s*["\'}]|\[\s*[\[\]{"])', text) or Path(path).suffix.lower() in (".json", ".jsonl")
    return _json_rows(text, str(path)) if is_json else _table_rows(text, str(path))


def _json_rows(text: str, name: str) -> Iterator[Row]:
    """One list, one object around a list, or objects one after another."""
    position, line, counted_to = 0, 1, 0
    while start := _VALUE_START.search(text, position):
        line += text.count("\n", counted_to, start.start())
        counted_to = start.start()
        value, position = _json_value(text, start.start(), name, line)
        if isinstance(value, dict) and not _ASKING & set(map(field_named, value)):
            lists = [inner for inner in value.values() if isinstance(inner, list)]
            value = lists[0] if len(lists) == 1 and not any(map(field_named, value)) else value
        if not isinstance(value, list):
            yield f"{name}, line {line}", value
        elif value and isinstance(value[0], dict) and "role" in value[0]:
            yield f"{name}, line {line}", {"messages": value}
        else:
            yield from ((f"{name}, example {number}", row) for number, row in enumerate(value, 1))


def _json_value(text: str, start: int, name: str, line: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, is not valid JSON: {error.msg} (column {error.colno}). Correct it there."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: the JSON from line {line} cannot be used: {error}. Correct it.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value:
            raise ValueError(f"an object has the key {key!r} twice")
    return members


def _table_rows(text: str, name: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)  # a prompt may be a whole document
    delimiter, header_number, header = _find_header(text, name)
    columns = [cell or f"column {number}" for number, cell in enumerate(header, 1)]
    width = max(number for number, cell in enumerate(header, 1) if cell)
    number = header_number
    # The title is passed over leniently, and the rows are read strictly: an open quote would swallow those after it.
    stream = io.StringIO(text)
    list(islice(_cells(stream, delimiter, strict=False), header_number))
    try:
        for cells in _cells(stream, delimiter, strict=True):
            number += 1
            place = f"{name}, row {number}"
            if not any(cells) or cells == header:
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{place}, has more cells than the header. "
                    f"Put double quotes around text that holds {delimiter!r}, or name the extra column."
                )
            row = dict(zip(columns, cells, strict=False))
            if delimiter == ";":
                _refuse_ambiguous_number(row, place)
            yield place, row
    except csv.Error as error:
        raise InputError(
            f'{name}, row {number + 1}, has a stray or unclosed quote. Quote the cell, and write a " in it as "".'
        ) from error


def _cells(stream: io.StringIO, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
    for cells in csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict):
        yield [cell.strip() for cell in cells]


def _find_header(text: str, name: str) -> tuple[str, int, list[str]]:
    """The delimiter and the row that give the most known columns. Prompts hold too many commas to count those."""
    best: tuple[str, int, list[str]] | None = None
    most = 0
    for delimiter in ",;\t|":
        rows = _cells(io.StringIO(text[:100_000]), delimiter, strict=False)
        for number, cells in enumerate(islice(rows, _HEADER_ROWS), 1):
            # "prompt;" is one column named prompt at a semicolon, not at a comma.
            fields = {field_named(cell) for cell in cells if not re.search(r"[,;\t|]", cell)} - {None}
            if fields & _ASKING and len(fields) > most:
                best, most = (delimiter, number, cells), len(fields)
    if best is None:
        raise InputError(
            f"{name} has no header row with a column named prompt, question or input. "
            "Start it with the row: prompt,expected"
        )
    known = [plain_name(cell) for cell in best[2] if field_named(cell)]
    if repeated := [column for column in known if known.count(column) > 1]:
        raise InputError(f"{name}, row {best[1]}, has two columns named {repeated[0]!r}. Rename or remove one.")
    return best


def _refuse_ambiguous_number(row: dict[str, str], place: str) -> None:
    """Spreadsheets write semicolons where the comma is the decimal mark, so 1,035 may be either number."""
    for column, cell in row.items():
        if field_named(column) == "expected" and _GROUPED_OR_DECIMAL.fullmatch(cell):
            whole, decimal = re.sub("[.,]", "", cell), cell.replace(",", ".")
            raise InputError(f"{place}: {cell} could mean {whole} or a decimal. Write {whole} or {decimal}0.")
