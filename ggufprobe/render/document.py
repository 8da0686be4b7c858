"""The blocks that a view lays out. They hold plain text: each writer does its own escaping."""

from typing import Literal, NamedTuple


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    tone: Literal["plain", "lead", "warning", "aside"] = "plain"


class Items(NamedTuple):
    """A list. The lines of an item after its first are shown indented beneath it."""

    items: list[list[str]]


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    align: str = "l"  # "l" or "r" for each column; those past its end are "r"


class Command(NamedTuple):
    """A line to paste into a shell. It is never wrapped or styled."""

    text: str


Block = Heading | Paragraph | Items | Table | Command
