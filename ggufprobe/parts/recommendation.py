"""Which file to run, from each file's verdict. It is pure, so a saved run can be judged again."""

from collections.abc import Sequence

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.parts.verdicts import beats_commonest, deciding_kld, decode_speed, has_kld_at_depth, verdict_of
from ggufprobe.records.names import short_names
from ggufprobe.records.quality import Answers, Quality
from ggufprobe.records.record import Budget, Comparison, Entry, Recommendation, Record

QUANTIZED_BELOW_BITS = 15.5


def judged(record: Record, budget: Budget) -> Record:
    """The record of a `compare` with its verdicts and recommendation. The first entry is the reference."""
    entries = []
    for entry in record.models:
        better = next((other.name for other in record.models if _outdoes(other, entry, record.comparisons)), None)
        entries.append(replace(entry, verdict=replace(verdict_of(entry, record.models[0], budget), outdone_by=better)))
    return replace(
        record,
        models=entries,
        budget=budget,
        recommendation=_recommend(entries, record.comparisons, budget),
        passed=len(entries) > 1 and all(map(_passes, entries[1:])),
    )


def size_of(entry: Entry) -> tuple[int, int]:
    """The file decides. Between settings of one file, the cache does."""
    return (entry.file and entry.file.tensor_bytes) or 0, (entry.memory and entry.memory.cache_bytes) or 0


def _passes(entry: Entry) -> bool:
    return entry.verdict is not None and entry.verdict.outcome == "pass"


def _recommend(entries: Sequence[Entry], comparisons: Sequence[Comparison], budget: Budget) -> Recommendation:
    reference, names = entries[0], short_names([entry.name for entry in entries])
    name = names[reference.name]
    if len(entries) == 1:
        return Recommendation(None, f"{name} was measured alone, as a reference for other files.")
    passing = [entry for entry in entries if _passes(entry)]
    if not passing:
        return Recommendation(
            None, f"No file qualifies: none is shown both to run within the limits and to match {name}."
        )
    chosen = min(passing, key=lambda entry: (size_of(entry), -(decode_speed(entry) or Estimate(0)).value))
    if chosen is not reference:
        sentences = [_case_for(chosen, reference, names, comparisons, budget)]
    elif len(passing) > 1:
        sentences = [f"Keep {name}: the other files that pass are no smaller, and were not measured to be faster."]
    elif any(each.quality and (deciding_kld(each.quality, budget) or each.quality.answers) for each in entries[1:]):
        sentences = [f"Keep {name}: nothing else is shown to be as good."]
    elif any(each.quality and has_kld_at_depth(each.quality) for each in entries[1:]):
        return Recommendation(None, "No file is recommended: KL at depth alone passes none. Add kld to --only.")
    else:
        return Recommendation(None, "No file is recommended: no candidate's KL or answers were measured.")
    answers = reference.quality.answers if reference.quality else None
    if budget.basis == "examples" and answers and answers.right != answers.total and _is_weak(answers):
        sentences.append(f"But {name} itself gets only {answers.right} of your {answers.total} examples right.")
    coarser = any(size_of(entry)[0] < size_of(reference)[0] for entry in entries)
    if coarser and reference.file and (reference.file.bits_per_weight or 16) < QUANTIZED_BELOW_BITS:
        sentences.append(f"Losses are relative to {name}, which is itself quantized.")
    return Recommendation(chosen.name, " ".join(sentences))


def _is_weak(answers: Answers) -> bool:
    return answers.commonest_count is not None and not beats_commonest(answers)


def _decode_ratio(entry: Entry, baseline: Entry, comparisons: Sequence[Comparison]) -> Estimate | None:
    """From paired slices."""
    tests = {row.test for row in entry.speed if row.phase == "decode"}
    for each in comparisons:
        if each.ratio and each.measure in tests and {each.name, each.baseline} == {entry.name, baseline.name}:
            ratio = each.ratio
            ends = [] if ratio.low is None or ratio.high is None else [1 / ratio.high, 1 / ratio.low]
            return ratio if each.name == entry.name else Estimate(1 / ratio.value, *ends)
    return None


def _outdoes(other: Entry, entry: Entry, comparisons: Sequence[Comparison]) -> bool:
    """Smaller, measurably faster, and no worse by any test that was made."""
    ratio = _decode_ratio(other, entry, comparisons)
    if size_of(other) >= size_of(entry) or not ratio or not ratio.excludes(1) or ratio.value < 1:
        return False
    losses = [(_losses(other).get(test), loss) for test, loss in _losses(entry).items()]
    return bool(losses) and all(others is not None and others <= loss for others, loss in losses)


def _losses(entry: Entry) -> dict[str, float]:
    quality, losses = entry.quality or Quality(), {}
    for name, kld in [("kld", quality.kld), ("reply_kld", quality.reply_kld)]:
        if kld and not quality.different_model:
            losses[name] = kld.mean.value
    if quality.answers and quality.answers.net_loss is not None:
        losses["answers"] = quality.answers.net_loss + quality.answers.possibly_lost
    return losses


def _case_for(
    chosen: Entry, reference: Entry, names: dict[str, str], comparisons: Sequence[Comparison], budget: Budget
) -> str:
    gains, costs, quality = [], [], chosen.quality or Quality()
    needed, before = (entry.memory and entry.memory.needed_bytes for entry in (chosen, reference))
    if needed and before:
        gains.append(f"{needed / before:.0%} of the memory of {names[reference.name]}")
    elif size_of(reference)[0]:
        gains.append(f"{size_of(chosen)[0] / size_of(reference)[0]:.0%} of the size of {names[reference.name]}")
    if ratio := _decode_ratio(chosen, reference, comparisons):
        unsure = "" if ratio.low is None or ratio.excludes(1) else f" ({ratio.low:.2f} to {ratio.high:.2f})"
        gains.append(f"{ratio.value:.2f}x{unsure} its decode speed")
    if (kld := deciding_kld(quality, budget)) and not quality.different_model:
        costs.append(
            f"a KL of {units.figure(kld.mean.value, 2)}{' on the replies' if budget.basis == 'replies' else ''}"
        )
    if quality.depths and (deepest := quality.depths[-1]).kld and not quality.different_model:
        costs.append(f"a KL of {units.figure(deepest.kld.mean.value, 2)} at a depth of {deepest.depth:,}")
    costs += _cost_in_answers(quality, reference.quality or Quality())
    return f"Run {names[chosen.name]}: {' and '.join(gains)}, with {' and '.join(costs)}."


def _cost_in_answers(quality: Quality, reference: Quality) -> list[str]:
    """Nothing is claimed where the reference had no right answer to lose, or unclear replies may hide a loss."""
    answers = quality.answers
    if not answers or answers.net_loss is None or not reference.answers or not reference.answers.right:
        return []
    changes = f" ({answers.lost} lost, {answers.gained} gained)" if answers.gained else ""
    if answers.net_loss > 0:
        hidden = f", and unclear replies may hide {answers.possibly_lost} more" if answers.possibly_lost else ""
        return [f"a net loss of {answers.net_loss} in {answers.total} answers{changes}{hidden}"]
    if answers.net_loss + answers.possibly_lost > 0:
        return [f"no clear loss of answers ({answers.possibly_lost} unclear)"]
    return [f"no net loss of answers{changes}"]
