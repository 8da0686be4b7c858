import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from made_records import bench, compared, near
from msgspec.structs import replace

import ggufprobe

PRIVATE = "secret"


@pytest.fixture
def record():
    record = compared()
    for entry, ratio in zip(record.models[1:], (1.01, 1.25), strict=True):
        entry.quality.kld = replace(entry.quality.kld, perplexity=16 * ratio, perplexity_ratio=near(ratio))
    return record


def columns(card):
    titles, _, *rows = (line.strip("| ").split(" | ") for line in card.splitlines() if line.startswith("|"))
    return {title: [row[index] for row in rows] for index, title in enumerate(titles)}


def linked(card):
    return card.with_name(unquote(re.search(r"!\[.*\]\((\S+)\)", card.read_text(encoding="utf-8"))[1]))


def test_a_card_has_perplexities_its_method_and_its_chart(record, tmp_path):
    card = tmp_path / "my (new) card.md"
    assert ggufprobe.save(record, card) == [card, linked(card)]
    text = card.read_text(encoding="utf-8")
    assert columns(text)["Perplexity"] == ["16.000", "16.160", "20.000"]
    assert len([line for line in text.splitlines() if line.startswith("- ")]) == 2
    assert "F16 (reference)" in ElementTree.parse(linked(card)).getroot().itertext()


def test_perplexities_on_other_tokens_come_with_the_references_on_those(record, tmp_path):
    record.models[2].quality.kld = replace(record.models[2].quality.kld, tokens=2048, perplexity=15.0)
    ggufprobe.save(record, tmp_path / "card.md")
    found = columns((tmp_path / "card.md").read_text(encoding="utf-8"))
    assert found["Perplexity"] == ["12.000", "16.160", "15.000"]
    assert found["Reference's, on those tokens"] == ["-", "16.000", "12.000"]
    assert found["Tokens"] == ["2,048", "512", "2,048"]


def test_a_card_holds_nothing_private(tmp_path):
    record = compared(PRIVATE)
    record.notes = [PRIVATE]
    for index, entry in enumerate(record.models):
        entry.name, entry.file.label = f"{PRIVATE}{index}/model.gguf", entry.file.fingerprint
        entry.server_command, entry.notes = PRIVATE, [PRIVATE]
        entry.quality.answers = replace(entry.quality.answers, source="examples", first_prompt=PRIVATE)
    record.models[2].error = f"cannot open /{PRIVATE}"
    card, chart = (
        path.read_text(encoding="utf-8") for path in ggufprobe.save(record, tmp_path / "card.md", details=True)
    )
    assert PRIVATE not in card + chart
    assert columns(card)["File"] == ["model.gguf (F16) (reference)", "model.gguf (Q8_0)", "model.gguf (Q4_K)"]
    assert "failed on model.gguf (Q4_K)" in card


def test_only_the_cards_own_chart_is_replaced(record, tmp_path):
    card, theirs = tmp_path / "card.md", tmp_path / "card-chart.svg"
    theirs.write_text("<svg/>")
    _, first = ggufprobe.save(record, card)
    assert (first.name, theirs.read_text()) == ("card-chart-2.svg", "<svg/>")
    assert ggufprobe.save(record, card)[1] == first
    first.write_bytes(first.read_bytes().replace(b"frontier", b"retouched"))
    _, second = ggufprobe.save(record, card)
    assert b"retouched" in first.read_bytes()
    card.rename(tmp_path / "README.md")
    assert ggufprobe.save(record, card)[1] not in (theirs, first, second)


def test_the_chart_is_no_other_output_of_the_run(cli, record, tmp_path):
    ggufprobe.save(record, tmp_path / "run.json")
    saves = ["--save", tmp_path / "card.md", "--save", tmp_path / "card-chart.svg"]
    assert "are one file" in cli("report", tmp_path / "run.json", *saves, status=2).stderr
    assert [path.name for path in tmp_path.glob("card*")] == []


@pytest.mark.parametrize(("make", "name"), [(compared, "report.md"), (lambda: bench(50), "card.md")])
def test_any_other_markdown_file_is_the_report(make, name, tmp_path):
    record = make()
    ggufprobe.save(record, tmp_path / name)
    assert {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()} == {
        name: ggufprobe.to_text(record, "md")
    }


def test_without_kl_the_chart_is_of_the_answers_and_without_those_there_is_none(record, tmp_path):
    for entry in record.models:
        entry.quality.kld = None
    card, chart = ggufprobe.save(record, tmp_path / "card.md")
    assert columns(card.read_text(encoding="utf-8"))["Right answers"] == ["1/1", "1/1", "0/1"]
    assert "Q4_K_M: 0/1" in ElementTree.parse(chart).getroot().itertext()
    for entry in record.models:
        entry.quality.answers = None
    assert ggufprobe.save(record, card) == [card]
    assert "![" not in card.read_text(encoding="utf-8")
