"""Next-word odds: each changed top word, then each file's ten likeliest."""

from collections.abc import Iterator

from ggufprobe.base.units import counted
from ggufprobe.records.quality import PromptOdds, Word
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Items, Paragraph
from ggufprobe.render.quality.shared import MOST_PROMPTS, Names, more, quoted, sections_of


def section(record: Record, names: Names) -> Iterator[Block]:
    reference, found = sections_of(record, names, lambda quality: quality.odds)
    if not reference:
        return
    reference_name = names[record.models[0].name]
    for name, each in found:
        changed = [(old, new) for old, new in zip(reference.details, each.details, strict=False) if not new.kept]
        changed.sort(key=lambda pair: bool(pair[1].near_tie))
        ties = sum(bool(new.near_tie) for _, new in changed)
        shifts = [f"{100 * (shift or 0):.1f}" for shift in (each.median_shift, each.max_shift)]
        yield Paragraph(
            f"{name} kept the top word on {each.kept} of {each.prompts} prompts"
            + (f" ({counted(len(changed), 'change')}, {ties or 'none'} in a near tie)" if changed else "")
            + f". Its odds moved by a median of {shifts[0]} points, and at most {shifts[1]}."
        )
        shown = changed[:MOST_PROMPTS]
        if changed:
            items = [_changed_word(*pair, reference_name, name) for pair in shown]
            yield Items(items + more(len(changed) - len(shown)), quotes=True)
    for index, prompt in enumerate(reference.details[:MOST_PROMPTS]):
        lists = [
            (reference_name, prompt),
            *((name, each.details[index]) for name, each in found if index < each.prompts),
        ]
        lines = [quoted(prompt.prompt), *(f"{name}: {_words(*each.top)}" for name, each in lists)]
        yield Items([lines], quotes=True)


def _words(*words: Word) -> str:
    return ", ".join(
        f"{quoted(word.text)} {word.probability:.{2 if word.probability >= 0.01 else 3}f}" for word in words
    )


def _changed_word(old: PromptOdds, new: PromptOdds, reference_name: str, name: str) -> list[str]:
    rival = new.new_top_reference_probability
    before = (
        _words(old.top[0])
        + ", "
        + (f"{quoted(new.top[0].text)} not in its top 100" if rival is None else _words(Word(new.top[0].text, rival)))
    )
    after = _words(new.top[0], Word(old.top[0].text, new.old_top_probability or 0))
    tie = "near tie" if new.near_tie else "not a near tie"
    return [f"{quoted(old.prompt, whole=False)}: {tie}", f"{reference_name} {before}  ->  {name} {after}"]
