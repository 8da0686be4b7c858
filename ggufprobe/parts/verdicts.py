"""The rule that turns measurements into a recommendation. It is pure: records in, records out."""

from collections.abc import Iterator, Sequence

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.base.intervals import SIGNIFICANCE
from ggufprobe.records.names import short_names
from ggufprobe.records.quality import Answers, Quality
from ggufprobe.records.record import Budget, Comparison, Entry, Outcome, Recommendation, Verdict

DEFAULT_MAX_KLD = 0.05
USELESS_SHARE = 0.1  # a reference that gets no more than this right has too little to lose
QUANTIZED_BELOW_BITS = 15.5
WORST_FIRST: list[Outcome] = ["fail", "undecided", "pass"]


def decide(
    entries: Sequence[Entry], comparisons: Sequence[Comparison], budget: Budget
) -> tuple[Recommendation, list[Verdict]]:
    """The smallest file that passes, and each file's verdict. The first entry is the reference."""
    reference = entries[0]
    verdicts = [_worst(list(_tests(entry, reference, budget))) for entry in entries]
    for entry, verdict in zip(entries, verdicts, strict=True):
        verdict.outdone_by = next((other.name for other in entries if _outdoes(other, entry, comparisons)), None)
    passing = [entry for entry, verdict in zip(entries, verdicts, strict=True) if verdict.outcome == "pass"]
    names = short_names([entry.name for entry in entries])
    if not passing:
        return Recommendation(None, "No file qualifies: none is shown to meet the budget."), verdicts
    chosen = min(passing, key=size_of)
    if chosen is not reference:
        reason = _case_for(chosen, reference, names, comparisons)
    elif any(entry.quality and (entry.quality.kld or entry.quality.answers) for entry in entries[1:]):
        reason = f"Keep {names[chosen.name]}: no smaller file is shown to meet the budget"
    else:
        return Recommendation(None, "No file is recommended: no candidate's KL or answers were measured."), verdicts
    if reference.file and (reference.file.bits_per_weight or 16) < QUANTIZED_BELOW_BITS:
        reason += f"; losses are relative to {names[reference.name]}, which is itself quantized and has its own"
    return Recommendation(chosen.name, reason + "."), verdicts


def size_of(entry: Entry) -> tuple[int, int]:
    """The file decides. Between settings of one file, the cache does."""
    return (entry.file and entry.file.tensor_bytes) or 0, (entry.memory and entry.memory.cache_bytes) or 0


def says_nothing(reference_right: int | None, total: int) -> bool:
    return reference_right is not None and reference_right <= USELESS_SHARE * total


def _worst(tests: list[Verdict]) -> Verdict:
    outcome = min((test.outcome for test in tests), key=WORST_FIRST.index)
    return Verdict(outcome, "; ".join(test.reason for test in tests if test.outcome == outcome))


def _tests(entry: Entry, reference: Entry, budget: Budget) -> Iterator[Verdict]:
    if entry.error:
        yield Verdict("fail", "the engine failed on it")
        return
    if budget.memory_bytes is not None:
        needed = entry.memory.needed_bytes if entry.memory else None
        outcome: Outcome = "undecided" if needed is None else "pass" if needed <= budget.memory_bytes else "fail"
        yield Verdict(outcome, f"it needs {units.size(needed)}, against a limit of {units.size(budget.memory_bytes)}")
    elif entry.memory and entry.memory.fits is False:
        yield Verdict("fail", "it does not fit in the memory available")
    if budget.min_tokens_per_s is not None:
        yield _bounded("decode speed", _decode_speed(entry), budget.min_tokens_per_s, at_most=False)
    if entry is reference:
        yield Verdict("pass", "it is the reference")
    else:
        yield from _quality_tests(entry.quality or Quality(), reference.quality or Quality(), budget)


def _quality_tests(quality: Quality, reference: Quality, budget: Budget) -> Iterator[Verdict]:
    answers = quality.answers
    if budget.max_lost is not None:
        yield _task(answers, reference.answers, budget.max_lost)
    elif answers and _net_loss(answers) > 0 and (answers.p_value or 0) < SIGNIFICANCE:
        yield Verdict("fail", f"on the built-in questions {_changes(answers)}")
    if budget.max_kld is not None and quality.different_model and budget.max_lost is None:
        yield Verdict("undecided", "it is another model, which KL cannot judge: give --examples")
    elif budget.max_kld is not None:
        yield _bounded("KL", quality.kld.mean if quality.kld else None, budget.max_kld, at_most=True)


def _bounded(what: str, estimate: Estimate | None, limit: float, *, at_most: bool) -> Verdict:
    if estimate is None or estimate.low is None or estimate.high is None:
        return Verdict("undecided", f"its {what} was not measured" + " with an interval" * (estimate is not None))
    low, high = units.figure(estimate.low, 2), units.figure(estimate.high, 2)
    stated = f"its {what} of {units.figure(estimate.value, 2)} ({low} to {high})"
    if estimate.high <= limit if at_most else estimate.low >= limit:
        return Verdict("pass", f"{stated} meets the limit of {limit:g}")
    if estimate.excludes(limit):
        return Verdict("fail", f"{stated} is {'over' if at_most else 'under'} the limit of {limit:g}")
    return Verdict("undecided", f"{stated} may be on either side of the limit of {limit:g}")


def _task(answers: Answers | None, reference: Answers | None, max_lost: int) -> Verdict:
    if not answers or not reference or answers.lost is None:
        return Verdict("undecided", "its answers were not compared with the reference's")
    if says_nothing(reference.right, reference.total) and says_nothing(answers.right, answers.total):
        return Verdict("undecided", f"the reference gets only {reference.right} of {reference.total} examples right")
    if _net_loss(answers) <= max_lost:
        return Verdict("pass", _changes(answers))
    if answers.p_value is None:
        return Verdict("undecided", f"{_changes(answers)}, and with no expected answers only reading them can tell")
    if answers.p_value < SIGNIFICANCE:
        return Verdict("fail", _changes(answers))
    return Verdict("undecided", f"{_changes(answers)}, too few to be sure of a loss")


def _net_loss(answers: Answers) -> int:
    return (answers.lost or 0) - (answers.gained or 0)


def _changes(answers: Answers) -> str:
    if answers.scored_against == "reference":
        return f"{answers.lost} of {answers.total} answers differ from the reference's"
    return f"it lost {answers.lost} of {answers.total} answers and gained {answers.gained}"


def _decode_speed(entry: Entry) -> Estimate | None:
    return next((row.tokens_per_s for row in entry.speed if row.phase == "decode"), None)


def decode_ratio(entry: Entry, baseline: Entry, comparisons: Sequence[Comparison]) -> tuple[float, bool] | None:
    """The paired ratio, and whether it can be told from 1."""
    for each in comparisons:
        if each.ratio and each.measure.startswith("tg") and {each.name, each.baseline} == {entry.name, baseline.name}:
            return each.ratio.value ** (1 if each.name == entry.name else -1), bool(each.distinguishable)
    return None


def _outdoes(other: Entry, entry: Entry, comparisons: Sequence[Comparison]) -> bool:
    """Smaller, measurably faster, and no worse by any test that was made."""
    ratio = decode_ratio(other, entry, comparisons)
    if size_of(other) >= size_of(entry) or not ratio or not ratio[1] or ratio[0] < 1:
        return False
    losses = [(_losses(other).get(test), loss) for test, loss in _losses(entry).items()]
    return bool(losses) and all(others is not None and others <= loss for others, loss in losses)


def _losses(entry: Entry) -> dict[str, float]:
    quality, losses = entry.quality or Quality(), {}
    if quality.kld and not quality.different_model:
        losses["kld"] = quality.kld.mean.value
    if quality.answers and quality.answers.lost is not None:
        losses["answers"] = _net_loss(quality.answers)
    return losses


def _case_for(chosen: Entry, reference: Entry, names: dict[str, str], comparisons: Sequence[Comparison]) -> str:
    gains, costs = [], []
    needed, before = (entry.memory and entry.memory.needed_bytes for entry in (chosen, reference))
    if needed and before:
        gains.append(f"{needed / before:.0%} of the memory of {names[reference.name]}")
    if ratio := decode_ratio(chosen, reference, comparisons):
        gains.append(f"{ratio[0]:.2f}x its decode speed" if ratio[1] else "no measurable change in decode speed")
    quality = chosen.quality or Quality()
    if quality.kld and not quality.different_model:
        costs.append(f"a KL of {units.figure(quality.kld.mean.value, 2)}")
    if (answers := quality.answers) and answers.lost is not None:
        net = _net_loss(answers)
        cost = f"a net loss of {net} in {answers.total} answers" if net > 0 else "no net loss of answers"
        costs.append(cost + f" ({answers.lost} lost, {answers.gained} gained)" * bool(answers.gained))
    return f"Run {names[chosen.name]}: {' and '.join(gains)}, with {' and '.join(costs)}"
