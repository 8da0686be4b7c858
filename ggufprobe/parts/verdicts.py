"""The rule by which a file passes, fails or is undecided. It is pure, and needs only the record."""

from collections.abc import Iterator, Sequence

from ggufprobe.base import intervals, options, units
from ggufprobe.base.errors import InputError
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.quality import Answers, Kld, KldLimit, Quality
from ggufprobe.records.record import Basis, Budget, Entry, Outcome, Verdict

DEFAULT_MAX_KLD = 0.05
DEFAULT_MARGIN_POINTS = 10.0
WORST_FIRST: list[Outcome] = ["fail", "undecided", "pass"]
MORE_KLD: dict[KldLimit | None, str] = {
    "time": "a longer --time",
    "tokens": "more --tokens",
    "text": "a longer --text",
    "prompts": "more prompts",
    "saved_reference": "a reference that is saved with more tokens",
    None: "scoring more tokens",
}


def budget_for(
    basis: Basis,
    max_kld: float | None,
    max_lost: int | None,
    margin: float | None,
    min_speed: float | None,
    memory: int | str | None,
) -> Budget:
    """The limits that were given, checked, and the defaults for the others."""
    options.within(max_kld, "--max-kld", 0, 1000)
    options.within(max_lost, "--max-lost", 0, 10**6)
    options.within(margin, "--margin", 0, 100)
    options.within(min_speed, "--min-speed", 0, 10**12)
    by_answers = basis in ("examples", "questions")
    if max_lost is not None and basis == "text":
        raise InputError("--max-lost counts answers lost on your own examples. Add --examples FILE, or use --max-kld.")
    if margin is not None and not by_answers:
        raise InputError(
            "--margin bounds the loss of expected answers. Add --examples that have some, or use --max-kld."
        )
    passing_kld = DEFAULT_MAX_KLD if max_kld is None else max_kld
    return Budget(
        max_kld=max_kld if by_answers else passing_kld,
        max_lost=0 if max_lost is None and by_answers else max_lost,
        min_tokens_per_s=min_speed,
        memory_bytes=options.byte_count(memory, "--memory"),
        passing_kld=passing_kld,
        margin_points=(DEFAULT_MARGIN_POINTS if margin is None else margin) if by_answers else None,
        basis=basis,
    )


def verdict_of(entry: Entry, reference: Entry, budget: Budget) -> Verdict:
    if entry.error:
        return Verdict("fail", "the engine failed on it")
    quality = entry.quality or Quality()
    if quality.saved_reference:
        return Verdict("undecided", "it is a saved reference, and was not run here")
    if entry is reference:
        return _worst([*_on_this_machine(entry, budget), Verdict("pass", "it is the reference")])
    by_quality = _by_quality(quality, reference.quality or Quality(), budget)
    return _worst([*_on_this_machine(entry, budget), *_at_depth(entry, reference, budget), by_quality])


def deciding_kld(quality: Quality, budget: Budget) -> Kld | None:
    return quality.reply_kld if budget.basis == "replies" else quality.kld


def has_kld_at_depth(quality: Quality) -> bool:
    return any(at.kld for at in quality.depths or [])


def more_kld_could_decide(entry: Entry, reference: Entry, budget: Budget) -> bool:
    quality = entry.quality or Quality()
    if entry.error or quality.different_model or (kld := deciding_kld(quality, budget)) is None:
        return False
    if _bounded("", kld.mean, _passing_kld(budget), at_most=True).outcome != "undecided":
        return False
    could_change = budget.max_kld is not None or not _lost_too_many(quality.answers, budget)
    return could_change and _by_quality(quality, reference.quality or Quality(), budget).outcome == "undecided"


def decode_speed(entry: Entry) -> Estimate | None:
    return row.tokens_per_s if (row := entry.first_speed("decode")) else None


def _worst(tests: Sequence[Verdict]) -> Verdict:
    outcome = min((test.outcome for test in tests), key=WORST_FIRST.index)
    return Verdict(outcome, ". Also, ".join(test.reason for test in tests if test.outcome == outcome))


def _on_this_machine(entry: Entry, budget: Budget) -> Iterator[Verdict]:
    if budget.memory_bytes is not None:
        needed = entry.memory.needed_bytes if entry.memory else None
        outcome: Outcome = "undecided" if needed is None else "pass" if needed <= budget.memory_bytes else "fail"
        yield Verdict(outcome, f"it needs {units.size(needed)}, against a limit of {units.size(budget.memory_bytes)}")
    elif entry.memory and entry.memory.fits is False:
        yield Verdict("fail", "it does not fit in the memory available")
    if budget.min_tokens_per_s is not None:
        yield _bounded("its decode speed", decode_speed(entry), budget.min_tokens_per_s, at_most=False)


def _at_depth(entry: Entry, reference: Entry, budget: Budget) -> Iterator[Verdict]:
    """Another cache type costs more as the context fills, so it is judged at the depth of -c."""
    if not entry.settings or not reference.settings or entry.settings.cache_types == reference.settings.cache_types:
        return
    trained = reference.file.trained_context if reference.file else None
    needed = min(filter(None, [entry.settings.context, trained]), default=0)
    scored = [(at.depth, at.kld.mean) for at in (entry.quality and entry.quality.depths) or [] if at.kld]
    if entry.quality and entry.quality.different_model:
        yield Verdict("undecided", "its cache can be judged only against a reference of its own model")
    elif deep_enough := [(depth, kld) for depth, kld in scored if depth >= needed]:
        depth, kld = deep_enough[0]
        verdict = _bounded(f"{depth:,} tokens deep, its KL", kld, _passing_kld(budget), at_most=True)
        remedy = ", and a --max-kld outside that range would decide it" if verdict.outcome == "undecided" else ""
        yield Verdict(verdict.outcome, verdict.reason + remedy)
    elif scored:
        looked = f"its cache was tested {scored[-1][0]:,} tokens deep, not the {needed:,} of -c"
        yield Verdict("undecided", f"{looked}; a longer --time, or -d {needed}, would decide it")
    else:
        yield Verdict("undecided", f"its cache was not tested at depth; -d {needed} would decide it")


def _by_quality(quality: Quality, reference: Quality, budget: Budget) -> Verdict:
    """Either route passes a file, unless its answers or its KL fail it."""
    answers, by_kld = quality.answers, _by_kld(quality, budget)
    failures = [by_kld] if by_kld.outcome == "fail" and budget.max_kld is not None else []
    if answers and _has_lost_answers(answers, budget):
        failures.append(Verdict("fail", f"{_changes(answers)}, which is too many to be chance"))
    if failures:
        return _worst(failures)
    if budget.basis == "text":
        return by_kld
    if budget.basis == "replies":
        if by_kld.outcome == "pass" and _says_nothing(reference.answers):
            return Verdict(
                "undecided", "the reference's replies are all empty; prompts that it answers would decide it"
            )
        if by_kld.outcome == "pass" and (problem := _lost_too_many(answers, budget)):
            return Verdict("undecided", f"{by_kld.reason}, but {problem}")
        return by_kld
    if problem := _lost_too_many(answers, budget):
        return Verdict("undecided", problem)
    assert answers
    by_examples = _by_examples(answers, reference.answers, budget)
    if by_examples.outcome == "pass":
        return by_examples
    if by_kld.outcome == "pass":
        return Verdict("pass", f"{by_kld.reason}, and {_changes(answers)}")
    measured = quality.kld is not None and not quality.different_model
    return Verdict("undecided", by_examples.reason + (f"; {by_kld.reason}" if measured else ""))


def _says_nothing(answers: Answers | None) -> bool:
    return answers is not None and {each.text for each in answers.details} == {""}


def _passing_kld(budget: Budget) -> float:
    assert budget.passing_kld is not None, "a budget that `budget_for` did not make"
    return budget.passing_kld


def _by_kld(quality: Quality, budget: Budget) -> Verdict:
    kld, on_replies = deciding_kld(quality, budget), budget.basis == "replies"
    what = "its KL on the replies" if on_replies else "its KL"
    verdict = _bounded(what, kld.mean if kld else None, _passing_kld(budget), at_most=True)
    if quality.different_model and not (budget.basis == "examples" and verdict.outcome == "fail"):
        return Verdict("undecided", "it is another model, which KL cannot judge; --examples with expected answers can")
    if not kld and not on_replies and has_kld_at_depth(quality):
        return Verdict("undecided", "its KL at depth cannot pass it; KL on the text (kld in --only) would decide it")
    if kld and verdict.outcome == "undecided":
        return Verdict("undecided", f"{verdict.reason}, and {MORE_KLD[kld.limited_by]} would decide that")
    return verdict


def _bounded(what: str, estimate: Estimate | None, limit: float, *, at_most: bool) -> Verdict:
    if estimate is None:
        return Verdict("undecided", f"{what} was not measured")
    if estimate.low is None or estimate.high is None:
        return Verdict("undecided", f"{what} of {units.figure(estimate.value, 2)} rests on one sample")
    low, high = units.figure(estimate.low, 2), units.figure(estimate.high, 2)
    stated = f"{what} of {units.figure(estimate.value, 2)} ({low} to {high})"
    if estimate.high <= limit if at_most else estimate.low >= limit:
        return Verdict("pass", f"{stated} meets the limit of {limit:g}")
    if estimate.excludes(limit):
        return Verdict("fail", f"{stated} is {'over' if at_most else 'under'} the limit of {limit:g}")
    return Verdict("undecided", f"{stated} may be on either side of the limit of {limit:g}")


def _has_lost_answers(answers: Answers, budget: Budget) -> bool:
    """Unclear replies play no part in a failure."""
    if answers.p_value is None or answers.net_loss is None:
        return False
    return answers.net_loss > (budget.max_lost or 0) and answers.p_value < intervals.SIGNIFICANCE


def _lost_too_many(answers: Answers | None, budget: Budget) -> str | None:
    """Why the net loss is not shown to be within `--max-lost`, and what would decide it."""
    if budget.max_lost is None:
        return None
    if not answers or answers.net_loss is None:
        return "its answers were not compared with the reference's"
    if answers.unasked:
        return f"{units.counted(answers.unasked, 'example')} were not asked, so run it again"
    if answers.net_loss > budget.max_lost and answers.scored_against == "reference":
        return f"{_changes(answers)}, where --max-lost allows {budget.max_lost}; only reading them can tell"
    if answers.net_loss > budget.max_lost:
        more = answers.more_examples_needed
        advice = f"about {_rounded(more)} more examples would show a real one" if more else "more examples would tell"
        return (
            f"{_changes(answers)}, too few to be sure of a loss; {advice}, "
            f"and --max-lost {answers.net_loss + answers.possibly_lost} would allow it"
        )
    if answers.net_loss + answers.possibly_lost > budget.max_lost:
        remedy = "a higher --max-tokens" if answers.cut_off > answers.loops else "a stricter --match"
        return (
            f"{_changes(answers)}, but unclear replies may hide {answers.possibly_lost} more lost; "
            f"asking for the answer alone, or {remedy}, would decide it"
        )
    return None


def _by_examples(answers: Answers, reference: Answers | None, budget: Budget) -> Verdict:
    assert budget.margin_points is not None and answers.lost is not None and answers.gained is not None
    if not reference or not beats_commonest(reference):
        return Verdict("undecided", _weak_reference(reference))
    lost, margin = answers.lost + answers.possibly_lost, budget.margin_points / 100
    bound = intervals.most_net_loss(lost, answers.gained, answers.total)
    if bound <= margin:
        return Verdict("pass", f"{_changes(answers)}, and {units.ruled_out(answers.total, bound)}")
    needed = intervals.examples_to_rule_out(margin, lost, answers.gained, answers.total)
    advice = f"about {_rounded(needed)} in all would" if needed else "no number of such examples would"
    return Verdict(
        "undecided",
        f"{_changes(answers)}, but {units.ruled_out(answers.total, bound)} only; "
        f"{advice} rule out the --margin of {budget.margin_points:g}",
    )


def beats_commonest(answers: Answers) -> bool:
    """Whether a file is clearly better than always giving the commonest answer."""
    if answers.right is None or answers.commonest_count is None:
        return False
    return intervals.least_share(answers.right, answers.total) > answers.commonest_count / answers.total


def _weak_reference(reference: Answers | None) -> str:
    if not reference or reference.commonest_count is None:
        return "the reference's answers were not set against the commonest answer"
    if reference.tools_unseen:
        remedy = "its chat template never showed it the tools"
    elif 2 * (reference.cut_off - reference.loops) >= reference.total:
        remedy = f"{reference.cut_off} of its replies were cut off, so raise --max-tokens"
    else:
        remedy = "more examples, or ones that it can answer, would decide it"
    return (
        f"the reference gets {reference.right} of {reference.total} right, which is not clearly better than the "
        f"{reference.commonest_count} for always giving the commonest answer; {remedy}"
    )


def _changes(answers: Answers) -> str:
    if answers.scored_against == "reference":
        return f"{answers.lost} of {answers.total} replies differ from the reference's"
    kind = "built-in answers" if answers.source == "built-in" else "answers"
    return f"it lost {answers.lost} of {answers.total} {kind} and gained {answers.gained}"


def _rounded(count: int) -> str:
    return f"{float(f'{count:.2g}'):,.0f}"
