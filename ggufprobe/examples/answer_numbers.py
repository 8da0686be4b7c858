"""Which number an answer gives as its result, among those that it repeats or works with."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_ONES.split())}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{'|'.join(_ONES.split()[1:10])}))?|{'|'.join(_WORDS)})\b"

_NUMBER = re.compile(
    rf"""(?P<sign>(?<![a-z\d)])-[$€£]?|(?<![a-z\d]\ )\b(?:minus|negative)\ |(?<=is\ )(?:minus|negative)\ )?
    (?<![a-z\d])(?<!\d[.,])(?:
        (?P<over>\d{{1,15}})/(?P<under>[1-9]\d{{0,14}})(?![\d/]|\.\d)
      | (?P<grouped>[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:[ ']\d{{3}})+)(?:\.\d+)?)(?!,?\d)
      | (?P<continental>(?:\d{{1,3}}(?:[. ]\d{{3}})+|\d+),\d+|\d{{1,3}}(?:\.\d{{3}}){{2,}})(?![.,]?\d)
      | (?P<plain>(?:\d+(?:\.\d+)?|(?<!\.)\.\d+)(?:e[+-]?\d{{1,3}}\b)?)(?!\.?\d)
      | (?P<words>(?:{_BELOW_100}|a(?=\ {_SCALE}))(?:\ {_SCALE}(?:,?\ (?:and\ )?{_BELOW_100})?){{0,6}})
    )(?:\ (?P<scale>{_SCALE}))?""",
    re.VERBOSE,
)
_STEP = re.compile(r"^ *\d{1,2}[.)] +(?=\S)", re.MULTILINE)  # of a numbered list
_OPERATOR = re.compile(r"[ ()]*(?:[-+*/x×÷·^]|times|plus|minus|(?:multiplied |divided )?by|% of)[ ()]*")
_DECLARED = re.compile(r"(?:boxed\{|#### |(?:answer|答案)(?: is| would be|是|为)?[\s:]*)$")
_RESULT = re.compile(
    r"(?:[=≈:是为有]|等于|\b(?:is|are|was|were|be|equals?|equal to|gets?|gives?|makes?|has|have|total of))"
    r"\s*(?:about |approximately |exactly |only |us |you )?$"
)
_ASIDE_BEFORE = re.compile(r"(?:\b(?:than|after|before|per|not|step)|n't) $")
_ASIDE_AFTER = re.compile(r" (?:more|less|fewer)\b")


class _Number(NamedTuple):
    value: Decimal
    before: str
    after: str
    in_words: bool
    is_operand: bool


def as_number(text: str) -> Decimal | None:
    """The value of a text that is one number and nothing else, but for a currency or per cent sign."""
    found = _NUMBER.fullmatch(_plain(text).strip(" +%¥").removesuffix("."))
    return _value(found) if found else None


def numbers_in(text: str) -> set[Decimal]:
    return {number.value for number in _numbers(_plain(text))}


def stated_number(answer: str, echoes: Collection[Decimal] = ()) -> Decimal | None:
    """The answer's result. `echoes` are the question's numbers, which count only after "answer" or an equals sign."""
    text = _plain(answer)
    numbers = [number for number in _numbers(text) if not number.is_operand]
    if declared := [number for number in numbers if _DECLARED.search(number.before)]:
        return declared[-1].value
    if (alone := as_number(text.partition("\n")[0])) is not None:
        return alone
    numbers = [
        number
        for number in numbers
        if not _ASIDE_BEFORE.search(number.before) and (number.value not in echoes or number.before.endswith("= "))
    ]
    numbers = [number for number in numbers if not _ASIDE_AFTER.match(number.after)] or numbers
    # "One" is more often a pronoun than a result.
    ones = [number for number in numbers if number.in_words and number.value == 1]
    numbers = [number for number in numbers if not (number.in_words and number.value == 1)]
    numbers = numbers or [one for one in ones if not one.after.startswith(" of ")]
    results = [number for number in numbers if _RESULT.search(number.before)] or numbers
    return results[-1].value if results else None


def _plain(text: str) -> str:
    """Without the Markdown, LaTeX and currency signs that stand between a number and the words around it."""
    text = re.sub("[²³]", "^", text)  # or 5² would become 52
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-").replace("’", "'").replace("{,}", ",")
    text = re.sub(r"\\d?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = re.sub(r"\\(?:times|cdot)|(?<=\d)x(?=\d)", " × ", text)
    text = re.sub(r"\*\*|\\[()\[\]]|[$€£`]", "", text)
    if len(_STEP.findall(text)) > 1:
        text = _STEP.sub("", text)
    return re.sub(r"[ \t]+", " ", text.replace("=", " = ")).strip()


def _numbers(text: str) -> list[_Number]:
    found = list(_NUMBER.finditer(text))
    operands = set()
    for index, (left, right) in enumerate(pairwise(found)):
        between = text[left.end() : right.start()]
        named = between == " and " and _before(left).endswith(("product of ", "sum of ", "between ", "multiply "))
        if named or _OPERATOR.fullmatch(between):
            operands |= {index, index + 1}
    return [
        _Number(_value(match), _before(match), text[match.end() :][:12], bool(match["words"]), index in operands)
        for index, match in enumerate(found)
    ]


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 32) : match.start()]


def _value(match: re.Match[str]) -> Decimal:
    if match["over"]:
        value = Decimal(match["over"]) / Decimal(match["under"])
    elif match["continental"]:
        value = Decimal(re.sub("[. ]", "", match["continental"]).replace(",", "."))
    elif match["words"]:
        value = Decimal(_spelled(match["words"]))
    else:
        value = Decimal(re.sub("[, ']", "", match["grouped"] or match["plain"]))
    if match["scale"]:
        value *= _SCALES[match["scale"]]
    return value.copy_negate() if match["sign"] else value


def _spelled(words: str) -> int:
    total = group = 0
    for word in re.findall("[a-z]+", words):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return total + group
