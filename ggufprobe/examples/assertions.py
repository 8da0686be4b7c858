"""promptfoo's assertions, as an expected answer and the way to match it."""

import re
import reprlib
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.examples.cells import as_text, is_blank, structure_in

# Each as a pattern that holds at the start of a reply.
_PATTERNS = {
    "equals": r"{}\Z",
    "contains": r"[\s\S]*{}",
    "icontains": r"[\s\S]*(?i:{})",
    "starts-with": "{}",
    "regex": r"[\s\S]*?(?:{})",
}
_LISTS = ("contains-any", "icontains-any", "contains-all", "icontains-all")
_WITHOUT_A_HYPHEN = "javascript|python|ruby|fn|eval|grade|file|similar|levenshtein|factuality|classifier|moderation|"
_WITHOUT_A_HYPHEN += "perplexity|latency|cost|webhook|bleu|gleu|meteor|guardrails|equals|contains|icontains|regex"
# Any other text in an __expected cell is the very reply that is wanted.
_WRITTEN = re.compile(
    rf"(?s)({_WITHOUT_A_HYPHEN}|[a-z]+(?:-[a-z0-9]+)+(?=[:(])|(?:not-)?(?:is|contains)-[a-z-]+|answer-relevance|"
    r"context-[a-z]+)(?:\([\d.]+\))?(?::(.*))?"
)


class Wanted(NamedTuple):
    answers: list[str]  # any of them
    match: str | None = None


class _Assertion(NamedTuple):
    kind: str
    values: list[str]


def read_assertions(cells: dict[str, Any]) -> Wanted:
    """From a test's `assert` list, or its __expected cells. A reply must pass them all."""
    assertions = []
    for column, cell in cells.items():
        listed = [_written(as_text(cell))] if column.startswith("__") else structure_in(cell)
        if not (isinstance(listed, list) and all(isinstance(each, dict) for each in listed)):
            raise InputError('\'assert\' is not a list of assertions. Write [{"type": "contains", "value": "..."}].')
        if len(cells) == len(listed) == 1 and listed[0].get("type") == "equals":
            value = listed[0].get("value")
            if isinstance(value, dict | list) and "transform" not in listed[0]:
                return Wanted([as_text(value)], "json")
        assertions += [_checked(each) for each in listed]
    if not assertions:
        return Wanted([])
    kind = assertions[0].kind.removesuffix("-any")
    if len(assertions) == 1 and kind in _PATTERNS:
        return Wanted(assertions[0].values, "exact" if kind == "equals" else kind)
    return Wanted([r"\A" + "".join(map(_lookahead, assertions))], "regex")


def _written(text: str) -> dict[str, Any]:
    found = _WRITTEN.fullmatch(text)
    return {"type": found[1], "value": found[2]} if found else {"type": "equals", "value": text}


def _checked(assertion: dict[str, Any]) -> _Assertion:
    kind, value = str(assertion.get("type")), assertion.get("value")
    plain = kind.removeprefix("not-")
    if plain not in (*_PATTERNS, *_LISTS) or "transform" in assertion or assertion.get("weight") == 0:
        how = " with a transform or a weight of 0" if plain in (*_PATTERNS, *_LISTS) else ""
        raise InputError(
            f"the assertion {reprlib.repr(kind)}{how} cannot be checked. Remove it, or use one of "
            f"{', '.join([*_PATTERNS, *_LISTS])}, or not- before one."
        )
    if plain in _LISTS and isinstance(value, str):
        value = value.split(",")
    values = [
        as_text(each)
        for each in (value if plain in _LISTS and isinstance(value, list) else [value])
        if not is_blank(each)
    ]
    if not values or any(re.search(r"\{\{.*\}\}|^file://", each) for each in values):
        raise InputError(f"the assertion {kind!r} has no value, or takes it from elsewhere. Write the value itself.")
    return _Assertion(kind, values)


def _lookahead(assertion: _Assertion) -> str:
    kind = assertion.kind.removeprefix("not-")
    pattern = _PATTERNS[kind.removesuffix("-any").removesuffix("-all")]
    each = [pattern.format(value if kind == "regex" else re.escape(value)) for value in assertion.values]
    body = "".join(f"(?={one})" for one in each) if kind.endswith("-all") else "|".join(each)
    return f"(?={body})" if kind == assertion.kind else f"(?!{body})"
