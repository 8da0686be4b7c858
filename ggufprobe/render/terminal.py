"""Blocks as terminal text that fits a width. Text wraps and tables split, but a figure is never cut."""

import re
from itertools import zip_longest

import click
from rich.cells import cell_len, chop_cells

from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph, Table
from ggufprobe.render.text import printable

GAP = "  "
NARROWEST_TEXT = 24  # a text column narrower than this is harder to read than a second table
WIDEST_PROSE = 100
# A word with the spaces before it. A number keeps its unit and its margin.
_WORD = re.compile(r" *[^ ]+(?:(?<=\d) (?:[kKMGT]?i?B|ms|s|min|bits|tokens/s)\b[^ ]*| ±[^ ]+)*")


def draw(blocks: list[Block], width: int, colour: bool = False) -> str:
    lines: list[str] = []
    previous: Block | None = None
    for block in blocks:
        introduces = isinstance(previous, Paragraph) and previous.text.endswith(":")
        introduced = introduces and isinstance(block, Items | Command)
        if lines and not introduced and not isinstance(previous, Heading):
            lines.append("")
        lines += _lines(block, width)
        previous = block
    text = "".join(f"{line}\n" for line in lines)
    return text if colour else click.unstyle(text)


def _lines(block: Block, width: int) -> list[str]:
    prose = min(width, WIDEST_PROSE)
    match block:
        case Heading(text):
            return [click.style(line, bold=True, underline=True) for line in _wrapped(printable(text), prose)]
        case Paragraph(text, tone):
            colour = "yellow" if tone == "warning" else None
            return [
                click.style(line, fg=colour, bold=tone == "lead" or None, dim=tone == "aside" or None)
                for line in _wrapped(printable(text), prose)
            ]
        case Items(items):
            return [
                ("- " if part == row == 0 else "    " if part else "  ") + line
                for item in items
                for part, text in enumerate(item)
                for row, line in enumerate(_wrapped(printable(text), prose - (4 if part else 2)))
            ]
        case Command(text):
            return [printable(text)]
        case Table():
            return _table(block, width)


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for word in _WORD.findall(text):
        if cell_len(lines[-1] + word) <= width:
            lines[-1] += word
        else:
            lines += chop_cells(word.lstrip(" "), max(2, width))
    return [line for line in lines if line] or [""]


def _longest_word(text: str) -> int:
    return max((cell_len(word.lstrip(" ")) for word in _WORD.findall(text)), default=0)


class _Column:
    def __init__(self, title: str, cells: list[str], align: str) -> None:
        self.title, self.cells, self.is_text = title, cells, align == "l"
        self.content = max(map(cell_len, cells), default=0)
        self.full = max(self.content, cell_len(title))

    def narrowest(self, limit: int) -> int:
        """The least width at which it reads well. Only a word longer than `limit` is broken."""
        content = self.content
        if self.is_text and content > NARROWEST_TEXT:
            content = max(NARROWEST_TEXT, min(limit, max(map(_longest_word, self.cells))))
        return max(content, min(limit, _longest_word(self.title)))

    def lines(self, text: str, width: int) -> list[str]:
        padded = ((line, " " * (width - cell_len(line))) for line in _wrapped(text, width))
        return [line + pad if self.is_text else pad + line for line, pad in padded]


def _table(table: Table, width: int) -> list[str]:
    columns = [
        _Column(printable(title), [printable(cell) for cell in cells], table.align[index : index + 1])
        for index, (title, *cells) in enumerate(zip_longest(table.columns, *table.rows, fillvalue=""))
    ]
    if _span([column.full for column in columns]) <= width:
        return _grid(columns, [column.full for column in columns])
    least = {column: column.narrowest(width // 2 - len(GAP)) for column in columns}
    lines: list[str] = []
    for part in _parts(columns, least, width):
        lines += ["", *_grid(part, _widened(part, [least[column] for column in part], width))]
    return lines[1:]


def _span(widths: list[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _parts(columns: list[_Column], least: dict[_Column, int], width: int) -> list[list[_Column]]:
    """The fewest tables that fit, each led by the first column, and as alike in width as they can be."""

    def packed(limit: int) -> list[list[_Column]]:
        parts = [columns[:2]]
        for column in columns[2:]:
            if _span([least[other] for other in [*parts[-1], column]]) > limit:
                parts.append(columns[:1])
            parts[-1].append(column)
        return parts

    fewest = len(packed(width))
    return next(parts for limit in range(width + 1) if len(parts := packed(limit)) == fewest)


def _widened(columns: list[_Column], widths: list[int], width: int) -> list[int]:
    """Hands out the spare room: to cells before titles, and first to the columns that need little of it."""
    for wanted in [column.content for column in columns], [column.full for column in columns]:
        short = sorted((want - widths[index], index) for index, want in enumerate(wanted) if want > widths[index])
        for served, (need, index) in enumerate(short):
            widths[index] += min(need, max(0, width - _span(widths)) // (len(short) - served))
    return widths


def _grid(columns: list[_Column], widths: list[int]) -> list[str]:
    def row(texts: tuple[str, ...], at_bottom: bool = False) -> list[str]:
        cells = [column.lines(text, width) for column, text, width in zip(columns, texts, widths, strict=True)]
        height = max(map(len, cells), default=0)
        for cell, width in zip(cells, widths, strict=True):
            place = 0 if at_bottom else height
            cell[place:place] = [" " * width] * (height - len(cell))
        return [GAP.join(line).rstrip() for line in zip(*cells, strict=True)]

    titles = tuple(column.title for column in columns)
    lines = [click.style(line, bold=True) for line in row(titles, at_bottom=True)] if any(titles) else []
    return lines + [line for texts in zip(*(column.cells for column in columns), strict=True) for line in row(texts)]
