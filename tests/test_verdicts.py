"""The recommendation's rule, and the scoring that feeds it."""

import pytest
from made_records import near, timed

from ggufprobe.base import intervals
from ggufprobe.examples.example import Example
from ggufprobe.parts import answers, drift, odds
from ggufprobe.parts.verdicts import decide
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import Memory
from ggufprobe.records.quality import Answers, Kld, Quality
from ggufprobe.records.record import Budget, Comparison, Entry

BY_KL, BY_TASK = Budget(max_kld=0.05), Budget(max_lost=0)


def entry(name, bits, kld=None, lost=0, gained=0, right=30, speed=10, **others):
    divergence = kld and Kld(3000, near(kld, 0.2), near(0.9), kld, kld, kld, 10, near(1), "windows", 128, 3000)
    scored = Answers(40, right - lost + gained, lost, gained, intervals.sign_test(lost, gained))
    file, memory = FileFacts(tensor_bytes=bits * 100, bits_per_weight=bits), Memory(needed_bytes=bits * 110, fits=True)
    return Entry(
        name, file=file, memory=memory, speed=[timed(speed)], quality=Quality(divergence, answers=scored), **others
    )


@pytest.mark.parametrize(
    ("budget", "figures", "outcome"),
    [
        (BY_KL, {"kld": 0.04}, "pass"),
        (BY_KL, {"kld": 0.045}, "undecided"),
        (BY_KL, {"kld": 0.07}, "fail"),
        (BY_KL, {}, "undecided"),
        (BY_KL, {"kld": 0.01, "lost": 5, "gained": 2}, "pass"),
        (BY_KL, {"kld": 0.01, "lost": 8}, "fail"),
        (BY_KL, {"kld": 0.01, "gained": 8}, "pass"),
        (BY_KL, {"kld": 0.01, "error": "aborted"}, "fail"),
        (BY_TASK, {"kld": 9, "lost": 2, "gained": 2}, "pass"),
        (BY_TASK, {"lost": 1}, "undecided"),
        (BY_TASK, {"lost": 8}, "fail"),
        (Budget(max_lost=8), {"lost": 8}, "pass"),
        (Budget(max_lost=0, max_kld=0.05), {"kld": 9}, "fail"),
        (Budget(max_lost=0, memory_bytes=400), {}, "fail"),
        (Budget(max_lost=0, memory_bytes=440), {}, "pass"),
        (Budget(max_lost=0, min_tokens_per_s=10), {"speed": 9}, "fail"),
        (Budget(max_lost=0, min_tokens_per_s=10), {"speed": 10.1}, "undecided"),
        (Budget(max_lost=0, min_tokens_per_s=10), {"speed": 11}, "pass"),
    ],
)
def test_each_outcome(budget, figures, outcome):
    recommendation, verdicts = decide([entry("F16", 16), entry("Q4", 4, **figures)], [], budget)
    assert verdicts[1].outcome == outcome
    assert (recommendation.name == "Q4") == (outcome == "pass")


def test_the_smallest_that_passes_is_chosen_with_its_gains_and_costs():
    entries = [entry("F16", 16), entry("Q8", 8, 0.001), entry("Q2", 2, 0.5), entry("Q5", 5, 0.02, lost=1)]
    recommendation, _ = decide(entries, [Comparison("Q5", "F16", "tg128", near(2), distinguishable=True)], BY_KL)
    assert recommendation.reason == (
        "Run Q5: 31% of the memory of F16 and 2.00x its decode speed, "
        "with a KL of 0.020 and a net loss of 1 in 40 answers."
    )


def test_losses_that_gains_make_up_for_are_still_in_the_headline():
    recommendation, _ = decide([entry("F16", 16), entry("Q2", 2, lost=3, gained=10)], [], BY_TASK)
    assert recommendation.reason.endswith("no net loss of answers (3 lost, 10 gained).")


def test_nothing_qualifies_when_the_reference_is_over_the_budget_too():
    recommendation, _ = decide([entry("F16", 16), entry("Q2", 2, 0.5)], [], Budget(0.05, memory_bytes=1000))
    assert (recommendation.name, recommendation.reason[:17]) == (None, "No file qualifies")


def test_a_reference_that_gets_nothing_right_passes_no_file():
    _, verdicts = decide([entry("F16", 16, right=1), entry("Q4", 4, right=1)], [], BY_TASK)
    assert verdicts[1].outcome == "undecided"


@pytest.mark.parametrize(("kld", "apart", "outdone_by"), [(0.01, True, "Q5"), (0.03, True, None), (0.01, False, None)])
def test_a_file_that_is_larger_slower_and_no_better(kld, apart, outdone_by):
    faster = Comparison("Q5", "Q6", "tg128", near(1.2), distinguishable=apart)
    _, verdicts = decide([entry("F16", 16), entry("Q6", 6, 0.02), entry("Q5", 5, kld)], [faster], BY_KL)
    assert [verdict.outdone_by for verdict in verdicts] == [None, outdone_by, None]


def test_the_sign_test():
    assert round(intervals.sign_test(5, 2), 2) == 0.45
    assert intervals.sign_test(6, 0) == pytest.approx(2 / 2**6)
    assert intervals.sign_test(0, 0) == intervals.sign_test(3, 3) == 1
    factor = 1 + intervals.more_examples_needed(5, 2, 40) / 40
    assert intervals.sign_test(round(5 * factor), round(2 * factor)) < 0.05 < intervals.sign_test(10, 4)


@pytest.mark.parametrize(("reference_cut_off", "change"), [(False, "lost"), (True, None)])
def test_a_cut_off_answer_is_lost_where_the_reference_finished(reference_cut_off, change):
    examples = [Example([{"role": "user", "content": "2+2?"}], "4")]
    looping, reference = answers.Reply("4 4 4", "4 4 4", True), answers.Reply("4", "4", reference_cut_off)
    scored = answers.score(examples, [looping], [reference], str.startswith, built_in=False)
    assert (scored.cut_off, scored.details[0].change) == (1, change)


@pytest.mark.parametrize(("retold", "beyond"), [("abcdefgh", True), ("abcdefX", True), ("abX", False)])
def test_drift_within_the_control_is_not_blamed_on_rounding(retold, beyond):
    reference = drift.Writing(["abcdZZZZ"], ["abcdZZZZ"])
    found = drift.compare_drift(["p"], 8, drift.Writing(["abcdefgh"], [retold]), reference)
    assert (found.median_same_characters, found.beyond_control) == (4, beyond)


@pytest.mark.parametrize(("top", "rival", "tie"), [(0.30, 0.26, True), (0.9, 0.5, False), (0.1, 0.01, False)])
def test_near_ties(top, rival, tie):
    assert odds.is_near_tie(top, rival) is tie
