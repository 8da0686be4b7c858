"""The evidence on quality in a `compare` record."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from ggufprobe.base.intervals import SIGNIFICANCE
from ggufprobe.base.prefixes import shared_length
from ggufprobe.base.units import UNKNOWN, counted, figure
from ggufprobe.parts.verdicts import says_nothing
from ggufprobe.records.quality import Answer, Answers, Drift, Kld, Odds, PromptOdds, Word
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Items, Paragraph, Table
from ggufprobe.render.views import cells

Part = TypeVar("Part", Kld, Odds, Answers, Drift)
Names = dict[str, str]
BRIEF_ANSWERS = 4
BRIEF_WORDS = 24
BRIEF_CHARACTERS = 76
LEAD_CHARACTERS = 20


def _parts(record: Record, names: Names, kind: type[Part]) -> tuple[Part | None, list[tuple[str, Part]]]:
    """The reference's part, and each candidate's with its name."""
    found = [getattr(entry.quality, kind.__name__.lower(), None) for entry in record.models]
    named = [(names[entry.name], part) for entry, part in zip(record.models[1:], found[1:], strict=True) if part]
    return found[0] if found else None, named


def _quoted(text: str, whole: bool = True) -> str:
    text = text.replace("\n", "\\n")
    return f'"{text}"' if whole or len(text) <= BRIEF_CHARACTERS else f'"{text[:BRIEF_CHARACTERS]}..."'


def _side_by_side(old: str, new: str, whole: bool) -> list[str]:
    """Both quoted. Shortened ones begin late enough to show where they part."""
    shared = shared_length(old, new)
    start = 0 if whole or shared < BRIEF_CHARACTERS // 2 else shared - LEAD_CHARACTERS
    return [_quoted("..." * bool(start) + text[start:], whole) for text in (old, new)]


def _more(hidden: int) -> list[list[str]]:
    return [[f"{hidden} more: add --details."]] if hidden > 0 else []


def _alike(record: Record, names: Names, measure: str) -> list[str]:
    """Pairs of candidates that this measure cannot tell apart."""
    return [
        f"{names[each.baseline]} and {names[each.name]}"
        for each in record.comparisons
        if each.measure == measure and not each.distinguishable and each.baseline != record.models[0].name
    ]


def divergence(record: Record, names: Names, details: bool) -> Iterator[Block]:
    _, found = _parts(record, names, Kld)
    if not found:
        return
    rows = [
        [
            name,
            cells.with_range(kld.mean, 2),
            *(figure(value, 2) for value in (kld.median, kld.p99, kld.max)),
            cells.with_range(kld.same_top.scaled(100), unit="%"),
            cells.with_range(kld.perplexity_ratio, 4, "x"),
        ]
        for name, kld in found
    ]
    yield Table(["", "mean", "median", "p99", "max", "same top token", "perplexity"], rows)
    kld = found[0][1]
    alike = _alike(record, names, "kld")
    yield Paragraph(
        f"{kld.tokens:,} tokens scored of a text of {kld.text_tokens:,}, in {len(kld.window_means)} windows of "
        f"{kld.window_tokens}"
        + ("." if kld.protocol == "windows" else f", as {kld.protocol} scores them.")
        + (f" These cannot be told apart by KL: {'; '.join(alike)}." if alike else ""),
        "aside",
    )
    for name, kld in found if details else []:
        worst = [[figure(t.kld, 2), *map(_quoted, (t.context, t.reference_top, t.top))] for t in kld.worst]
        yield from cells.table(["KL", "highest, after", names[record.models[0].name], name], worst, "rlll")


def odds(record: Record, names: Names, details: bool) -> Iterator[Block]:
    reference, found = _parts(record, names, Odds)
    if not reference:
        return
    reference_name = names[record.models[0].name]
    for name, each in found:
        changed = [(old, new) for old, new in zip(reference.details, each.details, strict=True) if not new.kept]
        changed.sort(key=lambda pair: bool(pair[1].near_tie))
        ties = sum(bool(new.near_tie) for _, new in changed)
        shifts = [f"{100 * (shift or 0):.1f}" for shift in (each.median_shift, each.max_shift)]
        yield Paragraph(
            f"{name} kept the top word on {each.kept} of {each.prompts} prompts"
            + (f" ({counted(len(changed), 'change')}, {ties or 'none'} in a near tie)" if changed else "")
            + f". Its odds moved by a median of {shifts[0]} points, and at most {shifts[1]}."
        )
        shown = changed if details else changed[:BRIEF_WORDS]
        if changed:
            yield Items(
                [_changed_word(*pair, reference_name, name) for pair in shown] + _more(len(changed) - len(shown))
            )
    for index, prompt in enumerate(reference.details if details else []):
        lists = [(reference_name, prompt), *((name, each.details[index]) for name, each in found)]
        yield Items([[_quoted(prompt.prompt), *(f"{name}: {_words(*each.top)}" for name, each in lists)]])


def _words(*words: Word) -> str:
    return ", ".join(
        f"{_quoted(word.text)} {word.probability:.{2 if word.probability >= 0.01 else 3}f}" for word in words
    )


def _changed_word(old: PromptOdds, new: PromptOdds, reference_name: str, name: str) -> list[str]:
    rival = new.new_top_reference_probability
    before = (
        _words(old.top[0])
        + ", "
        + (f"{_quoted(new.top[0].text)} not in its top 100" if rival is None else _words(Word(new.top[0].text, rival)))
    )
    after = _words(new.top[0], Word(old.top[0].text, new.old_top_probability or 0))
    tie = "near tie" if new.near_tie else "not a near tie"
    return [f"{_quoted(old.prompt, whole=False)}: {tie}", f"{reference_name} {before}  ->  {name} {after}"]


def answers(record: Record, names: Names, details: bool) -> Iterator[Block]:
    reference, found = _parts(record, names, Answers)
    reference_name = names[record.models[0].name] if record.models else ""
    everyone = [(reference_name, reference), *found] if reference else found
    if not everyone:
        return
    groups = Counter(answer.group for answer in everyone[0][1].details if answer.group)
    rows = [
        [
            name,
            UNKNOWN if each.right is None else f"{each.right}/{each.total}",
            *(f"{_right_in(each, group)}/{count}" for group, count in groups.items()),
            *(UNKNOWN if count is None else str(count) for count in (each.lost, each.gained, each.cut_off)),
        ]
        for name, each in everyone
    ]
    by_expected = everyone[0][1].scored_against == "expected"
    titles = ["right", *groups, "lost", "gained"] if by_expected else ["agree", *groups, "differ", "gained"]
    yield Table(["", *titles, "cut off"], rows)
    if not reference:
        return
    yield from _caveats(reference, reference_name, groups)
    for name, each in found:
        yield Paragraph(_sign_test(each, name, reference_name))
        changed = [(old, new) for old, new in zip(reference.details, each.details, strict=True) if new.change]
        changed.sort(key=lambda pair: pair[1].change != "lost")
        shown = changed if details else changed[:BRIEF_ANSWERS]
        if changed:
            items = [_changed_answer(*pair, reference_name, name, details) for pair in shown]
            yield Items(items + _more(len(changed) - len(shown)))
    if alike := _alike(record, names, "answers"):
        every = len(alike) == len(found) * (len(found) - 1) // 2 > 1
        yield Paragraph(
            f"These answers cannot tell apart {'any two candidates' if every else '; '.join(alike)}.", "aside"
        )


def _right_in(answers: Answers, group: str) -> int:
    return sum(bool(answer.right) for answer in answers.details if answer.group == group)


def _caveats(reference: Answers, name: str, groups: Counter[str]) -> Iterator[Block]:
    if says_nothing(reference.right, reference.total):
        yield Paragraph(
            f"{name} itself gets {reference.right} of {reference.total} right, so this test says nothing about "
            "rounding: the model is the problem.",
            "warning",
        )
    else:
        for group, count in groups.items():
            if says_nothing(right := _right_in(reference, group), count):
                yield Paragraph(f"{name} itself gets {right} of {count} {group}: those say nothing about rounding.")
    if reference.source == "examples" and reference.cut_off:
        yield Paragraph(f"{counted(reference.cut_off, 'answer')} of {name} ran into the limit. Raise --max-tokens.")


def _sign_test(answers: Answers, name: str, reference_name: str) -> str:
    if not answers.lost and not answers.gained:
        return f"{name} lost no answer and gained none."
    if answers.p_value is None:
        return f"{name} answered {answers.lost} of {answers.total} differently from {reference_name}."
    chance = f"p = {figure(answers.p_value, 2)}" if answers.p_value >= 0.001 else "p < 0.001"
    stated = f"{name} lost {counted(answers.lost or 0, 'answer')} and gained {answers.gained} ({chance})"
    if answers.p_value < SIGNIFICANCE:
        return f"{stated}: too uneven to be chance."
    more = answers.more_examples_needed
    needed = f" At this rate it would take about {float(f'{more:.2g}'):,.0f} more." if more else ""
    return f"{stated}: {answers.total} examples cannot tell it from {reference_name}.{needed}"


def _changed_answer(old: Answer, new: Answer, reference_name: str, name: str, whole: bool) -> list[str]:
    before, after = _side_by_side(old.text, new.text, whole)
    asked = _quoted(old.prompt, whole)
    title = asked if old.expected is None else f"{new.change}: {asked}, expected {_quoted(old.expected, whole)}"
    cut = " (cut off)"
    return [title, f"{reference_name}: {before}{cut * old.cut_off}", f"{name}: {after}{cut * new.cut_off}"]


def drift(record: Record, names: Names, details: bool) -> Iterator[Block]:
    reference, found = _parts(record, names, Drift)
    if not reference:
        return
    reference_name = names[record.models[0].name]
    rows = [[name, *_drift_cells(each)] for name, each in [(reference_name, reference), *found]]
    yield Table(["", "identical", "same for", "control: identical", "same for", "drift"], rows, "lrrrrl")
    yield Paragraph(
        f"Greedy texts of {reference.tokens} tokens, and the median characters before the first difference. The "
        "control is each file against itself in another batch shape: drift within it is not rounding's doing.",
        "aside",
    )
    for name, each in found:
        changed = [(old, new) for old, new in zip(reference.details, each.details, strict=True) if not new.identical]
        changed.sort(key=lambda pair: pair[1].same_characters or 0)
        items = []
        for old, new in changed if details else changed[len(changed) // 2 :][:1]:
            texts = _side_by_side(old.text, new.text, details)
            title = f"{_quoted(old.prompt, details)}, the same for {counted(new.same_characters or 0, 'character')}"
            items.append([title, f"{reference_name}: {texts[0]}", f"{name}: {texts[1]}"])
        if items:
            yield Items(items)


def _drift_cells(drift: Drift) -> list[str]:
    control = drift.control
    floor = (
        [f"{control.identical}/{control.texts}", f"{control.median_same_characters:.0f}"] if control else [UNKNOWN] * 2
    )
    if drift.identical is None:
        return ["(ref)", "(ref)", *floor, ""]
    verdict = (
        "none" if drift.identical == drift.texts else "beyond control" if drift.beyond_control else "within control"
    )
    return [f"{drift.identical}/{drift.texts}", f"{drift.median_same_characters:.0f}", *floor, verdict]
