"""A record's charts. Each module yields those of its charts for which the record has the data."""

from ggufprobe.errors import InputError
from ggufprobe.records.record import Record
from ggufprobe.render.charts import layers, lineup, memory, speed, tradeoffs
from ggufprobe.render.charts.canvas import Chart, to_svg

SECTIONS = {
    "What each file trades": tradeoffs.charts,
    "What limits the speed": speed.charts,
    "Side by side": lineup.charts,
    "Memory at a glance": memory.charts,
    "Tensor types by layer and role": layers.charts,
}


def sections(record: Record) -> dict[str, list[Chart]]:
    return {heading: found for heading, charts in SECTIONS.items() if (found := list(charts(record)))}


def chart_svg(record: Record, name: str) -> str:
    """One chart, such as "quality-size" or "ceiling", as an SVG file of its own."""
    charts = {chart.name: chart for found in sections(record).values() for chart in found}
    if name not in charts:
        raise InputError(f"This record has no chart {name!r}. It has: {', '.join(charts) or 'none'}.")
    return to_svg(charts[name], in_page=False)
