"""A record as one self-contained HTML page: the answer, its chart and its table, then all the evidence."""

import jinja2
from markupsafe import Markup

from ggufprobe.base import units
from ggufprobe.base.prefixes import shared_length
from ggufprobe.records.names import shared_name
from ggufprobe.records.record import Record
from ggufprobe.render import evidence, palette
from ggufprobe.render.charts.canvas import to_svg
from ggufprobe.render.document import Block
from ggufprobe.render.layout import lay_out
from ggufprobe.render.quality.shared import MOST_PROMPTS
from ggufprobe.render.text import printable

MOST_ROWS_IN_VIEW = 40  # a longer table in a section is folded away


def draw(record: Record, blocks: list[Block]) -> str:
    """`blocks` is the record's report with its details."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ggufprobe.render"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        record=record,
        model=shared_name([entry.name for entry in record.models]),
        layout=lay_out(record, blocks),
        evidence=evidence.gather(record),
        remarks_on=evidence.remarks_on,
        most_prompts=MOST_PROMPTS,
        most_rows=MOST_ROWS_IN_VIEW,
        palette=palette,
        units=units,
        shared_length=shared_length,
        lines=lambda text: Markup("\n").join(map(printable, text.split("\n"))),  # `join` escapes them
        kind=lambda block: type(block).__name__,
        svg=lambda chart: Markup(to_svg(chart, in_page=True)),
        narrow=lambda chart: chart._replace(place="section"),
    )


def _shown(value: object) -> object:
    """Every value in the template passes through here, and is then escaped."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
