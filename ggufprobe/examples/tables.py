"""The rows of a table: CSV with any usual delimiter, or Markdown."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.examples.names import ANSWER_ROLES, Names, plain_name
from ggufprobe.examples.user_text import MAX_BYTES, MAX_PROMPTS

_DELIMITERS = ",;\t|"
_HEADER_ROWS = 50
_HEAD_CHARACTERS = 100_000
_GROUPED_OR_DECIMAL = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+")


class Header(NamedTuple):
    delimiter: str
    row: int
    lines: int  # up to its end; a title may have several in one row
    cells: list[str]

    @property
    def width(self) -> int:
        return max(number for number, cell in enumerate(self.cells, 1) if cell)


class _Record(NamedTuple):
    row: int
    cells: list[str]
    written: str


def lines_of(text: str) -> Iterator[str]:
    """Lazily, since a file may have millions."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def find_header(text: str, names: Names) -> Header | None:
    """The first row and delimiter that best name a task's columns. Prompts hold too many commas to count those."""
    csv.field_size_limit(MAX_BYTES)  # a prompt may be a whole document
    found = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines_of(text[:_HEAD_CHARACTERS]), delimiter=delimiter, skipinitialspace=True)
        for row, cells in enumerate(islice(reader, _HEADER_ROWS), 1):
            # "prompt;" is one column named prompt at a semicolon, not at a comma.
            whole = [cell.strip() for cell in cells if cell.strip() and not set(cell.strip()) & set(_DELIMITERS)]
            asks = any(map(names.asks, whole)) or "__expected" in whole
            answers = any(names.role(cell) in ANSWER_ROLES for cell in whole)
            if asks or (answers and len(whole) > 1) or any(map(names.given_role, whole)):
                header = Header(delimiter, row, reader.line_num, [cell.strip() for cell in cells])
                found.append(((asks, answers, len(whole) > 1, -row), header))
    return max(found, key=lambda scored: scored[0])[1] if found else None


def looks_like_a_table(text: str) -> bool:
    """Whether the lines are cut into cells alike. In prose a space follows a comma."""
    lines = [line.strip() for line in text[:_HEAD_CHARACTERS].split("\n")[:_HEADER_ROWS] if line.strip()]
    cuts = (r"\t", r"\|", r"[,;](?!\s|\d{3}\b[^\n])")
    return any(map(_MARKDOWN_RULE.fullmatch, lines)) or (
        len(lines) > 1 and any(all(re.search(cut, line) for line in lines) for cut in cuts)
    )


def table_rows(text: str, name: str, header: Header, names: Names) -> Iterator[tuple[str, dict[str, str]]]:
    columns = _columns(header, name, names)
    below = next(islice(lines_of(text), header.lines, None), "")
    is_markdown = header.delimiter == "|" and _MARKDOWN_RULE.fullmatch(below)
    found = _markdown_records(text, name, header) if is_markdown else _csv_records(text, name, header)
    filled = (record for record in found if any(record.cells) and record.cells != header.cells)
    records = list(islice(filled, MAX_PROMPTS + 1))
    _refuse_shifted_cells(records, name, header)
    for record in records:
        place, row = f"{name}, row {record.row}", dict(zip(columns, record.cells, strict=False))
        if header.delimiter == ";":
            _refuse_ambiguous_number(row, place, names)
        yield place, row


def _columns(header: Header, name: str, names: Names) -> list[str]:
    columns = [cell or f"column {number}" for number, cell in enumerate(header.cells, 1)]
    seen = Counter(plain_name(column) if names.role(column) else column for column in columns)
    if repeated := [column for column, count in seen.items() if count > 1]:
        raise InputError(f"{name}, row {header.row}, has two columns named {repeated[0]!r}. Rename or remove one.")
    return columns


def _csv_records(text: str, name: str, header: Header) -> Iterator[_Record]:
    written: list[str] = []

    def remembered() -> Iterator[str]:
        for line in islice(lines_of(text), header.lines, None):
            written.append(line)
            yield line

    row = header.row
    try:
        # Strictly: an open quote would swallow the rows after it.
        for cells in csv.reader(remembered(), delimiter=header.delimiter, skipinitialspace=True, strict=True):
            row += 1
            if len(written) > 1 and _are_rows(written, header):
                raise InputError(
                    f"{name}, row {row}, has a stray quote that joins {len(written)} rows into one. Quote the cell, "
                    'and write a " in it as "". If those lines are one cell, save the examples as JSON Lines.'
                )
            if any(cells):
                yield _Record(row, [cell.strip() for cell in cells], "".join(written))
            written.clear()
    except csv.Error as error:
        raise InputError(
            f'{name}, row {row + 1}, has a stray or unclosed quote. Quote the cell, and write a " in it as "".'
        ) from error


def _are_rows(lines: list[str], header: Header) -> bool:
    """Whether each line of one record is a whole row by itself, as when two stray quotes pair up."""
    cut = re.compile(re.escape(header.delimiter) + "(?! )")
    filled = [line for line in lines if line.strip()]
    whole_rows = (len(cut.findall(line)) == len(header.cells) - 1 for line in filled)
    return len(filled) > 1 and len(header.cells) > 1 and all(whole_rows)


def _markdown_records(text: str, name: str, header: Header) -> Iterator[_Record]:
    """Of every table under this header. Markdown has no quoting, and prose may stand between the tables."""
    previous = [cell for cell in header.cells if cell]
    heading = previous
    for row, line in enumerate(islice(lines_of(text), header.lines, None), header.row + 1):
        cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", line.strip())]
        if _MARKDOWN_RULE.fullmatch(line):
            if previous != heading:
                raise InputError(f"{name}, row {row - 1}, starts a table with other columns. Keep one table a file.")
        elif "|" in line:
            # The bars at the two ends are optional, row by row.
            inner = cells[1:] if not cells[0] else cells
            inner = inner[:-1] if not inner[-1] else inner
            aligned = inner if header.cells[0] else ["", *inner]
            previous = [cell for cell in inner if cell]
            if previous != heading:
                yield _Record(row, [re.sub(r"<br ?/?>", "\n", cell).replace("\\|", "|") for cell in aligned], "")


def _refuse_shifted_cells(records: list[_Record], name: str, header: Header) -> None:
    """A delimiter in unquoted text moves the later cells right, and an empty last column can hide that."""
    counts = Counter(len(record.cells) for record in records)
    usual = max(sorted(counts), key=counts.__getitem__, default=0)
    spaced = {record.row for record in records if ", " in re.sub(r'"[^"]*"', "", record.written)}
    prose_commas = spaced if header.delimiter == "," and 2 * len(spaced) <= len(records) else set()
    for record in records:
        stands_out = header.width > 2 and len(record.cells) > usual and bool(record.written)
        if any(record.cells[header.width :]) or (stands_out and len(record.cells) > len(header.cells)):
            than = "the header"
        elif stands_out and record.row in prose_commas:
            than = "the other rows"
        else:
            continue
        remedy = f"Put double quotes around text that holds {header.delimiter!r}"
        raise InputError(
            f"{name}, row {record.row}, has more cells than {than}. "
            + (
                f"{remedy}, or give every row the same named columns."
                if record.written
                else "Write a | in text as \\|."
            )
        )


def _refuse_ambiguous_number(row: dict[str, str], place: str, names: Names) -> None:
    """Spreadsheets write semicolons where the comma is the decimal mark, so 1,035 may be either number."""
    for column, cell in row.items():
        if names.role(column) == "expected" and _GROUPED_OR_DECIMAL.fullmatch(cell):
            whole, decimal = re.sub("[.,]", "", cell), cell.replace(",", ".")
            raise InputError(f"{place}: {cell} could mean {whole} or a decimal. Write {whole} or {decimal}0.")
