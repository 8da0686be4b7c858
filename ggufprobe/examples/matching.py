"""Whether a reply is right, wrong or unclear: the modes of --match."""

import re
import reprlib
from collections.abc import Callable, Sequence
from string import ascii_uppercase

import regex

from ggufprobe.base.errors import InputError
from ggufprobe.examples import answer_keys as keys
from ggufprobe.examples.answer_json import canonical, json_or_text, json_values
from ggufprobe.examples.answer_keys import Reading, accepted_by, is_number, letter_of
from ggufprobe.examples.answer_numbers import as_number
from ggufprobe.examples.answer_text import bare, folded
from ggufprobe.examples.answer_words import options_in
from ggufprobe.examples.example import Example
from ggufprobe.examples.loops import is_loop
from ggufprobe.examples.thinking import final_answer
from ggufprobe.examples.tool_calls import calls_in, calls_of, tools_offered

__all__ = ["MODES", "Judge", "Reading", "Scorer", "agree", "is_loop", "judge_for"]

Scorer = Callable[[str, str], bool | None]  # (answer, expected); None: unclear

MODES = ("auto", "exact", "contains", "icontains", "starts-with", "number", "regex", "json")
REGEX_SECONDS = 1.0

_MAX_LABELS = 200
_MAX_LABEL_CHARACTERS = 80
# Answers of the kinds on which nested repeats backtrack without end.
_TRIAL_ANSWERS = ("the model goes on and on " * 8 + "?!", "1234567890" * 8 + "?!", "a" * 80 + "?!")


class Judge:
    """Reads the replies to one set of examples, each on its own, so that every file is scored by the same rule."""

    def __init__(self, match: str | Scorer, examples: Sequence[Example]) -> None:
        self._match = match
        self.labels: Sequence[str] = _labels_of(examples)
        self._spellings = {bare(label): label for label in self.labels}

    def label_of(self, example: Example) -> str:
        """The expected answer, spelled alike for all examples that expect the same."""
        expected = example.expected or ""
        if self._is_choice(example):
            return letter_of(expected) or expected
        if bare(expected) in self._spellings:
            return self._spellings[bare(expected)]
        if is_number(expected) and (number := as_number(expected)) is not None:
            return f"{number.normalize():f}"
        return canonical(json_or_text(expected)) if _is_json(expected) else bare(expected)

    def read(self, example: Example, reply: str, *, cut_off: bool, thinking_open: bool) -> Reading:
        """`reply` is all that the model wrote. `thinking_open` says that its prompt ended inside the reasoning."""
        answer = final_answer(reply, thinking_open)
        reading = Reading(None if cut_off else False) if answer is None else self._read(example, answer, cut_off)
        if reading.right is None and cut_off and is_loop(reply):  # more tokens would not have helped
            return Reading(False)
        return reading

    def _read(self, example: Example, answer: str, cut_off: bool) -> Reading:
        mode = example.match or self._match
        if mode == "auto":
            return self._read_by_kind(example, answer, cut_off)
        if mode == "number":
            return keys.read_number(example, answer, cut_off, self.labels)
        if mode == "json":
            return (keys.read_calls if _is_call(example) else keys.read_json)(example, answer, cut_off)
        # Only an example's own `contains`, which is promptfoo's, minds letter case.
        test = mode if callable(mode) else _TESTS["icontains" if mode == "contains" and not example.match else mode]
        results = [test(answer, expected) for expected in accepted_by(example)]
        label = self._read_by_kind(example, answer, cut_off).label if self.labels else None
        if any(results):
            return Reading(True, label)
        if callable(mode):  # the user's function has the last word, on a cut-off reply too
            return Reading(None if None in results else False, label)
        could_go_on = mode not in ("exact", "starts-with") or any(e.startswith(answer) for e in accepted_by(example))
        return Reading(None if cut_off and could_go_on else False, label)

    def _read_by_kind(self, example: Example, answer: str, cut_off: bool) -> Reading:
        expected = example.expected or ""
        if _is_call(example):
            return keys.read_calls(example, answer, cut_off)
        if _is_json(expected):
            return keys.read_json(example, answer, cut_off)
        if example.tools and calls_in(answer, tools_offered(example.tools)):
            return Reading(False)
        # With a limit of a token or two, every reply is cut off just as it ends.
        whole = bare(answer)
        if cut_off and [label for label in self._spellings if label.startswith(whole)] == [whole]:
            cut_off = False
        is_whole = whole in map(bare, accepted_by(example)) and not (cut_off and is_number(expected))
        reading = self._read_prose(example, answer, cut_off)
        label = self.label_of(example) if is_whole and reading.label is None else reading.label
        return Reading(is_whole or reading.right, label if label in self.labels else None)

    def _read_prose(self, example: Example, answer: str, cut_off: bool) -> Reading:
        expected = example.expected or ""
        if self._is_choice(example):
            return keys.read_option(example, answer, cut_off)
        if all(map(is_number, self.labels or accepted_by(example))):
            return keys.read_number(example, answer, cut_off, self.labels)
        labels = self.labels or next((pair for pair in keys.YES_AND_NO if bare(expected) in pair), ())
        if labels:
            return keys.read_label(example, answer, cut_off, labels)
        return keys.read_text(example, answer, cut_off)

    def _is_choice(self, example: Example) -> bool:
        is_letter = letter_of(example.expected or "") is not None
        return bool(example.options) or (is_letter and all(map(letter_of, self.labels)))


def judge_for(match: str | Scorer, examples: Sequence[Example]) -> Judge:
    """The judge for a mode. Every expected value is checked now, so that none fails after the models have run."""
    mode = "auto" if callable(match) else match
    _check_mode(mode)
    for number, example in enumerate(examples, 1):
        try:
            for expected in accepted_by(example):
                _check(example.match or mode, expected)
        except InputError as error:
            raise InputError(f"Example {number} ({reprlib.repr(example.prompt)}): {error}") from None
    return Judge(match, examples)


def agree(reply: str, reference_reply: str) -> bool:
    """Whether two files gave the same answer, but for letter case, spacing, end punctuation and the layout of JSON."""
    if bare(reply) == bare(reference_reply):
        return True
    if (number := as_number(reference_reply)) is not None:
        return as_number(reply) == number
    if not re.match(r'(?:```\w*|<[^<>]+>|\[[A-Z_]+\])?\s*(?:\{\s*"|\[\s*[{"\d])', reference_reply.lstrip()):
        return False
    mine, theirs = ([canonical(each.value) for each in json_values(text)] for text in (reply, reference_reply))
    return bool(theirs) and mine == theirs


def _labels_of(examples: Sequence[Example]) -> list[str]:
    """The expected answers are labels when they recur, or when every prompt lists them all."""
    answered = [(each, each.expected) for each in examples if each.expected is not None]
    counts = [len(each.options or options_in(each.prompt)) for each, _ in answered]
    if answered and all(counts) and all(letter_of(expected) for _, expected in answered):
        return list(ascii_uppercase[: max(counts)])
    labels = {bare(expected): expected for _, expected in reversed(answered)}
    if not 1 < len(labels) <= _MAX_LABELS or any(each.options or each.match for each, _ in answered):
        return []
    if any(len(label) > _MAX_LABEL_CHARACTERS or _is_json(label) for label in labels):
        return []
    if any(labels.keys() == set(pair) for pair in keys.YES_AND_NO) or len(labels) <= len(answered) / 2:
        are_labels = True
    else:
        prompts = (folded(" ".join(str(turn["content"]) for turn in each.messages)) for each, _ in answered)
        words = all(len(label) > 1 and not is_number(label) for label in labels)
        are_labels = words and all(label in prompt for prompt in prompts for label in labels)
    if are_labels and all(map(letter_of, labels)):
        return sorted({letter_of(label) or label for label in labels})
    return sorted(labels.values()) if are_labels else []


def _is_json(expected: str) -> bool:
    return isinstance(json_or_text(expected), dict | list)


def _is_call(example: Example) -> bool:
    """With no tools on offer, only the bare form of a call is taken for one: other keys may be what is asked for."""
    value = json_or_text(example.expected or "")
    items = value if isinstance(value, list) else [value]
    return bool(calls_of(value)) and (bool(example.tools) or all(i.keys() == {"name", "arguments"} for i in items))


def _check_mode(mode: str) -> None:
    if mode not in MODES:
        raise InputError(f"There is no match mode {mode!r}. Choose one of {', '.join(MODES)}.")


def _check(mode: str, expected: str) -> None:
    _check_mode(mode)
    if mode == "number" and as_number(expected) is None:
        raise InputError(f"{reprlib.repr(expected)} is not a number. Correct it, or use --match auto.")
    if mode == "json" and json_or_text(expected) is expected:
        raise InputError(f"{reprlib.repr(expected)} is not JSON. Correct it, or use --match auto.")
    if mode == "regex":
        for answer in _TRIAL_ANSWERS:
            _regex(answer, expected)


def _regex(answer: str, expected: str) -> bool:
    try:
        return regex.search(expected, answer, timeout=REGEX_SECONDS) is not None
    except (regex.error, RecursionError, OverflowError) as error:
        raise InputError(
            f"{reprlib.repr(expected)} is not a regular expression: {error}. Correct it, or use --match contains."
        ) from error
    except TimeoutError as error:
        raise InputError(
            f"The regular expression {reprlib.repr(expected)} takes over {REGEX_SECONDS:g} s on one answer. "
            "Rewrite it without a repeat inside a repeat, such as (a+)+."
        ) from error


_TESTS: dict[str, Scorer] = {
    "exact": lambda answer, expected: answer == expected.strip(),
    "contains": lambda answer, expected: expected in answer,
    "icontains": lambda answer, expected: folded(expected) in folded(answer),
    "starts-with": str.startswith,
    "regex": _regex,
}
