"""The recommendation's rule, and the scoring that feeds it."""

import pytest
from made_records import near, timed

from ggufprobe import Record, to_text
from ggufprobe.base import intervals
from ggufprobe.base.estimate import Estimate
from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import judge_for
from ggufprobe.parts import drift, odds
from ggufprobe.parts.answers import Reply, score
from ggufprobe.parts.recommendation import judged
from ggufprobe.parts.verdicts import budget_for
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import Memory
from ggufprobe.records.quality import Answers, Kld, Quality
from ggufprobe.records.record import Comparison, Entry


def limits(basis, max_kld=None, max_lost=None, margin=None, min_speed=None, memory=None):
    return budget_for(basis, max_kld, max_lost, margin, min_speed, memory)


BY_KL, BY_TASK, BY_REPLIES = limits("text"), limits("examples"), limits("replies")


def divergence(kld):
    return kld and Kld(3000, near(kld, 0.2), near(0.9), kld, kld, kld, 10, near(1), "windows", 128, 3000)


def entry(name, bits, kld=None, lost=0, gained=0, *, right=30, total=40, speed=10, error=None, **more):
    reply_kld, other = divergence(more.pop("reply_kld", None)), more.pop("different_model", False)
    more = {"commonest_count": total // 4, "source": "examples"} | more
    scored = Answers(total, right - lost + gained, lost, gained, intervals.sign_test(lost, gained), **more)
    file, memory = FileFacts(tensor_bytes=bits * 100, bits_per_weight=bits), Memory(needed_bytes=bits * 110, fits=True)
    quality = Quality(divergence(kld), answers=scored, reply_kld=reply_kld, different_model=other)
    return Entry(name, error, file=file, memory=memory, speed=[timed(speed)], quality=quality)


def judge(entries, budget, comparisons=()):
    return judged(Record(command="compare", models=entries, comparisons=list(comparisons)), budget)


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
        (BY_KL, {"kld": 0.01, "different_model": True}, "undecided"),
        (BY_TASK, {"kld": 9}, "pass"),
        (BY_TASK, {"kld": 9, "total": 3, "right": 3}, "undecided"),
        (BY_TASK, {"kld": 0.01, "total": 3, "right": 3}, "pass"),
        (BY_TASK, {"kld": 9, "lost": 3, "gained": 3}, "undecided"),
        (BY_TASK, {"kld": 0.01, "lost": 1}, "undecided"),
        (BY_TASK, {"kld": 0.01, "lost": 8}, "fail"),
        (BY_TASK, {"kld": 0.01, "possibly_lost": 20}, "undecided"),
        (BY_TASK, {"kld": 0.01, "unclear": 20}, "pass"),
        (BY_TASK, {"kld": 0.01, "unasked": 5}, "undecided"),
        (BY_TASK, {"different_model": True}, "pass"),
        (limits("examples", max_lost=8), {"lost": 8}, "undecided"),
        (limits("examples", max_lost=8, margin=40), {"lost": 8}, "pass"),
        (limits("examples", max_kld=0.05), {"kld": 9}, "fail"),
        (limits("questions"), {}, "pass"),
        (BY_REPLIES, {"kld": 9, "reply_kld": 0.01}, "pass"),
        (BY_REPLIES, {"kld": 0.01, "reply_kld": 0.1}, "fail"),
        (BY_REPLIES, {"kld": 0.01}, "undecided"),
        (limits("examples", memory="400B"), {}, "fail"),
        (limits("examples", memory="440B"), {}, "pass"),
        (limits("examples", min_speed=10), {"speed": 9}, "fail"),
        (limits("examples", min_speed=10), {"speed": 10.1}, "undecided"),
        (limits("examples", min_speed=10), {"speed": 11}, "pass"),
    ],
)
def test_each_outcome(budget, figures, outcome):
    record = judge([entry("F16", 16), entry("Q4", 4, **figures)], budget)
    assert record.models[1].verdict.outcome == outcome
    assert (record.recommendation.name == "Q4") == record.passed == (outcome == "pass")


def test_a_verdict_says_what_the_examples_rule_out_and_what_would_decide():
    def reason(total):
        entries = [entry(name, bits, total=total, right=total) for name, bits in [("F16", 16), ("Q4", 4)]]
        return judge(entries, BY_TASK).models[1].verdict.reason

    assert reason(30).endswith("30 examples rule out a loss above 10 points")
    assert "above 26 points only; about 29 in all would" in reason(10)


@pytest.mark.parametrize(("right", "commonest"), [(1, 1), (20, 20), (24, 20)])
def test_a_reference_no_better_than_the_commonest_answer_passes_no_file(right, commonest):
    entries = [entry(name, bits, right=right, commonest_count=commonest) for name, bits in [("F16", 16), ("Q4", 4)]]
    record = judge(entries, BY_TASK)
    assert record.models[1].verdict.outcome == "undecided"
    assert "commonest answer" in record.models[1].verdict.reason
    assert f"itself gets only {right} of your 40" in record.recommendation.reason


def test_the_smallest_that_passes_is_chosen_with_its_gains_and_costs():
    entries = [entry("F16", 16), entry("Q8", 8, 0.001), entry("Q2", 2, 0.5), entry("Q5", 5, 0.02, lost=1)]
    assert judge(entries, BY_KL, [Comparison("Q5", "F16", "tg128", near(2))]).recommendation.reason == (
        "Run Q5: 31% of the memory of F16 and 2.00x its decode speed, "
        "with a KL of 0.020 and a net loss of 1 in 40 answers."
    )


def test_a_ratio_with_a_wide_interval_is_still_given():
    wide = Comparison("Q8", "F16", "tg128", Estimate(1.66, 0.9, 3.1), distinguishable=False)
    record = judge([entry("F16", 16), entry("Q8", 8, 0.001)], BY_KL, [wide])
    assert "1.66x (0.90 to 3.10) its decode speed" in record.recommendation.reason


def test_among_passing_entries_of_one_size_the_fastest_wins():
    entries = [entry("F16", 16), entry("slow", 8, 0.001, speed=10), entry("fast", 8, 0.002, speed=20)]
    assert judge(entries, BY_KL).recommendation.name == "fast"


def test_a_reference_alone_passes_no_check():
    assert judge([entry("F16", 16)], BY_KL).passed is False


def test_a_small_loss_in_the_headline_does_not_hide_unclear_replies():
    record = judge([entry("F16", 16), entry("Q4", 4, 0.02, lost=2, gained=1, possibly_lost=8)], BY_KL)
    assert record.recommendation.reason.endswith("(2 lost, 1 gained), and unclear replies may hide 8 more.")


def test_losses_that_gains_make_up_for_are_still_in_the_headline():
    record = judge([entry("F16", 16), entry("Q2", 2, lost=3, gained=10)], BY_TASK)
    assert record.recommendation.reason.endswith("no net loss of answers (3 lost, 10 gained).")


def test_nothing_is_claimed_of_answers_when_the_reference_had_none_right():
    record = judge([entry("F16", 16, right=0), entry("Q8", 8, 0.001, right=0)], BY_KL)
    assert record.recommendation.reason.endswith("with a KL of 0.0010.")
    assert "the model is the problem" not in to_text(record, details=True)


def test_nothing_qualifies_when_the_reference_is_over_the_budget_too():
    chosen = judge([entry("F16", 16), entry("Q2", 2, 0.5)], limits("text", memory="1000B")).recommendation
    assert (chosen.name, chosen.reason[:17]) == (None, "No file qualifies")


@pytest.mark.parametrize(("kld", "ratio", "outdone_by"), [(0.01, 1.2, "Q5"), (0.03, 1.2, None), (0.01, 1.01, None)])
def test_a_file_that_is_larger_slower_and_no_better(kld, ratio, outdone_by):
    entries = [entry("F16", 16), entry("Q6", 6, 0.02), entry("Q5", 5, kld)]
    record = judge(entries, BY_KL, [Comparison("Q5", "Q6", "tg128", near(ratio, 0.05))])
    assert [each.verdict.outdone_by for each in record.models] == [None, outdone_by, None]


def test_the_sign_test():
    assert round(intervals.sign_test(5, 2), 2) == 0.45
    assert intervals.sign_test(6, 0) == pytest.approx(2 / 2**6)
    assert intervals.sign_test(0, 0) == intervals.sign_test(3, 3) == 1
    factor = 1 + intervals.more_examples_needed(5, 2, 40) / 40
    assert intervals.sign_test(round(5 * factor), round(2 * factor)) < 0.05 < intervals.sign_test(10, 4)


def scored(expected, texts, reference=None, cut_off=(False, False)):
    examples = [Example([{"role": "user", "content": "Well?"}], each) for each in expected]
    new, old = (
        [Reply(text, [], cut) for text in each or []] for each, cut in zip((texts, reference), cut_off, strict=True)
    )
    return score(examples, new, old or None, judge_for("auto", examples))


@pytest.mark.parametrize("cut_off", [(True, False), (False, True)])
def test_a_cut_off_reply_is_scored_alike_on_both_sides(cut_off):
    wordy = "The capital of France is Paris. It lies on the Seine, and"
    found = scored(["Paris"], [wordy], [wordy.replace("lies", "is")], cut_off)
    assert (found.right, found.lost, found.gained, found.possibly_lost) == (1, 0, 0, 0)


def test_loops_are_counted_apart():
    found = scored(["Paris"], ["the city of " * 30], ["Paris"], (True, False))
    assert (found.cut_off, found.loops, found.lost) == (1, 1, 1)


@pytest.mark.parametrize(
    ("reference", "reply", "possibly_lost"),
    [("5", "4 or 5", 1), ("4 or 5", "4", 1), ("4 or 5", "5 or 6", 1), ("4 or 5", "4 or 5", 0), ("4", "4 or 5", 0)],
)
def test_an_unclear_reply_counts_against_a_pass_and_never_as_lost(reference, reply, possibly_lost):
    found = scored(["5"], [reply], [reference])
    assert (found.lost, found.gained, found.possibly_lost) == (0, 0, possibly_lost)


def test_labels_are_counted_beside_the_commonest():
    found = scored(["billing"] * 4 + ["bug"] * 2, ["billing"] * 6)
    assert (found.commonest, found.commonest_count) == ("billing", 4)
    counts = {label: (each.expected, each.given, each.right) for label, each in found.labels.items()}
    assert counts == {"billing": (4, 6, 4), "bug": (2, 0, 0)}


def written(text, retold):
    return [drift.Written([], 8, [], text, retold)]


@pytest.mark.parametrize(("retold", "beyond"), [("abcdefgh", True), ("abcdefX", True), ("abX", False)])
def test_drift_within_the_control_is_not_blamed_on_rounding(retold, beyond):
    found = drift.compare_drift(["p"], written("abcdefgh", retold), written("abcdZZZZ", "abcdZZZZ"))
    assert (found.median_same_characters, found.beyond_control) == (4, beyond)


def test_drift_claims_nothing_of_empty_texts_or_of_texts_that_part_at_once():
    assert drift.compare_drift(["p"], written("", ""), written("", "")).identical is None
    assert drift.compare_drift(["p"], written("abc", "X"), written("Zbc", "Zbc")).beyond_control is None


@pytest.mark.parametrize(("top", "rival", "tie"), [(0.30, 0.26, True), (0.9, 0.5, False), (0.1, 0.01, False)])
def test_near_ties(top, rival, tie):
    assert odds.is_near_tie(top, rival) is tie
