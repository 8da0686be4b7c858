"""What the charts share: their style, their marks, and the way from a figure to SVG or PNG."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from xml.etree import ElementTree

from ggufprobe.base.estimate import Estimate
from ggufprobe.render.charts import labelling
from ggufprobe.render.palette import COLOURS, SERIES
from ggufprobe.render.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

PAPER, INK, FAINT, RULE = (COLOURS[name][0] for name in ["paper", "ink", "faint", "rule"])
MARKERS = "os^DvPX"  # one fewer than the colours, so that no pair of them repeats soon
WIDTH_IN = 4.6  # with 10-point text, this reads at a phone's width
LEAD_WIDTH_IN = 9.0
LEAD_EXTRA_HEIGHT_IN = 0.6
PNG_DPI = 200
LEGEND_CHARACTERS_AN_INCH = 12.2
MOST_SERIES = 16
MOST_CHARTS = 12  # of one kind
STYLE: dict[str, Any] = {
    "font.size": 10,
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": FAINT,
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": RULE,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "hatch.color": PAPER,
    "legend.frameon": False,
    "legend.fontsize": 9.5,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "svg.fonttype": "none",
}


class Chart(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Callable[["Axes"], None]
    height_in: float = 2.9  # without the legend
    labels: Sequence[labelling.Label] = ()
    # On the page: across its top, in its section, folded away there, or only when asked for.
    place: Literal["lead", "section", "folded", "by name"] = "section"


def colour(index: int) -> str:
    return SERIES[index % len(SERIES)][0]


def marks(index: int, hollow: bool = False) -> dict[str, Any]:
    """Entry `index` looks the same in every chart, and has a shape as well as a colour."""
    face = PAPER if hollow else colour(index)
    return {"color": colour(index), "marker": MARKERS[index % len(MARKERS)], "markerfacecolor": face, "markersize": 6}


def label(text: str, longest: int = 44) -> str:
    """A name short enough for a chart. Names tend to differ at their ends, so the middle goes."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 3]}…{text[longest // 3 + 1 - longest :]}"
    return f" {text}" if text.startswith("_") else text  # a legend skips labels that start so


def errors(estimates: Sequence[Estimate]) -> list[list[float]]:
    """Intervals as matplotlib takes them: the lengths below, then the lengths above."""
    return [
        [0.0 if each.low is None else max(0.0, each.value - each.low) for each in estimates],
        [0.0 if each.high is None else max(0.0, each.high - each.value) for each in estimates],
    ]


def byte_unit(largest: float) -> tuple[float, str]:
    return (1e9, "GB") if largest >= 2e9 else (1e6, "MB")


def plain_ticks(axis: "Axis") -> None:
    axis.set_major_formatter(lambda value, _: f"{value:,.8g}")


def name_rows(axes: "Axes", names: Sequence[str]) -> None:
    """Makes the y axis a list that reads downward."""
    axes.set_yticks(range(len(names)), [label(name, 24) for name in names], color=INK, fontsize=9)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")


def width_of(chart: Chart) -> float:
    return LEAD_WIDTH_IN if chart.place == "lead" else WIDTH_IN


def to_svg(chart: Chart, *, in_page: bool) -> str:
    """In a page, colours are the page's CSS variables. Alone, the chart has a title and white paper."""
    return _tidied(_drawn(chart, "svg", in_page).decode(), chart, in_page)


def to_png(chart: Chart) -> bytes:
    return _drawn(chart, "png", in_page=False)


def _drawn(chart: Chart, format: str, in_page: bool) -> bytes:
    from matplotlib import style
    from matplotlib.figure import Figure

    picture, width = io.BytesIO(), width_of(chart)
    height = chart.height_in + (LEAD_EXTRA_HEIGHT_IN if chart.place == "lead" else 0)
    with style.context(["default", STYLE | {"svg.hashsalt": f"{chart.name} {width}"}]), warnings.catch_warnings():
        # Of glyphs that matplotlib's own font lacks. A browser draws an SVG's text, and a PNG shows a box.
        warnings.simplefilter("ignore")
        figure = Figure(figsize=(width, height), layout="constrained")
        axes = figure.add_subplot()
        chart.draw(axes)
        if not in_page:
            figure.suptitle(label(chart.title, round(9.6 * width)), fontweight="bold", fontsize=11)
        if legend := _legend(axes):
            columns = _legend_columns(list(legend), round(LEGEND_CHARACTERS_AN_INCH * width))
            figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=columns)
            figure.set_figheight(height + 0.2 * -(-len(legend) // columns))
        if chart.labels:
            figure.draw_without_rendering()
            figure.set_layout_engine("none")
            labelling.place(axes, chart.labels)
        figure.savefig(picture, format=format, dpi=PNG_DPI, facecolor="none" if in_page else PAPER)
    return picture.getvalue()


def _legend(axes: "Axes") -> dict[str, Any]:
    """One key for each label, the entries' first. An error bar's key is its line and marker alone."""
    from matplotlib.container import ErrorbarContainer

    keys = zip(*axes.get_legend_handles_labels(), strict=True)
    ordered = sorted(keys, key=lambda key: not isinstance(key[0], ErrorbarContainer))
    return {text: handle.lines[0] if isinstance(handle, ErrorbarContainer) else handle for handle, text in ordered}


def _legend_columns(labels: list[str], room: int) -> int:
    widths = [len(text) + 5 for text in labels]  # in characters, with the key
    return len(labels) if sum(widths) <= room else max(1, room // max(widths))


def _tidied(svg: str, chart: Chart, in_page: bool) -> str:
    """Edits the tree and not the text, so that a name which looks like markup is left alone."""
    root = ElementTree.fromstring(svg)
    variables = {light: f"var(--{name})" for name, (light, _) in COLOURS.items()}
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
        if element.tag == "g":
            element.attrib.pop("id", None)  # the same in every chart, and nothing refers to them
        if css := element.get("style"):
            css = re.sub(r"'DejaVu Sans'[^;]*", "system-ui, sans-serif", css)
            if in_page:
                css = re.sub(r"#[0-9a-f]{6}\b", lambda match: variables.get(match[0], match[0]), css)
            element.set("style", css)
    for element in root.findall("metadata"):
        root.remove(element)
    root.attrib |= {"role": "img", "aria-label": printable(f"{chart.title}. {chart.caption}")}
    if not in_page:
        root.set("xmlns", "http://www.w3.org/2000/svg")
    return ElementTree.tostring(root, encoding="unicode")
