"""A record's charts. Each module yields those of its charts for which the record has the data."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ggufprobe.base.errors import InputError
from ggufprobe.records.record import Record
from ggufprobe.render.charts import answers, depths, layers, lineup, memory, sensitivity, speed, tradeoffs, tuning
from ggufprobe.render.charts.canvas import Chart, to_svg
from ggufprobe.render.document import Heading
from ggufprobe.render.views.cells import names_of

Makers = dict[Heading, list[Callable[[Record], Iterator[Chart]]]]

# A heading is used where the report has none on that topic.
SECTIONS: Makers = {
    Heading("KL divergence", "kld"): [tradeoffs.by_size],
    Heading("Answers", "answers"): [answers.charts],
    Heading("Speed", "speed"): [tradeoffs.by_speed, speed.charts],
    Heading("At depth", "depth"): [depths.charts],
    Heading("What rounding costs", "sensitivity"): [sensitivity.charts],
    Heading("Side by side"): [lineup.charts],
    Heading("Memory", "memory"): [memory.charts],
    Heading("Tensor types by layer and role", "contents"): [layers.charts],
}
# Its entries are settings of one file, timed in part and at different moments, so the charts above would mislead.
TUNE_SECTIONS: Makers = {
    Heading("Settings tried", "speed"): [tuning.settings],
    Heading("A draft", "drafts"): [tuning.drafts],
}


def sections(record: Record) -> dict[Heading, list[Chart]]:
    brief, wanted = _with_short_names(record), TUNE_SECTIONS if record.tuning else SECTIONS
    found = {heading: [chart for make in makers for chart in make(brief)] for heading, makers in wanted.items()}
    return {heading: charts for heading, charts in found.items() if charts}


def charts_of(record: Record) -> list[Chart]:
    return [chart for charts in sections(record).values() for chart in charts]


def leading_chart(record: Record) -> Chart | None:
    """The one that best sums the record up."""
    shown = [chart for chart in charts_of(record) if chart.place != "by name"]
    return min(shown, key=lambda chart: chart.place != "lead", default=None)


def _with_short_names(record: Record) -> Record:
    names, chosen = names_of(record), record.recommendation
    return replace(
        record,
        models=[replace(entry, name=names[entry.name]) for entry in record.models],
        recommendation=chosen and replace(chosen, name=names.get(chosen.name or "")),
    )


def chart_svg(record: Record, name: str) -> str:
    """One chart, such as "quality-size" or "ceiling", as an SVG file of its own."""
    charts = {chart.name: chart for chart in charts_of(record)}
    if name not in charts:
        raise InputError(f"This record has no chart {name!r}. It has: {', '.join(charts) or 'none'}.")
    return to_svg(charts[name], in_page=False)
