"""What the views of all measurements use."""

from collections.abc import Callable
from typing import TypeVar

from ggufprobe.base.prefixes import shared_length
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Record

Section = TypeVar("Section")
Names = dict[str, str]

MOST_PROMPTS = 100  # in one list
MOST_NAMED = 8  # in one sentence
BRIEF_CHARACTERS = 76
LEAD_CHARACTERS = 20


def sections_of(
    record: Record, names: Names, pick: Callable[[Quality], Section | None]
) -> tuple[Section | None, list[tuple[str, Section]]]:
    """The reference's section, and each candidate's with its name."""
    found = [pick(entry.quality) if entry.quality else None for entry in record.models]
    named = [(names[entry.name], each) for entry, each in zip(record.models[1:], found[1:], strict=True) if each]
    return found[0] if found else None, named


def quoted(text: str, whole: bool = True) -> str:
    text = text.replace("\n", "\\n")
    return f'"{text}"' if whole or len(text) <= BRIEF_CHARACTERS else f'"{text[:BRIEF_CHARACTERS]}..."'


def side_by_side(old: str, new: str, whole: bool) -> list[str]:
    """Both quoted. Shortened ones begin late enough to show where they part."""
    shared = shared_length(old, new)
    start = 0 if whole or shared < BRIEF_CHARACTERS // 2 else shared - LEAD_CHARACTERS
    return [quoted(f"...{text[start:]}" if start else text, whole) for text in (old, new)]


def more(hidden: int, details: bool = True) -> list[list[str]]:
    """The last item of a list that was cut."""
    return [[f"{hidden} more: {'--json has them all' if details else 'add --details'}."]] if hidden > 0 else []


def first_few(texts: list[str], between: str) -> str:
    rest = len(texts) - MOST_NAMED
    return between.join([*texts[:MOST_NAMED], f"and {rest:,} more"] if rest > 0 else texts)


def alike_pairs(record: Record, names: Names, measure: str) -> list[str]:
    """Pairs of candidates that this measure cannot tell apart."""
    return [
        f"{names[each.baseline]} and {names[each.name]}"
        for each in record.comparisons
        if each.measure == measure and not each.distinguishable and each.baseline != record.models[0].name
    ]
