"""The rows of the user's examples, from a file of any kind or from Python, each with its place for messages."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ggufprobe.base.errors import InputError
from ggufprobe.examples.cells import is_blank, plain_value
from ggufprobe.examples.json_rows import flattened, json_rows, rows_in
from ggufprobe.examples.names import Names
from ggufprobe.examples.tables import Header, find_header, lines_of, looks_like_a_table, table_rows
from ggufprobe.examples.user_text import MAX_PROMPTS, read_text

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".md", ".markdown")
_UNREAD_SUFFIXES = (".yaml", ".yml", ".toml", ".xml", ".html", ".htm", ".rtf", ".py")


class DataFrame(Protocol):
    @property
    def columns(self) -> Any: ...


Examples = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str] | Mapping[str, Any] | DataFrame


class Row(NamedTuple):
    place: str  # such as "task.csv, row 3"
    cells: dict[str, Any]  # by column, without the empty ones


@contextmanager
def at(place: str) -> Iterator[None]:
    """Puts the place before the message of whatever is refused inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except RecursionError:
        raise InputError(f"{place}: a value is nested too deeply. Give plain text or JSON values.") from None


def source_name(source: Examples) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "The list of examples"


def read_rows(source: Examples, names: Names) -> list[Row]:
    name = source_name(source)
    rows: list[Row] = []
    for place, row in _file_rows(name, names) if isinstance(source, str | os.PathLike) else _python_rows(source, names):
        if len(rows) == MAX_PROMPTS:
            raise InputError(f"{name} has more than {MAX_PROMPTS:,} examples, which is the limit. Keep a sample.")
        with at(place):
            cells = {column: cell for column, cell in flattened(plain_value(row)).items() if not is_blank(cell)}
        if cells:
            rows.append(Row(place, cells))
    if not rows:
        raise InputError(f"{name} has no examples. Add at least one, with a prompt and its expected answer.")
    return rows


def _python_rows(source: Any, names: Names) -> Iterator[tuple[str, object]]:
    rows: Iterable[object]
    if isinstance(source, Mapping):
        value = plain_value(source)
        rows = rows_in(value, names) or [value]
    elif hasattr(source, "iter_rows"):  # Polars
        rows = source.iter_rows(named=True)
    elif hasattr(source, "itertuples"):  # pandas
        if len(set(source.columns)) < len(source.columns):
            raise InputError("The data frame has two columns of one name. Rename or remove one.")
        rows = (dict(zip(source.columns, cells, strict=True)) for cells in source.itertuples(index=False, name=None))
    elif hasattr(source, "to_pylist"):  # Arrow
        rows = source.to_pylist()
    elif isinstance(source, Iterable):
        rows = source
    else:
        raise InputError(f"The examples are {reprlib.repr(source)}. Give a path, a list or a data frame.")
    return ((f"Example {number}", row) for number, row in enumerate(rows, 1))


def _file_rows(path: str, names: Names) -> Iterable[tuple[str, object]]:
    text, suffix = _unfenced(read_text(path)), Path(path).suffix.lower()
    # By content, since a pipe has no suffix. A table's title may start with a bracket, too.
    if re.match(r'\s*(\{\s*["\'}]|\[\s*[\[\]{"])', text) or suffix in (".json", ".jsonl", ".ndjson"):
        return json_rows(text, path, names)
    if suffix in _UNREAD_SUFFIXES:
        raise InputError(f"{path} is {suffix[1:].upper()}, which is not read. Save its examples as CSV or JSON.")
    header = find_header(text, names)
    if header and (suffix in _TABLE_SUFFIXES or _heads_a_table(header, text)):
        return table_rows(text, path, header, names)
    first = text.lstrip()[:80].partition("\n")[0]
    if suffix in _TABLE_SUFFIXES or looks_like_a_table(text):
        raise InputError(
            f"{path} has no header row with a column named prompt, question or text: it starts {first!r}. "
            "Name its columns with --columns prompt=NAME,expected=NAME, or start it with the row prompt,expected "
            "(just prompt, for one prompt a line)."
        )
    if len(re.findall(r"(?im)^(?:a|answer):", text[:100_000])) > 1:
        raise InputError(f"{path} has answers on lines of their own. Save it as CSV, under the row: prompt,expected")
    lines = ((f"{path}, line {number}", line) for number, line in enumerate(lines_of(text), 1) if line.strip())
    if names.role(first) in ("prompt", "text", "instruction"):  # a heading, not a prompt
        next(lines)
    return lines


def _unfenced(text: str) -> str:
    """Without the code fence of a table or JSON copied from a chat. Lines keep their numbers."""
    fenced = re.fullmatch(r"(?s)\s*```\w*(\n.*\n)```\s*", text)
    return fenced[1] if fenced else text


def _heads_a_table(header: Header, text: str) -> bool:
    """In a list of prompts, one such as "Define these words: input, output" is no header."""
    if len(header.cells) == 1:  # only its quoting tells a table of one column from a list
        return header.row == 1 and '\n"' in text
    return all(len(cell.split()) <= 4 and not re.search(r"[?!]$|\w{4}\.$|: \D", cell) for cell in header.cells)
