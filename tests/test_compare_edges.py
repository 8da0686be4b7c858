"""`compare` and `report` where something runs out, is missing, or is given in an unusual order."""

import errno
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from test_verdicts import BY_KL, BY_REPLIES, BY_TASK, entry, judge

import ggufprobe
from ggufprobe import InputError, compare, report
from ggufprobe.cli.compare import command
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.compare import measuring, saved_reference
from ggufprobe.parts import answers
from ggufprobe.records.quality import Answer, AtDepth
from ggufprobe.records.settings import Settings
from ggufprobe.running import plan

SMALL = {"only": "kld", "tokens": 300, "threads": 1}
ANSWERS = {"only": "answers", "max_tokens": 3, "threads": 1}
OLD_RECORDS = Path(__file__).parent / "records" / "schema-1"


def test_a_reference_that_cannot_be_written_costs_no_report(tiny, tmp_path, monkeypatch):
    def fill_the_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saved_reference.zipfile.ZipFile, "writestr", fill_the_disk)
    small = ["--only", "kld", "--tokens", 300, "-t", 1]
    targets = ["--save-reference", tmp_path / "a.ref", "--save", tmp_path / "run.json"]
    done = CliRunner().invoke(command, list(map(str, [tiny.F16, tiny.Q8_0, *small, *targets])))
    assert isinstance(done.exception, ggufprobe.NotWritten) and "No space" in str(done.exception)
    assert ggufprobe.read_record(tmp_path / "run.json").recommendation.name == "tiny-Q8_0.gguf"
    assert not list(tmp_path.glob("*a.ref*"))


def test_the_most_precise_cache_is_the_reference_in_any_order(tiny):
    record = compare(tiny.F16, cache_type_k="q4_0,f16", context=128, **SMALL)
    assert [each.settings.cache_type_k for each in record.models] == ["f16", "q4_0"]


def test_an_undecided_file_is_told_only_what_would_help(tiny, tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"Line {number}. " for number in range(50)))
    for options, remedy in [
        ({"tokens": 300}, "more --tokens"),
        ({"text": tmp_path / "text.txt"}, "a longer --text"),
        ({"time": 0.01}, "a longer --time"),
    ]:
        record = compare(tiny.F16, tiny.Q4_0, only="kld", threads=1, max_kld=9, **options)
        verdict = report(record, max_kld=record.models[1].quality.kld.mean.value).models[1].verdict
        assert verdict.reason.endswith(f", and {remedy} would decide that")


def test_what_every_file_has_in_the_cache_is_not_said_to_be_shrunk(tiny):
    compare(tiny.F16, tiny.Q8_0, **ANSWERS)
    again = compare(tiny.F16, tiny.Q8_0, time=0.01, **ANSWERS)
    assert again.models[1].quality.answers.total == 60
    assert not any("Shrunk" in note for note in again.notes)


def test_examples_that_the_reference_did_not_reach_count_as_unasked(tiny, monkeypatch):
    call, batches = Worker.call, []

    def fail_the_second_batch(worker, function, *arguments):
        if function is answers.Answering.measure:
            batches.append(arguments)
            if len(batches) == 2:
                raise ggufprobe.EngineError("It stopped")
        return call(worker, function, *arguments)

    monkeypatch.setattr(Worker, "call", fail_the_second_batch)
    monkeypatch.setattr(answers.Answering, "batch_size", 2)
    examples = [{"prompt": f"{number} + 1?", "expected": str(number + 1)} for number in range(5)]
    found = compare(tiny.F16, tiny.Q8_0, examples=examples, **ANSWERS).models[1].quality.answers
    assert (found.total, found.unasked) == (2, 3)


def test_quick_compares_the_replies_when_their_loss_is_limited(tiny):
    record = compare(tiny.F16, tiny.copy, examples=["One?", "Two?"], quick=True, max_lost=0, **ANSWERS)
    assert record.models[1].verdict.outcome == "pass"


def test_a_saved_reference_gives_its_depths_only_where_they_are_wanted(tiny, tmp_path):
    compare(tiny.F16, depth=128, save_reference=tmp_path / "a.ref", **SMALL)
    for options, depths in [({"depth": 128}, [128]), ({}, [])]:
        found = compare(tmp_path / "a.ref", tiny.Q8_0, **SMALL, **options).models[1].quality.depths
        assert [each.depth for each in found or []] == depths


def test_work_past_a_table_of_positions_is_refused_before_the_run(tiny, monkeypatch):
    monkeypatch.setattr(ModelFile, "most_positions", 100)
    for options in {"only": "kld"}, {"only": "drift", "prompts": ["x" * 60]}:
        with pytest.raises(InputError, match="can read only 100 tokens"):
            compare(tiny.F16, tiny.Q8_0, **options)


def test_runs_are_joined_only_under_one_match_and_held_only_to_a_kl_that_was_measured(tiny):
    parameters = {"type": "object", "properties": {"count": {"type": "integer", "maximum": 10**30}}}
    tools = [{"type": "function", "function": {"name": "order", "parameters": parameters}}]
    examples = [{"messages": [{"role": "user", "content": "One?"}], "tools": tools, "expected": "1"}]
    first = compare(tiny.F16, tiny.Q8_0, examples=examples, match="exact", **ANSWERS)
    second = compare(tiny.F16, tiny.Q4_0, examples=examples, match="contains", **ANSWERS)
    with pytest.raises(InputError, match="cannot be judged together"):
        report(first, second, max_lost=1)
    with pytest.raises(InputError, match="did not measure"):
        report(first, max_kld=0.01)


def test_check_judges_a_run_of_the_first_release_by_the_present_rule(tmp_path, cli):
    old = json.loads((OLD_RECORDS / "compare.json").read_text(encoding="utf-8"))
    stated = old["models"][1]["quality"]["kld"]["mean"]["high"]
    old["budget"]["max_kld"], old["passed"] = stated * 1.01, True
    (tmp_path / "old.json").write_text(json.dumps(old))
    assert cli("report", tmp_path / "old.json", "--check", status=1).stdout.startswith("Keep F16")
    assert "--fail-slower" in cli("report", "--check", status=2).stderr
    assert "compare" in cli("report", OLD_RECORDS / "bench.json", "--check", status=2).stderr


def test_replies_that_are_all_empty_pass_nothing():
    for text, outcome in ("", "undecided"), ("Yes", "pass"):
        reference = entry("F16", 16, details=[Answer("One?", None, text, None)])
        assert judge([reference, entry("Q4", 4, reply_kld=0.01)], BY_REPLIES).models[1].verdict.outcome == outcome


def test_a_reference_that_gets_all_right_is_not_called_weak():
    entries = [entry(name, bits, 0.01, total=3, right=3, commonest_count=2) for name, bits in [("F16", 16), ("Q4", 4)]]
    assert "only" not in judge(entries, BY_TASK).recommendation.reason


def test_another_model_does_not_fail_by_its_kl_at_depth():
    other = entry("other", 4, 9, different_model=True)
    deep = replace(other.quality, depths=[AtDepth(4096, other.quality.kld, 0, 0)])
    other = replace(other, quality=deep, settings=Settings(4096, cache_type_k="q8_0"))
    reference = replace(entry("F16", 16), settings=Settings(4096))
    assert judge([reference, other], BY_KL).models[1].verdict.outcome == "undecided"


@pytest.mark.parametrize("obstacle", [None, "There is no room"], ids=["together", "in turns"])
def test_looks_over_many_blocks_and_a_partly_filled_cache_score_the_same_windows(tiny, tmp_path, monkeypatch, obstacle):
    monkeypatch.setattr(plan, "_obstacle", lambda *_: obstacle)
    monkeypatch.setattr(measuring, "BLOCK_BATCHES", 2)
    monkeypatch.setattr(measuring, "TURN_BLOCK_BATCHES", 4)
    (tmp_path / "text.txt").write_text("".join(f"Line {number}. " for number in range(700)))
    options = {"only": "kld", "text": tmp_path / "text.txt", "threads": 1}
    whole = compare(tiny.F16, tiny.Q4_0, tokens="all", **options).models[1].quality.kld
    for path in sorted((tmp_path / "cache" / "results").iterdir())[::2]:
        path.unlink()
    _, decided, undecided = compare(tiny.F16, tiny.copy, tiny.Q4_0, max_kld=whole.mean.value, **options).models
    assert decided.quality.kld.window_means == [0] * 24
    assert undecided.quality.kld.looks == 3
    assert undecided.quality.kld.window_means == whole.window_means


def test_a_run_from_the_cache_looks_no_further_than_its_time_allows(tiny):
    mean = compare(tiny.F16, tiny.Q4_0, only="kld", threads=1, max_kld=9).models[1].quality.kld.mean.value
    again = compare(tiny.F16, tiny.Q4_0, only="kld", threads=1, max_kld=mean, time=0.01).models[1].quality.kld
    assert (again.looks, again.limited_by) == (1, "time")
