"""The order of the page: a report's sections by topic, each with its charts and its evidence."""

from typing import NamedTuple

from ggufprobe.records.record import Record
from ggufprobe.render import charts
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.document import Block, Heading, Items, Paragraph, Table, Topic
from ggufprobe.render.views import cells

# What a verdict asks people to read comes first. Sections with no topic keep the report's order.
ORDER: list[Topic | None] = [
    *("answers", "depth", "kld", "speed"),
    None,
    *("drafts", "sensitivity", "odds", "drift", "memory", "contents"),
]


class Section(NamedTuple):
    heading: Heading
    blocks: list[Block]
    charts: list[Chart]


class Layout(NamedTuple):
    headline: list[Block]
    lead: Chart | None
    summary: list[Block]
    sections: list[Section]
    footer: list[Block]


def lay_out(record: Record, report: list[Block]) -> Layout:
    blocks = [block for block in report if not (isinstance(block, Items) and block.quotes)]
    footer = [blocks.pop()] if blocks and blocks[-1] == cells.footer(record) else []
    headline = [blocks.pop(0)] if blocks and isinstance(blocks[0], Paragraph) and blocks[0].tone == "lead" else []
    end, drawn = _end_of_summary(blocks), charts.sections(record)
    sections = _sections(blocks[end:])
    for heading, found in drawn.items():
        shown = [chart for chart in found if chart.place in ("section", "folded")]
        if shared := [each for each in sections if _are_alike(each.heading, heading)]:
            shared[0].charts.extend(shown)
        elif shown:
            sections.insert(0, Section(heading, [], shown))
    lead = next((chart for found in drawn.values() for chart in found if chart.place == "lead"), None)
    sections.sort(key=lambda section: ORDER.index(section.heading.topic))
    return Layout(headline, lead, blocks[:end], sections, footer)


def _are_alike(one: Heading, other: Heading) -> bool:
    return one.text == other.text or (one.topic is not None and one.topic == other.topic)


def _end_of_summary(blocks: list[Block]) -> int:
    """The summary runs to the first heading that has a topic, or that comes after a table."""
    has_table = False
    for index, block in enumerate(blocks):
        if isinstance(block, Heading) and (block.topic or has_table):
            return index
        has_table = has_table or isinstance(block, Table)
    return len(blocks)


def _sections(blocks: list[Block]) -> list[Section]:
    sections: list[Section] = []
    for block in blocks:
        if isinstance(block, Heading):
            sections.append(Section(block, [], []))
        else:
            sections[-1].blocks.append(block)
    return sections
