"""A record's charts. Each module yields those of its charts for which the record has the data."""

from msgspec.structs import replace

from ggufprobe.base.errors import InputError
from ggufprobe.records.record import Record
from ggufprobe.render.charts import layers, lineup, memory, sensitivity, speed, tradeoffs
from ggufprobe.render.charts.canvas import Chart, to_svg
from ggufprobe.render.views.cells import names_of

SECTIONS = {
    "What each file trades": tradeoffs.charts,
    "What limits the speed": speed.charts,
    "Side by side": lineup.charts,
    "Memory at a glance": memory.charts,
    "What rounding costs": sensitivity.charts,
    "Tensor types by layer and role": layers.charts,
}


def sections(record: Record) -> dict[str, list[Chart]]:
    brief = _with_short_names(record)
    return {heading: found for heading, charts in SECTIONS.items() if (found := list(charts(brief)))}


def leading_chart(record: Record) -> Chart | None:
    """The first on the record's page."""
    return next((charts[0] for charts in sections(record).values()), None)


def _with_short_names(record: Record) -> Record:
    names, chosen = names_of(record), record.recommendation
    return replace(
        record,
        models=[replace(entry, name=names[entry.name]) for entry in record.models],
        recommendation=chosen and replace(chosen, name=names.get(chosen.name or "")),
    )


def chart_svg(record: Record, name: str) -> str:
    """One chart, such as "quality-size" or "ceiling", as an SVG file of its own."""
    charts = {chart.name: chart for found in sections(record).values() for chart in found}
    if name not in charts:
        raise InputError(f"This record has no chart {name!r}. It has: {', '.join(charts) or 'none'}.")
    return to_svg(charts[name], in_page=False)
