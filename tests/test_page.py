import json
import os
import re
import shutil
import subprocess
from html import unescape
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from made_records import HOSTILE, bench, compared

from ggufprobe.base.errors import InputError
from ggufprobe.base.estimate import Estimate
from ggufprobe.render import charts, page
from ggufprobe.render.charts.tradeoffs import Point, frontier
from ggufprobe.render.document import Heading, Items, Paragraph, Table
from ggufprobe.render.text import printable

BLOCKS = [
    Paragraph(f"Run {HOSTILE}", "lead"),
    Table([HOSTILE, *["a wide column"] * 9], [[HOSTILE, *["11.1 ±0.2"] * 9]]),
    Heading(f"Evidence {HOSTILE}"),
    Items([["x" * 300, HOSTILE]]),
]
# Loads the page in a frame as wide as a phone, which is narrower than Chromium makes a window.
PROBE = """<iframe src="page.html" width="360" onload="
  const page = this.contentDocument, style = element => getComputedStyle(element);
  document.body.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    paper: style(page.body).backgroundColor,
    ink: style(page.body).color,
    chart_ink: style([...page.querySelectorAll('svg text')].find(text => text.textContent == 'layer')).fill,
    narrowest_chart: Math.min(...[...page.querySelectorAll('figure svg')].map(svg => svg.clientWidth)),
  })"></iframe>"""


@pytest.fixture(scope="module")
def html():
    return page.draw(compared(HOSTILE), BLOCKS)


def elements(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def test_the_answer_comes_first_and_then_every_chart(html):
    assert [attributes["id"] for tag, attributes in elements(html) if tag in ("figure", "h2") and attributes] == [
        *["quality-size", "quality-speed", "ceiling", "decode-threads", "decode-depth", "needs"],
        *["rss-0", "rss-1", "rss-2", "layers-0", "layers-1", "layers-2", "odds", "answers", "texts"],
    ]
    assert html.index("<h1>Run") < html.index("<table>") < html.index("<figure") < html.index("<h2>Evidence")
    assert " upon a <mark>hill" in html
    assert "<mark>124" in html


def test_the_page_names_the_model_once_and_its_files_by_their_formats():
    html = page.draw(compared("Smol-135M-"), BLOCKS)
    assert "</b> · Smol-135M · " in html
    assert ">Q8_0: resident memory<" in html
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
    texts = [text.text.strip() for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
    assert {"_$x^2$<F16 (reference)", "frontier", "recommended", "file size, MB", "Quality against size"} <= set(texts)
    assert "var(" not in svg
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
    flags += f" disable-sync allow-file-access-from-files dump-dom blink-settings=preferredColorScheme={scheme}"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run([*command, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120)
    seen = json.loads(re.search(r"<body>(\{.*\})", done.stdout)[1])
    assert (seen["overflow"], seen["paper"], seen["chart_ink"]) == (0, paper, seen["ink"])
    assert seen["narrowest_chart"] > 300
