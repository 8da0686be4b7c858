"""Records for scripts and notebooks."""

import csv
import io
from pathlib import Path
from xml.etree import ElementTree

import pytest
from made_records import HOSTILE, bench, compared, timed
from tiny_models import write_model

import ggufprobe
from ggufprobe.records.quality import AtDepth
from ggufprobe.render.charts import sections

RECORDS = sorted((Path(__file__).parent / "records" / "schema-1").iterdir())


def table(record, format="rows"):
    text = ggufprobe.to_text(record, format)
    return list(csv.DictReader(io.StringIO(text), delimiter="\t" if format == "rows" else ","))


def test_a_bench_has_a_row_for_each_test_and_a_column_for_each_setting(cli, tmp_path):
    record = bench(timed(400, "prefill", 512), timed(50, threads=1), timed(90, depth=64), cache_type_k="q8_0")
    shown = [(row["test"], row["threads"], row["cache_type_k"], row["tokens_per_s"]) for row in record.rows()]
    assert shown == [("pp512", 2, "q8_0", 400), ("tg128", 1, "q8_0", 50), ("tg128 @ d64", 2, "q8_0", 90)]
    assert [float(row["tokens_per_s_high"]) for row in table(record)] == pytest.approx([408, 51, 91.8])
    ggufprobe.save(record, tmp_path / "r.json")
    done = cli("report", tmp_path / "r.json", "-o", "rows", "--save", tmp_path / "r.tsv")
    assert done.stdout == (tmp_path / "r.tsv").read_text(encoding="utf-8") == ggufprobe.to_text(record, "rows")


def test_a_comparison_has_a_row_for_each_file():
    shown = [
        (row["model"], row["recommended"], row["kld_mean"], row["prefill_tokens_per_s"]) for row in compared().rows()
    ]
    assert shown == [("F16", False, None, 240), ("Q8_0", True, 0.002, 420), ("Q4_K_M", False, 0.06, 380)]


def test_a_files_row_has_its_figures_at_depth():
    record = compared()
    for entry in record.models:
        entry.quality.depths = [AtDepth(4096, entry.quality.kld, 8, 7)]
    assert [(row["d4096_kld_mean"], row["d4096_recalled"]) for row in record.rows()] == [
        (None, 7),
        (0.002, 7),
        (0.06, 7),
    ]


def test_joined_runs_have_a_row_for_each_file_and_no_other():
    record = compared()
    record.lineup = ggufprobe.report(compared(), compared(), labels=["a", "b"]).lineup
    assert [row["model"] for row in record.rows()] == ["F16", "Q8_0", "Q4_K_M"]


def test_a_tuned_settings_row_says_how_it_fared():
    record = ggufprobe.read_record(RECORDS[0].with_name("tune.json"))
    assert [row["trial_total_s"] for row in record.rows()] == [entry.trial.total_s for entry in record.models]


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_every_kind_of_record_is_one_flat_table_with_a_short_repr(path):
    record = ggufprobe.read_record(path)
    rows = record.rows()
    assert len({tuple(row) for row in rows}) == 1
    assert all(isinstance(cell, str | int | float | None) for row in rows for cell in row.values())
    assert len({tuple(row.values()) for row in rows}) == len(rows) == len(table(record))
    assert record.command in repr(record)
    assert len(repr(record)) < 200


def test_rows_hold_no_formula_and_no_line_break():
    text = ggufprobe.to_text(compared(HOSTILE + "\t"), "rows")
    assert len(text.splitlines()) == 4
    assert all(row["model"].startswith("'=1+1") for row in table(compared(HOSTILE + "\t")))


def test_a_lineups_rows_are_told_apart_by_their_columns():
    def sweep(rate):
        record = bench(rate)
        record.models += bench(rate + 1, flash_attn="off").models + bench(rate + 2, parallel=4).models
        return record

    record = ggufprobe.report(sweep(50), sweep(100), labels=["a", "b"])
    speeds = [row for row in table(record, "csv") if row["measure"] == "tokens_per_s"]
    by_columns = {(row["source"], row["parallel"], row["settings"]): float(row["value"]) for row in speeds}
    assert len(by_columns) == 6
    assert (by_columns["b", "1", "flash_attn=off"], by_columns["a", "4", "flash_attn=auto"]) == (101, 52)
    assert len({(row["source"], row["parallel"], row["flash_attn"]) for row in record.rows()}) == 6


def test_a_notebook_shows_the_report_and_takes_no_markup_from_it():
    record = ggufprobe.report(bench(50), bench(100), labels=["a", HOSTILE])
    root = ElementTree.fromstring(record._repr_html_())
    assert "<script>alert(1)</script>" in root.find("p/strong").text
    assert "2.00x" in [cell.text for cell in root.iter("td")]
    assert root.find("img").get("src").startswith("data:image/png;base64,iVBOR")
    assert not {element.tag for element in root.iter()} & {"script", "style"}


def test_a_picture_is_the_first_chart_of_the_page(tmp_path):
    record = compared()
    for name in "chart.svg", "chart.PNG":
        ggufprobe.save(record, tmp_path / name)
    first = next(iter(sections(record).values()))[0]
    assert (tmp_path / "chart.svg").read_text(encoding="utf-8") == ggufprobe.chart_svg(record, first.name)
    assert (tmp_path / "chart.PNG").read_bytes().startswith(b"\x89PNG")


def test_piped_formats_are_utf8_in_any_locale(cli, tmp_path):
    ggufprobe.save(bench(50, name="模型"), tmp_path / "r.json")
    assert "模型" in cli("report", tmp_path / "r.json", "-o", "rows", env={"PYTHONIOENCODING": "cp1252"}).stdout


def test_a_loaded_model_chats_through_its_template(tmp_path):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{{ '>' if add_generation_prompt }}"
    turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    with ggufprobe.load(write_model(tmp_path / "chat.gguf", template=template), context=256, threads=1) as model:
        assert model.chat("Hi", 8) == model.generate("[user]Hi>", 8) != model.generate("Hi", 8)
        assert model.chat(turns, 8) == model.generate("[system]Be brief.[user]Hi>", 8)
        with pytest.raises(ggufprobe.InputError, match="leaves tools out"):
            model.chat("Hi", tools=[{"name": "look_up"}])
    with (
        ggufprobe.load(write_model(tmp_path / "base.gguf", template=None), context=256, threads=1) as model,
        pytest.raises(ggufprobe.InputError, match="no chat template"),
    ):
        model.chat("Hi")
