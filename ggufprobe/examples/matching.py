"""Whether an answer is the expected one: the modes of --match."""

import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import regex

from ggufprobe.base.errors import InputError
from ggufprobe.examples.answer_json import holds_json, json_values
from ggufprobe.examples.answer_numbers import as_number, numbers_in, stated_number
from ggufprobe.examples.answer_words import bare, chosen_letter, folded, says
from ggufprobe.examples.example import Example

Scorer = Callable[[str, str], bool]  # (answer, expected)

MODES = ("auto", "exact", "contains", "number", "regex", "json")
REGEX_SECONDS = 1.0

_MAX_LABELS = 20
# Answers of the kinds on which nested repeats backtrack without end.
_TRIAL_ANSWERS = ("the model goes on and on " * 8 + "?!", "1234567890" * 8 + "?!", "a" * 80 + "?!")


def scorer_for(match: str | Scorer, examples: Sequence[Example]) -> Scorer:
    """The scorer for a mode. It is tried on every expected value now, so that none fails after the models have run."""
    if callable(match):
        return match
    if match not in MODES:
        raise InputError(f"There is no match mode {match!r}. Choose one of {', '.join(MODES)}.")
    task = _Task(examples)
    scorers: dict[str, Scorer] = {
        "auto": task.auto,
        "exact": _exact,
        "contains": _contains,
        "number": task.number,
        "regex": _regex,
        "json": _json,
    }
    for number, example in enumerate(examples, 1):
        if example.expected is not None:
            try:
                for answer in _TRIAL_ANSWERS if match == "regex" else ("",):
                    scorers[match](answer, example.expected)
            except InputError as error:
                raise InputError(f"Example {number} ({reprlib.repr(example.prompt)}): {error}") from None
    return scorers[match]


def agree(answer: str, reference_answer: str) -> bool:
    """Whether two files gave the same answer, but for letter case, spacing, end punctuation and the layout of JSON."""
    if bare(answer) == bare(reference_answer):
        return True
    if (number := as_number(reference_answer)) is not None:
        return as_number(answer) == number
    is_json = re.match(r'(?:```\w*|<[^<>]+>|\[[A-Z_]+\])?\s*(?:\{\s*"|\[\s*[{"\d])', reference_answer.lstrip())
    values = json_values(reference_answer) if is_json else []
    return bool(values) and holds_json(answer, values) and len(json_values(answer)) == len(values)


class _Task:
    """The modes that draw on all the examples: for the numbers in the questions, and the labels to choose from."""

    def __init__(self, examples: Sequence[Example]) -> None:
        answered = [(example.prompt, example.expected) for example in examples if example.expected is not None]
        self._asked: defaultdict[str, set[Decimal]] = defaultdict(set)
        for prompt, expected in answered:
            if as_number(expected) is not None:
                self._asked[expected] |= numbers_in(prompt)
        labels = {bare(expected) for _, expected in answered}
        self._labels = labels if len(labels) <= min(_MAX_LABELS, len(answered) / 2) else set()

    def auto(self, answer: str, expected: str) -> bool:
        wanted = bare(expected)
        if isinstance(value := _json_or_none(expected), dict | list):
            return holds_json(answer, value)
        if bare(answer) == wanted:
            return True
        # A leading zero marks a code, such as 02134.
        if as_number(expected) is not None and not re.match(r"0\d", wanted):
            return self.number(answer, expected)
        if letter := re.fullmatch(r"\(?([a-z])\)?", wanted):
            return chosen_letter(answer) == letter[1]
        return says(answer, expected, self._labels)

    def number(self, answer: str, expected: str) -> bool:
        value = as_number(expected)
        if value is None:
            raise InputError(f"{reprlib.repr(expected)} is not a number. Correct it, or use --match auto.")
        asked = self._asked.get(expected, set())
        # Where the question offers the right number among others, passing over those would make any answer right.
        return stated_number(answer, () if value in asked else asked) == value


def _exact(answer: str, expected: str) -> bool:
    return answer.strip() == expected.strip()


def _contains(answer: str, expected: str) -> bool:
    return folded(expected) in folded(answer)


def _regex(answer: str, expected: str) -> bool:
    try:
        return regex.search(expected, answer.strip(), timeout=REGEX_SECONDS) is not None
    except (regex.error, RecursionError, OverflowError) as error:
        raise InputError(
            f"{reprlib.repr(expected)} is not a regular expression: {error}. Correct it, or use --match contains."
        ) from error
    except TimeoutError as error:
        raise InputError(
            f"The regular expression {reprlib.repr(expected)} takes over {REGEX_SECONDS:g} s on one answer. "
            "Rewrite it without a repeat inside a repeat, such as (a+)+."
        ) from error


def _json(answer: str, expected: str) -> bool:
    value = _json_or_none(expected)
    if value is None and expected.strip() != "null":
        raise InputError(f"{reprlib.repr(expected)} is not JSON. Correct it, or use --match auto.")
    return holds_json(answer, value)


def _json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
