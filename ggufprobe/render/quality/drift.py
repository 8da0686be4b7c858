"""How soon each file's greedy texts part from the reference's."""

from collections.abc import Iterator

from ggufprobe.base.prefixes import shared_length
from ggufprobe.base.units import counted
from ggufprobe.records.quality import Continuation, Drift
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Items, Paragraph
from ggufprobe.render.quality.shared import MOST_PROMPTS, Names, more, quoted, sections_of


def section(record: Record, names: Names) -> Iterator[Block]:
    reference, found = sections_of(record, names, lambda quality: quality.drift)
    if not reference:
        return
    reference_name = names[record.models[0].name]
    yield Paragraph(
        f"Each file wrote up to {reference.tokens} tokens from each prompt. A file can also part from its own text "
        "when the same tokens are computed in another batch, and parting no sooner than that is not rounding's doing.",
        "aside",
    )
    yield Items([[_summary(name, each, reference_name)] for name, each in found])
    for name, each in found:
        pairs = zip(reference.details, each.details, strict=False)
        changed = sorted(((old, new) for old, new in pairs if new.identical is False), key=_agreed)
        items = [
            [
                f"{quoted(old.prompt)}, the same for {counted(_agreed((old, new)), 'character')}",
                f"{reference_name}: {quoted(old.text)}",
                f"{name}: {quoted(new.text)}",
            ]
            for old, new in changed[:MOST_PROMPTS]
        ]
        if items:
            yield Items(items + more(len(changed) - len(items)), quotes=True)


def _agreed(pair: tuple[Continuation, Continuation]) -> int:
    return shared_length(pair[0].text, pair[1].text)


def _summary(name: str, drift: Drift, reference_name: str) -> str:
    if drift.identical is None or drift.median_same_characters is None:
        return f"{name}: neither it nor {reference_name} wrote anything, so there is nothing to compare."
    same = f"{name} wrote the same as {reference_name} in {drift.identical} of {counted(drift.texts, 'text')}"
    if 2 * drift.identical >= drift.texts:
        return f"{same}."
    typical = f"{same}, and typically parted after {counted(round(drift.median_same_characters), 'character')}"
    if drift.beyond_control:
        return f"{typical}: sooner than either file parts from itself."
    if drift.beyond_control is None or not drift.median_same_characters:
        return f"{typical}."
    return f"{typical}: no sooner than one of the two can part from itself."
