import itertools
import json
import os
import re
import shutil
import subprocess
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from made_records import HOSTILE, bench, compared, near
from msgspec.structs import replace

import ggufprobe
from ggufprobe.base.errors import InputError
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.memory import Pool
from ggufprobe.records.quality import Answer, AtDepth
from ggufprobe.records.record import Budget
from ggufprobe.render import charts, page
from ggufprobe.render.charts.tradeoffs import Point, frontier
from ggufprobe.render.document import Heading, Items, Paragraph, Table
from ggufprobe.render.text import printable

BLOCKS = [
    Paragraph(f"Run {HOSTILE}", "lead"),
    Table([HOSTILE, *["a wide column"] * 9], [[HOSTILE, *["11.1 ±0.2"] * 9]]),
    Heading(f"Evidence {HOSTILE}"),
    Items([["x" * 300, HOSTILE]]),
    Table(["a", "b"], [["1", "2"]]),
    *(Heading(topic, topic) for topic in ("memory", "drift", "odds", "answers")),
]
# Loads the page in a frame as wide as a phone, which is narrower than Chromium makes a window.
PROBE = """<iframe src="page.html" width="360" onload="
  const page = this.contentDocument, style = element => getComputedStyle(element);
  setTimeout(() => { document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    paper: style(page.body).backgroundColor,
    ink: style(page.body).color,
    chart_ink: style([...page.querySelectorAll('svg text')].find(text => text.textContent == 'frontier')).fill,
    leading: [...page.querySelectorAll('.leading svg')].map(svg => svg.clientWidth),
    hints: [...page.querySelectorAll('.more')].map(hint => hint.clientHeight > 0),
  }) }, 500)"></iframe>"""
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def html():
    return page.draw(compared(HOSTILE), BLOCKS)


def elements(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def texts_of(svg):
    return [text.text.strip() for text in ElementTree.fromstring(svg).iter(f"{SVG}text") if text.text]


def drawn(record, name):
    """The axes of one chart."""
    from matplotlib.figure import Figure

    axes = Figure().add_subplot()
    next(chart for chart in charts.charts_of(record) if chart.name == name).draw(axes)
    return axes


def test_one_chart_leads_and_the_evidence_comes_before_the_memory(html):
    assert [
        attributes["id"] for tag, attributes in elements(html) if tag in ("figure", "div") and "id" in attributes
    ] == [
        *["quality-size", "answers", "quality-speed", "ceiling", "decode-threads", "decode-depth"],
        *["odds", "texts", "needs", "rss", "layers-0", "layers-1", "layers-2"],
    ]
    assert html.index("<h1>Run") < html.index("<figure") < html.index("<table>") < html.index("<h2>")
    assert " upon a <mark>hill" in html
    assert "<mark>124" in html


def test_the_page_has_all_the_evidence_once_without_being_asked():
    record = compared()
    for entry in record.models:
        entry.speed, entry.memory, entry.file.layer_map = [], None, {}
    old, same, new = (entry.quality.answers.details for entry in record.models)
    for details in old, same:
        details += [Answer("Is it so?", "yes", "Yes.", True), Answer("Count.", "3", "one one one", None, loops=True)]
    new.insert(0, Answer("Is it so?", "yes", "Yes and no.", None, possibly_lost=True))
    new.append(old[-1])
    record.models[2].quality.answers.details = [new[1], new[0], new[2]]
    html = ggufprobe.to_text(record, "html")
    for said in "12 × 12?", "Yes and no.", "Yes.", "one one one", "hill", "The best way to learn is":
        assert html.count(said) == 1, said
    assert html.index("<em>lost") < html.index("<em>unclear, possibly lost") < html.index("<em>unclear, loops")
    assert "--details" not in html


def test_the_leading_chart_has_the_kl_and_the_limit_that_decide():
    record = compared()
    for entry in record.models[1:]:
        entry.quality.reply_kld = replace(entry.quality.kld, mean=near(3 * entry.quality.kld.mean.value))

    def heights(budget):
        record.budget = budget
        axes = drawn(record, "quality-size")
        (limit,) = [line.get_ydata()[0] for line in axes.lines if line.get_label().startswith("limit")]
        return [bars.lines[0].get_ydata()[0] for bars in axes.containers], limit

    assert heights(Budget(max_kld=0.1)) == ([0, 0.002, 0.06], 0.1)
    assert heights(Budget(passing_kld=0.05, basis="replies")) == (pytest.approx([0, 0.006, 0.18]), 0.05)


def test_names_in_a_crowd_do_not_cover_each_other():
    from matplotlib.figure import Figure

    from ggufprobe.render.charts.labelling import Label, place

    axes = Figure().add_subplot(xlim=(0, 1), ylim=(0, 1))
    place(axes, [Label(0.98, 0.5 + index / 500, f"IQ{index}_XXS", "black") for index in range(8)])
    boxes = [text.get_window_extent() for text in axes.texts if text.get_text()]
    assert len(boxes) == 8
    assert not [pair for pair in itertools.combinations(boxes, 2) if pair[0].padded(-0.5).overlaps(pair[1])]
    assert all(box.x1 <= axes.bbox.x1 for box in boxes)


def test_cache_types_of_one_file_lead_with_depth():
    record = compared()
    for position, entry in enumerate(record.models):
        kld = entry.quality.kld
        entry.quality.depths = [
            AtDepth(depth, kld and replace(kld, mean=near(position * depth / 1e5)), 8, 8 - position * step)
            for step, depth in enumerate([1000, 4000])
        ]
    assert charts.leading_chart(record).name == "quality-size"
    for entry in record.models:
        entry.file.bytes = 10**8
    assert charts.leading_chart(record).name == "depth-kld"
    klds, recalls = (
        [list(bars.lines[0].get_ydata()) for bars in drawn(record, name).containers]
        for name in ("depth-kld", "depth-recall")
    )
    assert klds == [[0.01, 0.04], [0.02, 0.08]]
    assert recalls == [[100, 100], [100, 87.5], [100, 75]]


def test_only_the_reference_is_called_so_when_it_failed():
    record = compared()
    record.models[0].quality = None
    record.models[1].quality.depths = [AtDepth(1000, None, 8, 7)]
    record.models[2].quality = None
    assert drawn(record, "depth-recall").get_legend_handles_labels()[1] == ["Q8_0"]


def test_the_ram_available_is_not_drawn_across_what_a_gpu_holds():
    record = compared()
    for entry in record.models:
        entry.memory.available_bytes = 10**8
    assert "available" in drawn(record, "needs").get_legend_handles_labels()[1]
    record.models[0].memory.pools = [Pool(name, 10**7, 0, 0, 10**7) for name in ("RAM", "CUDA0")]
    assert "available" not in drawn(record, "needs").get_legend_handles_labels()[1]


def test_the_page_names_the_model_once_and_its_files_by_their_formats():
    html = page.draw(compared("Smol-135M-"), BLOCKS)
    assert "</b> · Smol-135M · " in html
    assert ">Q8_0: tensor types<" in html
    assert "</span> Q8_0" in html


def test_a_chart_appears_only_with_its_data():
    assert charts.sections(bench(50)) == {}


def test_text_stays_text_and_the_page_stands_alone(html):
    found = elements(html)
    assert not {tag for tag, _ in found} & {"script", "link", "img", "image", "a"}
    assert printable(html.replace("\n", "")) == html.replace("\n", "")
    assert unescape(re.search("<h1>(.*)</h1>", html)[1]) == f"Run {printable(HOSTILE)}"
    ids = [attributes["id"] for _, attributes in found if "id" in attributes]
    targets = {attributes["href"] for _, attributes in found if "href" in attributes}
    assert len(set(ids)) == len(ids)
    assert targets | set(re.findall(r"url\((.*?)\)", html)) <= {f"#{each}" for each in ids}


def test_every_colour_in_a_chart_follows_the_theme(html):
    assert not [attributes for _, attributes in elements(html) if "#" in attributes.get("style", "")]


def test_the_frontier_leaves_out_what_is_beaten_on_both():
    figures = {"large": (16, 0), "middle": (8, 0.002), "beaten": (9, 0.05), "small": (5, 0.06)}
    points = [Point(0, name, Estimate(x), Estimate(kld)) for name, (x, kld) in figures.items()]
    assert [point.name for point in frontier(points, more_is_better=False)] == ["small", "middle", "large"]
    assert [point.name for point in frontier(points, more_is_better=True)] == ["large"]


def test_one_chart_as_a_file_of_its_own():
    svg = charts.chart_svg(compared("_$x^2$<"), "quality-size")
    texts = texts_of(svg)
    assert {"_$x^2$<F16 (reference)", "frontier", "recommended", "file size, MB", "Quality against size"} <= set(texts)
    assert "var(" not in svg
    assert "Q8_0: resident memory" in texts_of(charts.chart_svg(compared(), "rss-1"))
    with pytest.raises(InputError, match="It has: quality-size"):
        charts.chart_svg(compared(), "pie")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize(
    ("scheme", "paper"), [(1, "rgb(255, 255, 255)"), (0, "rgb(21, 24, 28)")], ids=["light", "dark"]
)
def test_in_a_browser_at_the_width_of_a_phone(html, tmp_path, scheme, paper):
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom virtual-time-budget=2000"
    flags += f" blink-settings=preferredColorScheme={scheme}"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120)
    seen = json.loads(re.search(r"<body>(\{.*\})", done.stdout)[1])
    assert (seen["overflow"], seen["paper"], seen["chart_ink"]) == (0, paper, seen["ink"])
    wide, narrow = seen["leading"]
    assert wide == 0
    assert narrow > 300
    assert seen["hints"] == [True, False]
