"""A record as one self-contained HTML page: the answer, then the charts, then the evidence."""

import jinja2
from markupsafe import Markup

from ggufprobe.base import units
from ggufprobe.records.names import shared_name
from ggufprobe.records.record import Record
from ggufprobe.render import charts, evidence, palette
from ggufprobe.render.charts.canvas import to_svg
from ggufprobe.render.document import Block, Heading, Table
from ggufprobe.render.text import printable


def draw(record: Record, blocks: list[Block]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ggufprobe.render"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    end = _end_of_summary(blocks)
    return environment.get_template("page.html").render(
        record=record,
        model=shared_name([entry.name for entry in record.models]),
        summary=blocks[:end],
        rest=blocks[end:],
        sections=charts.sections(record),
        evidence=evidence.gather(record),
        most_prompts=evidence.MOST_PROMPTS,
        palette=palette,
        units=units,
        kind=lambda block: type(block).__name__,
        svg=lambda chart: Markup(to_svg(chart, in_page=True)),
    )


def _shown(value: object) -> object:
    """Every value in the template passes through here, and is then escaped."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _end_of_summary(blocks: list[Block]) -> int:
    """The summary runs to the first heading after the first table."""
    table = next((index for index, block in enumerate(blocks) if isinstance(block, Table)), len(blocks))
    return next((index for index in range(table, len(blocks)) if isinstance(blocks[index], Heading)), len(blocks))
