import csv
import io
import os
import subprocess
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_records import HOSTILE, bench, compared
from markdown_it import MarkdownIt
from rich.cells import cell_len

from ggufprobe.base.errors import ProbeError
from ggufprobe.host import system
from ggufprobe.jobs.report import report
from ggufprobe.render import markdown, terminal
from ggufprobe.render.document import Command, Heading, Items, Paragraph, Table
from ggufprobe.render.output import check_target, print_record, save, to_text
from ggufprobe.render.text import printable

FIGURES = ["6.18 GB", "16.0", "6.40 GB", "1,233", "11.1 ±0.2", "92% memory", "0.00213", "98%", "33/40"]
WIDE = Table(["file", *(f"figure {letter}" for letter in "abcdefghi")], [["Qwen2.5-3B-Q4_K_M", *FIGURES]])
MARKUP = st.text(st.sampled_from("ab1 .)_*`[]()<>|&;#~$\\-+=!\n"), min_size=1).filter(str.strip)


def lineup(label="b"):
    return report(bench(50), bench(100), labels=["a", label])


def test_printable_spells_out_what_would_act_and_keeps_the_rest():
    assert printable("a\x1b[2J\n\t\x9b\u202e\udc80") == r"a\x1b[2J\n\t\x9b\u202e\udc80"
    assert printable("é 模型 👩‍💻 \\n") == "é 模型 👩‍💻 \\n"


def test_a_table_that_fits_is_aligned_by_cell_width():
    table = Table(["name", "size"], [["模型", "1.5 GB"], ["tiny", "12 B"]])
    assert terminal.draw([table], 80) == "name    size\n模型  1.5 GB\ntiny    12 B\n"


def test_a_wide_table_splits_and_repeats_its_first_column():
    parts = terminal.draw([WIDE], 80).split("\n\n")
    assert len(parts) == 2
    assert all("Qwen2.5-3B-Q4_K_M" in part for part in parts)


def test_text_wraps_before_a_table_splits_and_a_number_keeps_its_unit():
    text = terminal.draw([Table(["name", "why", "size"], [["a", "needs 6.18 GB " * 12, "2 GB"]], "ll")], 50)
    assert "\n\n" not in text
    assert text.count("6.18 GB") == 12


@pytest.mark.parametrize("width", range(30, 130, 7))
def test_no_figure_is_cut_at_any_width(width):
    text = terminal.draw([WIDE], width)
    assert all(f" {figure}" in text for figure in FIGURES)
    assert max(map(len, text.splitlines())) <= width


@given(st.text(st.one_of(st.characters(), st.sampled_from(" \x1b\n模")), max_size=300))
def test_any_text_stays_text_and_within_80_columns(text):
    blocks = [Heading(text), Paragraph(text), Items([[text, text]]), Table([text, "n"], [[text, "1"]])]
    for line in terminal.draw(blocks, 80).split("\n"):
        assert printable(line) == line
        assert cell_len(line) <= 80


@given(MARKUP | st.just(HOSTILE))
def test_markdown_reads_back_as_the_same_plain_text(text):
    blocks = [Heading(text), Paragraph(text), Items([[text]]), Table([text, "n"], [[text, "1"]])]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown.draw(blocks))
    inlines = [token.children for token in tokens if token.type == "inline"]
    plain = printable(text).strip()
    assert {child.type for children in inlines for child in children} == {"text"}
    assert ["".join(child.content for child in children) for children in inlines] == [plain] * 4 + ["n", plain, "1"]


def test_markdown_makes_no_heading_of_an_item_and_no_link_of_an_address():
    text = markdown.draw([Items([["Q4_K_M", "==="], ["https://www.example.com"]])])
    assert text == "- Q4_K_M  \n  \\===\n- https\\://www\\.example.com\n"


def test_a_command_survives_a_paste():
    command = Command("llama-server -m 'a ``` <b>*.gguf' " + "-ngl 99 " * 30 + "-c 4096")
    assert terminal.draw([Paragraph("Run:"), command], 40, colour=True).splitlines()[1] == command.text
    (fence,) = MarkdownIt().parse(markdown.draw([command]))
    assert fence.content == command.text + "\n"


def test_csv_has_one_row_for_each_measurement():
    rows = list(csv.DictReader(io.StringIO(to_text(compared(), "csv"))))
    (row,) = (
        row
        for row in rows
        if (row["model"], row["test"], row["threads"], row["measure"]) == ("F16", "tg128", "1", "tokens_per_s")
    )
    assert [float(row[column]) for column in ("value", "low", "high")] == pytest.approx([30, 29.4, 30.6])
    assert len({(row["section"], row["item"], row["measure"]) for row in rows}) == len(rows)
    assert all(float(row["value"]) >= 0 for row in rows if not row["text"])
    assert not any("samples" in row["section"] or "timeline" in row["section"] for row in rows)


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "  =", "\t=", "\r="])
def test_csv_holds_no_formula(start):
    rows = list(csv.reader(io.StringIO(to_text(compared(start + "SUM(A1)"), "csv"))))
    cells = [cell for row in rows for cell in row if "SUM" in cell]
    assert cells
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize(
    ("terminal_output", "variables", "coloured", "width"),
    [
        (False, {}, False, 100),
        (False, {"COLUMNS": "60"}, False, 60),
        (True, {"COLUMNS": "80"}, True, 80),
        (True, {"COLUMNS": "80", "NO_COLOR": "1"}, False, 80),
    ],
)
def test_width_and_colour_follow_the_output(capsys, monkeypatch, terminal_output, variables, coloured, width):
    monkeypatch.setattr(system, "takes_colour", lambda stream: True)  # on Windows, it would ask the console
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal_output)
    print_record(lineup())
    text = capsys.readouterr().out
    assert ("\x1b" in text) == coloured
    assert width - 12 < max(len(click.unstyle(line)) for line in text.splitlines()) <= width


def test_an_ascii_stdout_gets_ascii(cli, tmp_path):
    save(lineup("模型"), tmp_path / "r.json")
    text = cli("report", tmp_path / "r.json", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert r"\u6a21" in text
    assert "100+-2" in text


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    save(lineup(), tmp_path / "r.json")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "ggufprobe", "report", tmp_path / "r.json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("format", "unwanted"), [("json", ["rich"]), ("table", ["rich.console"])])
def test_text_formats_import_nothing_heavy(cli, tmp_path, format, unwanted):
    save(lineup(), tmp_path / "r.json")
    lines = cli("report", tmp_path / "r.json", "-o", format, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "msgspec" in imported
    assert not imported & {"matplotlib", "jinja2", "scipy", "numpy", "llama_cpp", *unwanted}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("r.txt", ".json, .csv"),
        ("missing/r.json", "folder that exists"),
        ("taken.md", "not a file"),
        ("r" * 250 + ".csv", "Cannot write" if sys.platform == "win32" else "too long"),
    ],
)
def test_a_bad_target_is_found_without_writing(tmp_path, name, message):
    (tmp_path / "taken.md").mkdir()
    with pytest.raises(ProbeError, match=message):
        check_target(tmp_path / name)
    check_target(tmp_path / "good.HTML")
    assert [path.name for path in tmp_path.iterdir()] == ["taken.md"]


@pytest.mark.skipif(sys.platform == "win32", reason="a link needs a privilege there")
def test_saving_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "latest.csv").symlink_to(tmp_path / "kept.csv")
    save(lineup(), tmp_path / "latest.csv")
    assert (tmp_path / "kept.csv").read_text().startswith("source,model,")
