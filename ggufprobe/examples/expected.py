"""The answers that a cell accepts: one, any of a list, or the result at the end of a worked solution."""

import re
from typing import Any

from ggufprobe.examples.cells import as_text, is_blank, structure_in
from ggufprobe.examples.names import REPLIES, plain_name

_LISTS_OF_ANSWERS = ("answers", "ideal", "targets", "references")
_ASKS_FOR_A_LIST = re.compile(
    r"json|\b(?:array|as an? (?:\w+ )?list|return an? (?:\w+ )?list)\b"
    r"|(?:^|[.!?] )(?:please )?(?:list|enumerate|extract|sort|(?:name|find|give) (?:all|every))\b",
    re.IGNORECASE | re.MULTILINE,
)
_RESULT_LINE = re.compile(r"\S\s+#### ?([^\n#]{1,60})\Z")
_BOX = re.compile(r"\\boxed ?\{")
_LAST_CHARACTERS = 5000  # of a solution, in which its result is looked for


def asks_for_a_list(told: str) -> bool:
    """Then a reply that gives one item of the expected list is not right."""
    return _ASKS_FOR_A_LIST.search(told) is not None


def answers_in(cell: Any, column: str, role: str, wants_list: bool) -> list[str]:
    """The accepted answers, the main one first."""
    value = structure_in(cell)
    if role == "json" or (role == "expected" and plain_name(column) in REPLIES):
        listed = None
    elif (listed := _annotated_answers(value)) is None and _is_alternatives(value, column, role, wants_list):
        listed = value
    if listed is None:
        return [as_text(cell) if isinstance(value, dict | list) else result_of(as_text(cell))]
    return [as_text(answer) for answer in listed if not is_blank(answer)]


def result_of(solution: str) -> str:
    """What follows GSM8K's ####, or stands in MATH's \\boxed{}. Any other text is its own result."""
    end = solution[-_LAST_CHARACTERS:]
    if marked := _RESULT_LINE.search(end):
        return marked[1].strip()
    return ", ".join(dict.fromkeys(filter(None, map(_inside_braces, _BOX.split(end)[1:])))) or solution


def _inside_braces(rest: str) -> str | None:
    """The text up to the brace that closes one opened just before it."""
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()].strip()
    return None


def _annotated_answers(value: Any) -> list[Any] | None:
    """Of SQuAD, which gives each answer's place, and of TriviaQA, which gives its aliases."""
    if isinstance(value, list) and value and all(isinstance(each, dict) and "answer_start" in each for each in value):
        return [each.get("text") for each in value]
    parts = {plain_name(key): inner for key, inner in value.items()} if isinstance(value, dict) else {}
    if "answer start" in parts and isinstance(parts.get("text"), list):
        return list(parts["text"])
    if "value" in parts and isinstance(parts.get("aliases"), list):
        return [parts["value"], *parts["aliases"]]
    return None


def _is_alternatives(value: Any, column: str, role: str, wants_list: bool) -> bool:
    """A list may also be the one right answer, in JSON."""
    if not isinstance(value, list) or any(isinstance(item, dict | list) for item in value):
        return False
    if role == "accepted" or plain_name(column) in _LISTS_OF_ANSWERS:
        return True
    return any(isinstance(item, str) for item in value) and not wants_list
