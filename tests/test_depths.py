"""Quality with the context filled."""

import numpy as np
import pytest
from scipy.special import log_softmax

import ggufprobe
from ggufprobe import InputError, compare
from ggufprobe.engine.batching import Passage
from ggufprobe.engine.model import Model
from ggufprobe.examples.long_text import long_text
from ggufprobe.parts.depths import Depths, Stretch
from ggufprobe.parts.divergence import ToScore
from ggufprobe.records.settings import Settings

SMALL = {"only": "kld", "tokens": 300, "threads": 1}


def test_kl_at_depth_equals_the_textbook_sum_on_llama_perplexitys_positions(tiny, tmp_path):
    text = long_text(1500, seed=1)
    (tmp_path / "text.txt").write_text(text)
    options = SMALL | {"text": tmp_path / "text.txt", "protocol": "llama-perplexity"}
    found = compare(tiny.F16, tiny.Q4_0, depth="256,1024", **options).models[1].quality.depths
    logs = []
    for path in tiny.F16, tiny.Q4_0:
        with ggufprobe.load(path) as model:
            logs.append(log_softmax(np.float64(model.logits(model.tokenize(text)[:1024])), axis=-1))
    exact = (np.exp(logs[0]) * (logs[0] - logs[1])).sum(axis=-1)
    assert [(at.depth, at.kld.tokens, at.asked) for at in found] == [(256, 127, 0), (1024, 511, 0)]
    assert [at.kld.mean.value for at in found] == pytest.approx(
        [exact[128:255].mean(), exact[512:1023].mean()], rel=0.03
    )


def test_a_cache_type_is_judged_at_the_depth_of_the_context(tiny):
    record = compare(tiny.F16, tiny.copy, cache_formats="q8_0,q4_0", context=512, depth=256, max_kld=0.002, **SMALL)
    reference, copy, q8, q4 = (entry.quality.depths for entry in record.models)
    assert [(at.depth, at.kld, at.asked > 0) for at in reference] == [(256, None, True), (512, None, True)]
    assert 0 == copy[-1].kld.max < q8[-1].kld.mean.value < q4[-1].kld.mean.value
    assert [entry.verdict.outcome for entry in record.models[2:]] == ["pass", "fail"]
    assert all("512 tokens deep" in entry.verdict.reason for entry in record.models[2:])
    assert "facts recalled" in ggufprobe.to_text(record)


def test_kl_at_depth_alone_passes_nothing_and_is_not_said_to_be_unmeasured(tiny):
    record = compare(tiny.F16, tiny.copy, only="speed", depth=128, context=128, threads=1)
    assert record.models[1].quality.depths[0].kld.max == 0
    assert (record.models[1].verdict.outcome, record.passed) == ("undecided", False)
    for reason in record.models[1].verdict.reason, record.recommendation.reason:
        assert "KL at depth" in reason and "--only" in reason and "measured" not in reason


def test_without_the_time_for_that_depth_it_is_undecided_and_says_how_deep_it_looked(tiny):
    verdict = compare(tiny.F16, cache_formats="q8_0", context=8192, time=0.01, **SMALL).models[1].verdict
    assert verdict.outcome == "undecided"
    assert "1,024 tokens deep, not the 8,192" in verdict.reason


def test_a_fact_is_recalled_only_if_greedy_decoding_gives_all_of_it_and_asking_changes_nothing(tiny):
    text, asked = list(range(3, 204)), [7, 8, 9]
    with ggufprobe.load(tiny.F16, gpu_layers=0) as loaded:
        first = int(loaded.logits(text[:100] + asked)[-1].argmax())
        second = int(loaded.logits(text[:100] + asked + [first])[-1].argmax())
    questions = [Passage([*asked, first, second], 2), Passage([*asked, first, (second + 1) % 320], 2)]

    def measure(questions):
        stretches = [(100, text[:101], questions), (200, text[100:], [])]
        with Model(tiny.F16, Settings(context=512, threads=1, gpu_layers=0)) as model:
            return Depths.measure(model, [Stretch(at, [ToScore(Passage(part, 90))], q) for at, part, q in stretches])

    with_questions, without = measure(questions), measure([])
    assert with_questions[0].recalled == 1
    surprises = [np.frombuffer(each[1].sections[0].sample[3], "<f4") for each in (with_questions, without)]
    assert surprises[0] == pytest.approx(surprises[1], abs=0.02)


def test_the_generated_text_does_not_repeat_and_refers_far_back():
    text = long_text(200_000)
    entries = text.split("\n\n")
    assert len(set(entries)) == len(entries) and text.startswith(long_text(1000))
    port = text[text.rindex("came home from ") :].split(",")[0].removeprefix("came home from ")
    assert text.index(f"for {port} with") < text.rindex("came home from ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 9000}, "trained on"),
        ({"depth": 2048, "context": 1024}, "Raise -c"),
        ({"depth": "512,513"}, "too near"),
    ],
)
def test_a_depth_that_cannot_be_reached_is_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        compare(tiny.F16, tiny.Q8_0, **SMALL, **options)
