"""The options of a multiple-choice question, and which of them an answer key names."""

import re
import reprlib
from collections.abc import Callable
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.examples.cells import as_text, is_blank, structure_in
from ggufprobe.examples.names import flag, option_mark, plain_name

# The lists of MMLU and HellaSwag, whose keys are indexes in the programmer's sense.
_COUNTED_FROM_ZERO = ("choices", "endings")
_FROM_ZERO, _FROM_ONE, _TEXT = "option's number, from 0", "option's number, from 1", "option's text"


class Options(NamedTuple):
    texts: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()  # the file's own letters or numbers for them, if it has any

    @property
    def question(self) -> str:
        listed = "\n".join(f"{letter}. {text}" for letter, text in zip(LETTERS, self.texts, strict=False))
        return f"{listed}\n\nAnswer with the letter of the right option."


class Keyed(NamedTuple):
    place: str
    options: Options
    key: str


def read_options(cells: dict[str, Any], columns: list[str]) -> Options:
    """From one column that lists them, or from a column each."""
    filled = [column for column in columns if column in cells]
    if not filled or (len(filled) == 1 and structure_in(cells[filled[0]]) == []):
        return Options()
    if len(filled) == 1 and (len(columns) == 1 or not option_mark(filled[0])):
        options = _listed(structure_in(cells[filled[0]]), filled[0])
    elif filled == columns[: len(filled)]:
        options = Options(tuple(as_text(cells[column]) for column in filled))
    else:
        empty = next(column for column in columns if column not in cells)
        raise InputError(f"the option {empty!r} is empty, though a later one is not. Fill it in.")
    if not 2 <= len(options.texts) <= len(LETTERS):
        raise InputError(
            f"a question takes 2 to {len(LETTERS)} options, and this has {len(options.texts)}. Correct it."
        )
    unlettered = [
        re.fullmatch(rf"(?s)\(?{a}[.):] ?(.+)", text) for a, text in zip(LETTERS, options.texts, strict=False)
    ]
    return options._replace(texts=tuple(found[1] for found in unlettered if found)) if all(unlettered) else options


def with_distractors(answer: str, distractors: list[str]) -> Options:
    """In alphabetical order, so that the place of the right one says nothing."""
    return Options(tuple(sorted({answer, *distractors}, key=lambda text: (text.casefold(), text))))


def right_letters(questions: list[Keyed], roles: set[str], option_columns: list[str]) -> tuple[list[str], str]:
    """The letter of each key, and how the keys were read. One way must fit them all, and no other may differ."""
    given = [way for role, way in (("index0", _FROM_ZERO), ("index1", _FROM_ONE)) if role in roles]
    ways = given or (list(_WAYS) if option_columns else [_TEXT])
    read = {way: [_WAYS[way](question.options, question.key) for question in questions] for way in ways}
    fitting = {way: [LETTERS[at] for at in found if at is not None] for way, found in read.items() if None not in found}
    if not fitting:
        closest = min(read, key=lambda way: read[way].count(None))
        question = questions[read[closest].index(None)]
        raise InputError(
            f"{question.place}: the answer {reprlib.repr(question.key)} does not name one of its "
            f"{len(question.options.texts)} options. Give the option's letter in every example."
        )
    way = next(iter(fitting))
    has_marks = way == "option's letter"
    by_convention = list(fitting) == [_FROM_ZERO, _FROM_ONE] and plain_name(option_columns[0]) in _COUNTED_FROM_ZERO
    if not has_marks and not by_convention and (others := [each for each in fitting if fitting[each] != fitting[way]]):
        raise InputError(
            f"{questions[0].place}: the answer {questions[0].key} could be the {way} or the {others[0]}, and so could "
            "every other. Give letters, or say which with --columns index0=NAME or index1=NAME."
        )
    return fitting[way], way


def _listed(value: Any, column: str) -> Options:
    if isinstance(value, str):
        value = _typed_options(value)
    if isinstance(value, list) and all(isinstance(item, dict) and "text" in item for item in value):
        value = {"text": [item["text"] for item in value], "label": [item.get("label") for item in value]}
    texts, marks = value, []
    if isinstance(value, dict) and "text" in value:  # ARC and its like
        texts, marks = value["text"], value.get("label", [])
    elif isinstance(value, dict) and all(len(str(mark)) <= 2 for mark in value):
        marks = [mark for mark in value if not is_blank(value[mark])]
        texts = [value[mark] for mark in marks]
    if not isinstance(texts, list) or not isinstance(marks, list) or any(map(is_blank, texts)):
        raise InputError(
            f'{column!r} is not a list of options. Write it as ["one", "two"], '
            f"or show it as it is with {flag('context', column)}."
        )
    return Options(tuple(map(as_text, texts)), tuple(map(as_text, marks)) if None not in marks else ())


def _typed_options(text: str) -> list[str] | None:
    """Of a cell such as "A) one B) two", or with one option a line, or with bars or semicolons between them."""
    parts = re.split(r"(?:^|[\s,;|]+)\(?([A-Z])[.):]\s", text)
    if len(parts) > 3 and not parts[0] and LETTERS.startswith("".join(parts[1::2])):
        return parts[2::2]
    return next((text.split(between) for between in "\n|;" if between in text), None)


def _by_letter(options: Options, key: str) -> int | None:
    marks = [mark.casefold() for mark in options.marks or LETTERS[: len(options.texts)]]
    found = re.fullmatch(r"(?is)(?:option )?\(?(\w\d?)(?:[.):]\s*(.*))?", key)
    if not found or found[1].casefold() not in marks[: len(options.texts)]:
        return None
    index = marks.index(found[1].casefold())
    return index if not found[2] or found[2].casefold() == options.texts[index].casefold() else None


def _by_text(options: Options, key: str) -> int | None:
    if key in options.texts:
        return options.texts.index(key)
    alike = [index for index, text in enumerate(options.texts) if text.casefold() == key.casefold()]
    return alike[0] if len(alike) == 1 else None


def _by_letter_or_text(options: Options, key: str) -> int | None:
    found = {_by_letter(options, key), _by_text(options, key)} - {None}
    return found.pop() if len(found) == 1 else None


def _by_number(options: Options, key: str, first: int) -> int | None:
    found = re.fullmatch(r"([0-9]{1,2})(?:\.0)?", key)
    return int(found[1]) - first if found and 0 <= int(found[1]) - first < len(options.texts) else None


_WAYS: dict[str, Callable[[Options, str], int | None]] = {
    "option's letter": _by_letter,
    _TEXT: _by_text,
    "option's letter or text": _by_letter_or_text,
    _FROM_ZERO: lambda options, key: _by_number(options, key, 0),
    _FROM_ONE: lambda options, key: _by_number(options, key, 1),
}
