"""Each file's answers: those that changed, the counts, and what the examples can show."""

from collections.abc import Callable, Iterator

from ggufprobe.base.intervals import SIGNIFICANCE
from ggufprobe.base.units import UNKNOWN, counted, figure, ruled_out
from ggufprobe.records.quality import Answer, Answers
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Items, Paragraph
from ggufprobe.render.quality.shared import (
    MOST_PROMPTS,
    Names,
    alike_pairs,
    first_few,
    more,
    quoted,
    sections_of,
    side_by_side,
)
from ggufprobe.render.views import cells

BRIEF_ANSWERS = 3  # for each file
BRIEF_LABELS = 10
MOST_GROUPS = 8
FEW_RIGHT_SHARE = 0.1  # a reference that gets no more than this right has too little to lose
PROMPT_CHARACTERS = 400


def section(record: Record, names: Names, details: bool = True) -> Iterator[Block]:
    reference, found = sections_of(record, names, lambda quality: quality.answers)
    reference_name = names[record.models[0].name] if record.models else ""
    everyone = [(reference_name, reference), *found] if reference else found
    if not everyone:
        return
    if reference:
        for name, each in found:
            yield from _changes(each, reference, name, reference_name, details)
        yield from _caveats(reference, reference_name)
    yield from _counts(record, names, everyone, details)
    yield from _labels(everyone, details)
    yield from _how_asked(everyone[0][1], details)
    if details and (alike := alike_pairs(record, names, "answers")):
        every = len(alike) == len(found) * (len(found) - 1) // 2 > 1
        pairs = "any two candidates" if every else first_few(alike, "; ")
        yield Paragraph(f"These answers cannot tell apart {pairs}.", "aside")


def _changes(answers: Answers, reference: Answers, name: str, reference_name: str, details: bool) -> Iterator[Block]:
    pairs = zip(reference.details, answers.details, strict=False)
    changed = [(old, new) for old, new in pairs if new.change or new.possibly_lost]
    changed.sort(key=lambda pair: ["lost", None, "gained"].index(pair[1].change))
    shown = changed[: MOST_PROMPTS if details else BRIEF_ANSWERS]
    yield Paragraph(f"{_summary(answers, reference, name, reference_name)}.")
    if shown:
        items = [_changed_answer(*pair, reference_name, name, details) for pair in shown]
        yield Items(items + more(len(changed) - len(shown), details), quotes=True)


def _summary(answers: Answers, reference: Answers, name: str, reference_name: str) -> str:
    if answers.scored_against == "reference":
        return f"{name} worded {answers.lost} of {answers.total} replies otherwise than {reference_name}"
    if not reference.right and not answers.gained:
        return f"{name} had no answer to lose"
    stated = f"{name} lost {counted(answers.lost or 0, 'answer')} and gained {answers.gained}"
    if answers.possibly_lost:
        stated += f", with {answers.possibly_lost} more unclear"
    if answers.p_value is not None and answers.p_value < SIGNIFICANCE:
        chance = f"p = {figure(answers.p_value, 2)}" if answers.p_value >= 0.001 else "p < 0.001"
        return f"{stated}, too uneven to be chance ({chance})"
    return stated if answers.loss_bound is None else f"{stated}; {ruled_out(answers.total, answers.loss_bound)}"


def _changed_answer(old: Answer, new: Answer, reference_name: str, name: str, whole: bool) -> list[str]:
    before, after = side_by_side(old.text, new.text, whole)
    title = quoted(old.prompt, whole)
    if old.expected is not None:
        title = f"{new.change or 'unclear'}: {title}, expected {quoted(old.expected, whole)}"
    return [title, f"{reference_name}: {before}{_ending(old)}", f"{name}: {after}{_ending(new)}"]


def _ending(answer: Answer) -> str:
    return " (loops)" if answer.loops else " (cut off)" if answer.cut_off else ""


def _caveats(reference: Answers, name: str) -> Iterator[Block]:
    too_long = reference.cut_off - reference.loops
    if reference.right is not None and reference.right <= FEW_RIGHT_SHARE * reference.total:
        if reference.tools_unseen:
            cause = " Its chat template never showed it the tools."
        elif reference.unclear:
            cause = f" {reference.unclear} of its replies could not be read as right or wrong."
        else:
            cause = ""
        stated = f"{name} itself gets {reference.right} of {reference.total} right"
        yield Paragraph(f"{stated}, so these answers say little about rounding.{cause}", "warning")
    if reference.source == "examples" and reference.scored_against == "expected" and too_long:
        yield Paragraph(f"{counted(too_long, 'answer')} of {name} ran into the limit. Raise --max-tokens.")


def _counts(record: Record, names: Names, everyone: list[tuple[str, Answers]], details: bool) -> Iterator[Block]:
    first = everyone[0][1]
    all_groups = list(dict.fromkeys(answer.group for answer in first.details if answer.group))
    groups = all_groups[:MOST_GROUPS]
    # In the details, it has a section of its own.
    on_replies = {} if details else dict(sections_of(record, names, lambda quality: quality.reply_kld)[1])
    rows = [
        [
            name,
            UNKNOWN if each.right is None else f"{each.right}/{each.total}",
            *(_right_in(each, group) for group in groups),
            *(_nonzero(count, everyone, each) for count in _COUNTS.values()),
            cells.with_range(on_replies[name].mean, 2) if name in on_replies else UNKNOWN,
        ]
        for name, each in everyone
    ]
    title = "right" if first.scored_against == "expected" else "same words"
    if first.scored_against != "expected" or any(cell not in ("", UNKNOWN) for row in rows for cell in row[2:]):
        yield from cells.table(["", title, *groups, *_COUNTS, "KL on the replies"], rows)  # else the first table has it
    if len(all_groups) > len(groups):
        yield Paragraph(f"These are the first {len(groups)} of {len(all_groups):,} groups: --json has all.", "aside")
    if first.source == "examples" and first.commonest is not None and first.commonest_count:
        commonest = quoted(first.commonest, whole=False)
        yield Paragraph(f"Always answering {commonest} would get {first.commonest_count} of {first.total}.")


_COUNTS: dict[str, Callable[[Answers], int]] = {
    "unclear": lambda answers: answers.unclear,
    "cut off": lambda answers: answers.cut_off - answers.loops,
    "loops": lambda answers: answers.loops,
}


def _nonzero(count: Callable[[Answers], int], everyone: list[tuple[str, Answers]], answers: Answers) -> str:
    """A column of zeros is left out."""
    return str(count(answers)) if any(count(each) for _, each in everyone) else ""


def _right_in(answers: Answers, group: str) -> str:
    own = [answer for answer in answers.details if answer.group == group]
    return UNKNOWN if answers.right is None else f"{sum(answer.right is True for answer in own)}/{len(own)}"


def _labels(everyone: list[tuple[str, Answers]], details: bool) -> Iterator[Block]:
    def given(answers: Answers, label: str) -> str:
        counts = answers.labels.get(label)
        return f"{counts.given} ({counts.right} right)" if counts else UNKNOWN

    def spread(label: str) -> int:
        rights = [each.labels[label].right for _, each in everyone if label in each.labels]
        return max(rights) - min(rights)

    labels = everyone[0][1].labels
    shown = sorted(labels, key=spread, reverse=True)[: None if details else BRIEF_LABELS]
    rows = [
        [label, str(counts.expected), *(given(each, label) for _, each in everyone)]
        for label, counts in labels.items()
        if label in shown
    ]
    yield from cells.table(["label", "expected", *(f"{name} gave" for name, _ in everyone)], rows)
    if len(shown) < len(labels):
        yield Paragraph(f"The files differ most on these {len(shown)} of {len(labels)} labels.", "aside")


def _how_asked(answers: Answers, details: bool) -> Iterator[Block]:
    if answers.source != "examples":
        return
    if list(answers.columns_used.items()) not in ([], [("prompt", "prompt")]) or answers.columns_left:
        used = ", ".join(f"{quoted(name)} as {role}" for name, role in answers.columns_used.items())
        left = first_few(list(map(quoted, answers.columns_left)), ", ")
        yield Paragraph(f"Columns used: {used}." + (f" Left out: {left}." if left else ""), "aside")
    if prompt := answers.first_prompt:
        if not details and len(prompt) > PROMPT_CHARACTERS:
            prompt = f"{prompt[: PROMPT_CHARACTERS // 3]} [...] {prompt[-2 * PROMPT_CHARACTERS // 3 :]}"
        yield Paragraph(f"The first prompt, as the model gets it: {quoted(prompt)}", "aside")
