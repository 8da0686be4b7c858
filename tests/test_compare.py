import json
import os
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
from gguf_files import write
from scipy.special import log_softmax
from tiny_models import Type, write_model

import ggufprobe
from ggufprobe import InputError, compare
from ggufprobe.base.folders import cache_folder
from ggufprobe.examples import builtin
from ggufprobe.jobs.compare import measuring
from ggufprobe.speed.slices import Rates

QUALITY = "kld,odds,answers,drift"


def test_a_default_run_fills_every_section_and_a_copy_loses_nothing(tiny, cli, tmp_path):
    done = cli("compare", tiny.F16, tiny.copy, tiny.Q8_0, tiny.Q4_0, "--json")
    record = json.loads(done.stdout)
    _, copy, q8, q4 = record["models"]
    assert record["status"] == "done"
    for entry in record["models"]:
        assert [(row["phase"], row["tokens"], row["depth"]) for row in entry["speed"]] == [
            ("prefill", 1024, 0),
            ("decode", 128, 1024),
        ]
        assert all(row["tokens_per_s"]["low"] < row["tokens_per_s"]["high"] for row in entry["speed"])
        assert entry["speed"][1]["bound"]
        assert {point["phase"] for point in entry["memory"]["timeline"]} == {"load", "prefill", "decode"}
    quality = copy["quality"]
    assert (quality["kld"]["max"], quality["kld"]["same_top"]["value"]) == (0, 1)
    assert quality["kld"]["tokens"] >= 3000
    assert quality["odds"]["kept"] == quality["odds"]["prompts"] == 24
    assert (quality["answers"]["total"], quality["answers"]["lost"], quality["answers"]["gained"]) == (60, 0, 0)
    assert quality["drift"]["identical"] == quality["drift"]["texts"] >= 10  # an empty text is not counted
    assert 0 < q8["quality"]["kld"]["mean"]["high"] < q4["quality"]["kld"]["mean"]["low"]
    assert record["recommendation"]["name"] == "tiny-Q8_0.gguf"
    but_commands = record | {"models": [entry | {"server_command": None} for entry in record["models"]]}
    assert tiny.F16.parent.name not in json.dumps(but_commands)

    (saved,) = (tmp_path / "data" / "runs").iterdir()
    assert str(saved) in done.stderr
    shown = cli("report", saved, "--details", env={"COLUMNS": "80"}).stdout
    assert shown.startswith("Run Q8_0: ")
    assert all(len(line) <= 80 or line.startswith("llama-server") for line in shown.splitlines())  # one to copy


@pytest.mark.parametrize(
    ("protocol", "stride", "first", "last"), [("windows", 128, 1, 127), ("llama-perplexity", 512, 256, 510)]
)
def test_kl_equals_the_textbook_sum(tiny, tmp_path, protocol, stride, first, last):
    text = builtin.default_text()[: 2 * stride + 100]
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    record = compare(tiny.F16, tiny.Q4_0, only="kld", text=tmp_path / "text.txt", tokens="all", protocol=protocol)
    logs = []
    for path in tiny.F16, tiny.Q4_0:
        with ggufprobe.load(path) as model:
            tokens = model.tokenize(text)
            windows = [[tokens[0], *tokens[start + 1 : start + stride]] for start in (0, stride)]
            logs.append(log_softmax(np.float64([model.logits(each)[first : last + 1] for each in windows]), axis=-1))
    expected = (np.exp(logs[0]) * (logs[0] - logs[1])).sum(axis=-1)
    targets = np.array([tokens[start + first + 1 : start + last + 2] for start in (0, stride)])
    surprise = -np.take_along_axis(logs[1], targets[..., None], -1).mean()
    kld = record.models[1].quality.kld
    assert kld.tokens == expected.size
    assert kld.window_means == pytest.approx(expected.mean(axis=1), rel=0.02)
    assert kld.median == pytest.approx(np.median(expected), rel=0.05)
    assert kld.perplexity == pytest.approx(np.exp(surprise), rel=0.01)


def test_odds_and_texts_in_parallel_equal_those_one_by_one(tiny):
    prompts = ["The same start, then one", "The same start, then another ending", "The"]
    quality = compare(tiny.F16, tiny.Q4_0, only="odds,drift", prompts=prompts).models[0].quality
    with ggufprobe.load(tiny.F16) as model:
        for prompt, odds, drift in zip(prompts, quality.odds.details, quality.drift.details, strict=True):
            expected = np.sort(np.exp(log_softmax(model.logits(prompt)[-1])))[:-11:-1]
            assert [word.probability for word in odds.top] == pytest.approx(expected, rel=0.02)
            assert drift.text.startswith(model.generate(prompt, 4).rstrip("\ufffd"))


def test_files_that_take_turns_give_the_same_quality_from_one_load_each(tiny, monkeypatch):
    files, options = (tiny.F16, tiny.Q8_0, tiny.Q4_0), {"tokens": 1500, "threads": 1, "fresh": True, "devices": "none"}
    monkeypatch.setattr(measuring, "BLOCK_BATCHES", 1)
    together = compare(*files, only=QUALITY, **options)
    available = together.models[0].memory.needed_bytes * 3 // 2
    monkeypatch.setattr("ggufprobe.host.facts.available_bytes", lambda: available)
    workers = []

    def watch(event):
        if event.text != "Sizing":
            workers.append(frozenset(psutil.Process().children()))

    in_turns = compare(*files, only=QUALITY, progress=watch, **options)
    assert any("took turns" in note for note in in_turns.notes)
    assert [entry.quality for entry in in_turns.models] == [entry.quality for entry in together.models]
    assert len(set(workers) - {frozenset()}) == 3


def test_files_that_take_turns_take_enough_for_an_interval(tiny, monkeypatch):
    available = ggufprobe.fit(tiny.F16, devices="none").models[0].memory.needed_bytes * 3 // 2
    monkeypatch.setattr("ggufprobe.host.facts.available_bytes", lambda: available)
    record = compare(tiny.F16, tiny.Q8_0, only="speed", context=64, threads=1, devices="none")
    assert [row.repetitions for row in record.models[1].speed] == [4, 4]


def test_logits_stay_under_a_gibibyte_with_a_huge_vocabulary(tmp_path):
    files = [
        write_model(tmp_path / f"{kind.name}.gguf", kind, vocabulary=262_144, width=64, layers=1, tied=True)
        for kind in (Type.F16, Type.Q8_0)
    ]
    held = {}

    def sample(event):
        held.setdefault(event.text[:2], []).append(sum(each.memory_info().rss for each in psutil.Process().children()))

    record = compare(*files, only="kld", tokens=1000, devices="none", progress=sample)
    assert record.models[1].quality.kld.tokens == 8 * 127  # 1.1 GB of logits from each file
    assert max(held["KL"]) - min(held["KL"]) < 2**29


def test_a_small_budget_shrinks_what_is_built_in_and_keeps_what_was_named(tiny):
    events = []
    record = compare(tiny.F16, tiny.Q8_0, time=0.01, tokens=2000, progress=events.append)
    quality = record.models[1].quality
    assert quality.kld.tokens == 16 * 127
    assert 0 < quality.answers.total < 60
    assert record.models[0].speed[0].tokens == record.models[1].speed[0].tokens < 1024
    assert any("of 60 questions" in note for note in record.notes)
    assert any(event.text.startswith("The full run would take") for event in events)
    assert any(getattr(event, "seconds_left", None) for event in events)


def test_a_ladder_is_made_once_and_the_choice_moves_with_the_limit(tiny, tmp_path):
    formats = "Q8_0,Q5_K_M,q4_k_m,Q2_K"
    record = compare(tiny.F16, formats=formats, only="kld", max_kld=100)
    means = [entry.quality.kld.mean for entry in record.models[1:]]
    assert [mean.value for mean in means] == sorted(mean.value for mean in means)
    assert record.recommendation.name == "tiny-Q2_K.gguf"
    made = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.gguf")}
    again = compare(tiny.F16, formats=formats, only="kld", max_kld=means[1].high * 1.01)
    assert (again.recommendation.name, again.passed) == ("tiny-Q5_K_M.gguf", False)
    assert len(made) == 4
    assert made == {path: path.stat().st_mtime_ns for path in made}
    planned = ggufprobe.fit(tiny.F16, formats=formats).models
    assert [entry.file.types for entry in planned] == [entry.file.types for entry in record.models[1:]]


def test_an_importance_matrix_makes_the_formats_that_need_one(tiny, tmp_path):
    import gguf

    with pytest.raises(InputError, match=r"IQ2_XS cannot be made without.*--imatrix"):
        compare(tiny.F16, formats="Q8_0,IQ2_XS")
    assert not list((tmp_path / "cache").rglob("*.gguf"))
    writer = gguf.GGUFWriter(tmp_path / "imatrix.gguf", "llama")
    writer.add_type("imatrix")
    for tensor in gguf.GGUFReader(tiny.F16).tensors:
        if tensor.name.startswith("blk") and len(tensor.shape) == 2:
            writer.add_tensor(f"{tensor.name}.in_sum2", np.linspace(1, 9, 256, dtype=np.float32)[None])
            writer.add_tensor(f"{tensor.name}.counts", np.ones((1, 1), np.float32))
    for step in writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close:
        step()
    record = compare(tiny.F16, formats="IQ2_XS", imatrix=tmp_path / "imatrix.gguf", only="odds")
    assert "IQ2_XS" in record.models[1].file.types


def test_a_folder_takes_its_most_precise_file_and_a_quantized_reference_is_named(tiny, tmp_path):
    (tmp_path / "models").mkdir()
    for path in tiny.Q4_0, tiny.Q8_0:
        shutil.copy(path, tmp_path / "models")
    record = compare(tmp_path / "models", only="kld")
    assert record.models[0].name == "tiny-Q8_0.gguf"
    assert "relative to Q8_0, which is itself quantized" in record.recommendation.reason


def test_a_cache_format_on_trial(tiny):
    reference, q8, q4 = compare(tiny.F16, cache_formats="q8_0,q4_0", only="kld", context=256).models
    assert reference.memory.cache_bytes > q8.memory.cache_bytes > q4.memory.cache_bytes
    assert 0 < q8.quality.kld.mean.value < q4.quality.kld.mean.value


def test_other_models_get_what_can_be_compared(tiny, tmp_path):
    deeper = write_model(tmp_path / "deeper.gguf", layers=3)
    foreign = write_model(tmp_path / "foreign.gguf", word="other", template=None)
    record = compare(tiny.F16, deeper, foreign, time=0.01)
    _, same_tokens, other_tokens = (entry.quality for entry in record.models)
    assert same_tokens.different_model and same_tokens.kld
    assert other_tokens.answers and not (other_tokens.kld or other_tokens.odds or other_tokens.drift)
    assert "asked raw" in ggufprobe.to_text(record)
    with pytest.raises(InputError, match=r"token lists.*differ.*--only speed,answers"):
        compare(tiny.F16, foreign, only="kld")


def test_prompts_alone_are_judged_by_kl_on_the_references_replies(tiny):
    prompts = [f"Question {number}" for number in range(20)]
    record = compare(tiny.F16, tiny.copy, tiny.Q8_0, tiny.Q4_0, examples=prompts, only="answers", max_tokens=12)
    _, copy, q8, q4 = (entry.quality for entry in record.models)
    assert (copy.answers.scored_against, copy.answers.right, copy.reply_kld.max) == ("reference", 20, 0)
    assert q4.answers.lost > 10
    assert 0 < q8.reply_kld.mean.high < 0.05 < q4.reply_kld.mean.low
    assert [entry.verdict.outcome for entry in record.models[1:]] == ["pass", "pass", "fail"]
    assert "on the replies" in record.recommendation.reason


def test_kl_on_a_reply_equals_the_textbook_sum(tiny):
    record = compare(tiny.F16, tiny.Q4_0, examples=["Why?"], only="answers", max_tokens=1)
    prompt, logs = record.models[0].quality.answers.first_prompt, []
    for path in tiny.F16, tiny.Q4_0:
        with ggufprobe.load(path) as model:
            logs.append(log_softmax(np.float64(model.logits(model.tokenize(prompt, special=True))[-1])))
    expected = np.exp(logs[0]) @ (logs[0] - logs[1])
    assert record.models[1].quality.reply_kld.mean.value == pytest.approx(expected, rel=0.1)
    assert record.models[1].verdict.outcome == "undecided"


def test_the_users_expected_answers_decide(tiny, tmp_path, cli):
    prompts = [f"Question {number}" for number in range(40)]
    reference = compare(tiny.F16, tiny.copy, examples=prompts, only="answers", max_tokens=6).models[0].quality.answers
    known = [{"prompt": each.prompt, "expected": each.text} for each in reference.details if each.text]
    scored = compare(tiny.F16, tiny.Q4_0, examples=known, only="answers", max_tokens=6, match="exact")
    assert scored.models[1].verdict.outcome == "fail"
    assert scored.recommendation.reason.startswith("Keep F16")

    (tmp_path / "mine.json").write_text(
        json.dumps([{"Text": each["prompt"], "Says": each["expected"]} for each in known])
    )
    (tmp_path / "system.txt").write_text("Be brief.")
    command = ["compare", tiny.F16, tiny.Q4_0, "--examples", tmp_path / "mine.json", "--only", "answers"]
    command += ["--columns", "prompt=Text,expected=Says", "--max-tokens", 6, "--system", tmp_path / "system.txt"]
    shown = " ".join(cli(*command, "--check", status=1).stdout.split())
    assert '"Text" as prompt' in shown
    assert 'as the model gets it: "<s>system: Be brief.' in shown


def test_an_example_longer_than_the_context_is_refused_before_the_run(tiny):
    events = []
    with pytest.raises(InputError, match=r"Example 2 is too long.*raise -c"):
        compare(tiny.F16, tiny.Q8_0, examples=["Short?", "Long " * 100], context=256, progress=events.append)
    assert not [event for event in events if event.text.startswith("Loading")]


def test_the_most_precise_file_is_the_reference_unless_another_is_named(tiny):
    options = {"only": "kld", "tokens": 300}
    record = compare(tiny.Q4_0, tiny.Q8_0, tiny.F16, **options)
    assert [entry.file.label for entry in record.models] == ["F16", "Q4_0", "Q8_0"]
    assert "The reference is tiny-F16.gguf" in ggufprobe.to_text(record)
    named = compare(tiny.F16, tiny.Q4_0, tiny.Q8_0, reference=tiny.Q8_0, **options)
    assert [entry.file.label for entry in named.models] == ["Q8_0", "F16", "Q4_0"]


def test_only_an_undecided_file_gets_more_tokens_and_quick_stops_sooner(tiny):
    files = tiny.F16, tiny.Q8_0, tiny.Q4_0
    usual = compare(*files, only="kld", max_kld=100).models[2].quality.kld
    _, q8, q4 = compare(*files, only="kld", max_kld=usual.mean.value * 1.07).models
    assert q8.quality.kld.tokens == usual.tokens < q4.quality.kld.tokens
    assert q4.quality.kld.looks > 1 and q4.verdict.outcome == "pass"
    assert q4.quality.kld.window_means[:24] == usual.window_means

    quick = compare(*files, quick=True)
    assert quick.recommendation.name == "tiny-Q8_0.gguf"
    for entry in quick.models[1:]:
        assert (entry.quality.kld.tokens, entry.speed, entry.quality.answers) == (8 * 127, [], None)


def test_what_decides_shrinks_last(tiny, monkeypatch):
    monkeypatch.setattr("ggufprobe.running.pool.Pool.rates", lambda *_: Rates(0.03, 0.2))  # a large model on a laptop
    monkeypatch.setattr("ggufprobe.running.pace.Pace.slowness", 1)
    record = compare(tiny.F16, tiny.Q8_0, time=330, only=QUALITY)
    quality = record.models[1].quality
    assert quality.kld.tokens == 24 * 127
    assert quality.answers.total < 60


def test_ctrl_c_keeps_the_windows_that_were_scored(tiny):
    steps = []

    def interrupt(event):
        if event.text == "KL divergence: tiny-Q8_0.gguf":
            steps.append(len(list(cache_folder().glob("results/*"))))
            if steps[-1] > steps[0]:
                raise KeyboardInterrupt

    with pytest.raises(ggufprobe.Interrupted) as caught:
        compare(tiny.F16, tiny.Q8_0, only="kld", progress=interrupt)
    record = caught.value.record
    assert (record.status, record.models[1].quality.kld.tokens) == ("partial", 8 * 127)


def test_a_reference_too_large_for_memory_serves_for_quality_untimed(tmp_path, monkeypatch):
    large, small = (write_model(tmp_path / f"{k.name}.gguf", k, width=1024, layers=3) for k in (Type.F16, Type.Q4_0))
    needs = [entry.memory.needed_bytes for entry in ggufprobe.fit(large, small).models]
    monkeypatch.setattr("ggufprobe.host.facts.available_bytes", lambda: sum(needs) // 2)
    reference, candidate = compare(large, small, only="speed,kld", time=0.01).models
    assert not reference.speed and "paged from disk" in reference.notes[0]
    assert candidate.speed and candidate.quality.kld


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "sped"}, "--only takes speed"),
        ({"only": "speed", "tokens": 100}, "--tokens needs kld"),
        ({"tokens": 10**6}, "too short.*longer --text"),
        ({"max_lost": 1}, "Add --examples"),
        ({"margin": 5}, "--margin bounds"),
        ({"columns": "prompt=a"}, "Add --examples"),
        ({"formats": "Q4_K_X"}, "Q4_K_X"),
        ({"time": float("nan")}, "--time must be"),
        ({"memory": "16"}, "no unit"),
        ({"threads": "1-100"}, "from 2 to 64"),
        ({"thread": 2}, "no option 'thread'"),
    ],
)
def test_bad_options(tiny, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compare(tiny.F16, tiny.Q8_0, **options)
    assert not list((tmp_path / "data").rglob("*.json"))


def test_bad_files_are_refused_before_any_model_loads(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("ggufprobe.jobs.compare.command.run_comparison", lambda *_, **__: pytest.fail("the run began"))
    (tmp_path / "cut.gguf").write_bytes(tiny.Q8_0.read_bytes()[:-100])
    for models, options, message in [
        ([tiny.F16], {}, "nothing to compare"),
        ([tiny.F16, tmp_path / "cut.gguf"], {}, "truncated"),
        ([tiny.F16, Path(os.devnull).with_name("absent.gguf")], {}, "absent.gguf"),
        ([tiny.F16, write(tmp_path / "mute.gguf")], {}, "not a language model"),
        ([tiny.Q8_0], {"formats": "Q4_0"}, "rounded twice"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(*models, **options)
