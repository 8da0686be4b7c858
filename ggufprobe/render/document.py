"""The blocks that a view lays out. They hold plain text: each writer does its own escaping."""

from typing import Literal, NamedTuple

Topic = Literal["answers", "depth", "kld", "speed", "drafts", "sensitivity", "odds", "drift", "memory", "contents"]


class Heading(NamedTuple):
    text: str
    topic: Topic | None = None  # the page puts its charts and evidence on that topic under this heading


class Paragraph(NamedTuple):
    text: str
    tone: Literal["plain", "lead", "warning", "aside"] = "plain"


class Items(NamedTuple):
    """A list. The lines of an item after its first are shown indented beneath it."""

    items: list[list[str]]
    quotes: bool = False  # of what the files said, which the page sets side by side instead


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    align: str = "l"  # "l" or "r" for each column; those past its end are "r"
    folded_as: str = ""  # the title under which the page folds it away


class Command(NamedTuple):
    """A line to paste into a shell. It is never wrapped or styled."""

    text: str


Block = Heading | Paragraph | Items | Table | Command
