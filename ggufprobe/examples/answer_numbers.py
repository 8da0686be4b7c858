"""The numbers in a reply, told apart from those that it repeats from the question or calculates with."""

import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import pairwise

from ggufprobe.examples.answer_text import plain
from ggufprobe.examples.mentions import Mention, Standing

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(_ONES.split())}
_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[ -](?:{'|'.join(_ONES.split()[1:10])}))?|{'|'.join(_WORDS)})\b"

_NUMBER = re.compile(
    rf"""(?P<sign>(?<![a-z\d)%-])-|(?<![a-z\d]\ )\b(?:minus|negative)\ |(?<=is\ )(?:minus|negative)\ )?
    (?<![a-z\d])(?<!\d[.,])(?<![a-z]\^)(?:
        (?:(?P<whole>\d{{1,15}})\ )?(?P<over>\d{{1,15}})/(?P<under>[1-9]\d{{0,14}})(?![\d/]|\.\d)
      | (?P<grouped>[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:[ ']\d{{3}})+)(?:\.\d+)?)(?!,?\d)
      | (?P<continental>(?:\d{{1,3}}(?:[. ]\d{{3}})+|\d+),\d+|\d{{1,3}}(?:\.\d{{3}}){{2,}})(?![.,]?\d)
      | (?P<plain>\d+(?:\.\d+)?|(?<!\.)\.\d+)(?:(?:e|\ ?[×x*]\ ?10\^)(?P<power>[+-]?\d{{1,3}})\b)?(?!\.?\d)
      | (?P<words>(?:{_BELOW_100}|a(?=\ {_SCALE}))(?:\ {_SCALE}(?:,?\ (?:and\ )?{_BELOW_100})?){{0,6}})
    )(?:\ (?P<scale>{_SCALE}))?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_STEP = re.compile(r"^\W*(\d{1,2})[.)] +(?=\S)|\bstep (\d{1,2})\b", re.MULTILINE | re.IGNORECASE)
_OPERATOR = re.compile(r"[\s()]*(?:[-+*/x×÷·^]|times|plus|minus|to|(?:multiplied |divided )?by|% of)[ ()]*|:")
_PAIR = re.compile(r"(?:(?:product|sum) of|between|multiply(?:ing)?|add(?:ing)?) \Z", re.IGNORECASE)
_EQUALS = re.compile(r"[ )]*(?:[=≈]|is(?: equal to)?|equals)\s*")
_FUNCTION = re.compile(r"(?:√|sqrt)[({]?\Z")
_PRONOUN = re.compile(r"(?:no|this|that|the|which|each|any) one|.* one (?:of|another)\b", re.IGNORECASE)
_BOUND = re.compile(r"(?:\b(?:over|under|above|below|at least|at most|up to) |(?<![-=|\w])[<>≤≥] ?)\Z", re.IGNORECASE)
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(rf"{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}|\d\d?(?:st|nd|rd|th)? {_MONTH},? \d{{4}}")
_FACTOR = re.compile(r"[xy]\b| ?(?:π|√|\\pi|\\sqrt)| and a half\b|[ -]thirds?\b")
_SUFFIX = re.compile(r"(?:[kKMB]|bn)\b")
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}


def as_number(text: str) -> Decimal | None:
    """The value of a text that is one number and nothing else, but for a currency or per cent sign."""
    found = _NUMBER.fullmatch(plain(text).strip(" +%").removesuffix("."))
    return _value(found) if found else None


def number_mentions(text: str, question: str, accepted: Collection[Decimal]) -> Iterator[Mention]:
    """Both texts are plain. Operands are no candidates, nor are the question's numbers if the reply has others."""
    asked = _numbers(question)
    givens = {_value(each) for each in asked}
    is_sum = len(_operands(asked)) == len(asked) > 0
    # Where the question holds the right number among others, passing over those would make any reply right.
    echoes = givens if givens.isdisjoint(accepted) else set()
    found = _numbers(text)
    values, operands = [_value(each) for each in found], _operands(found)
    last_used = {values[index]: index for index in sorted(operands)}
    calculation: set[Decimal] = set()
    for index, (number, value) in enumerate(zip(found, values, strict=True)):
        is_result = bool(calculation and _EQUALS.fullmatch(text, found[index - 1].end(), number.start()))
        answers_sum = is_sum and is_result and calculation == givens
        calculation = calculation | {value} if index in operands else set()
        is_one = number[0].lower() == "one"
        if index in operands or (is_one and _is_pronoun(number)):
            standing = Standing.PASSING
        elif _SUFFIX.match(text, number.end()) or _FACTOR.match(text, number.end()) or _BOUND.search(_before(number)):
            standing = Standing.DOUBTED
        elif answers_sum:
            standing = Standing.NAMED
        elif is_one or _is_day(number) or last_used.get(value, 0) > index or (value in echoes and not is_result):
            standing = Standing.MINOR
        else:
            standing = Standing.NAMED
        yield Mention(value, number.start(), number.end(), standing, leads=answers_sum)
        for other in _other_readings(number, value, accepted):
            yield Mention(other, number.start(), number.end(), Standing.PASSING)


def _numbers(text: str) -> list[re.Match[str]]:
    """Without those that count steps, and the top of a scale, as in "2 out of 5"."""
    steps = list(_STEP.finditer(text))
    is_list = any(each[1] == "1" for each in steps) and any(each[1] == "2" for each in steps)
    counters = {each.start(2) if each[2] else each.start(1) for each in steps if each[2] or is_list}
    return [
        each
        for each in _NUMBER.finditer(text)
        if each.start() not in counters and not _before(each).endswith("out of ")
    ]


def _operands(found: list[re.Match[str]]) -> set[int]:
    operands = {index for index, each in enumerate(found) if _FUNCTION.search(_before(each))}
    for index, (left, right) in enumerate(pairwise(found)):
        between = left.string[left.end() : right.start()]
        if _OPERATOR.fullmatch(between) or (between == " and " and _PAIR.search(_before(left))):
            operands |= {index, index + 1}
        elif left["over"] and between.strip() in ("=", "≈"):
            operands.add(index)
    return operands


def _is_day(number: re.Match[str]) -> bool:
    """Of a full date, which is a way to give a year."""
    dates = _DATE.finditer(number.string, max(0, number.start() - 12), number.end() + 20)
    return any(date.start() <= number.start() and number.end() < date.end() for date in dates)


def _is_pronoun(one: re.Match[str]) -> bool:
    word_before = "".join(_before(one).split()[-1:])
    return _PRONOUN.match(f"{word_before} {one.string[one.start() : one.end() + 9]}") is not None


def _other_readings(number: re.Match[str], value: Decimal, accepted: Collection[Decimal]) -> Iterator[Decimal]:
    """What else it may stand for: 5k for 5000, 50% for 0.5, 4/5 for a rating of 4, 3.1416 for 3.14."""
    if suffix := _SUFFIX.match(number.string, number.end()):
        yield value * _SUFFIXES[suffix[0].lower()]
    if number.string.startswith(("%", " %", " percent", " per cent"), number.end()):
        yield value / 100
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", number[0]):  # much of Europe writes thousands so
        yield value * 1000
    if number["over"] and not number["whole"]:
        yield Decimal(number["over"])
    for wanted in accepted:
        places = min(_places(value), _places(wanted))
        if places > 0 and abs(value - wanted) * 2 <= Decimal(10) ** -places:
            yield wanted


def _places(value: Decimal) -> int:
    return -int(value.as_tuple().exponent)


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 32) : match.start()]


def _value(match: re.Match[str]) -> Decimal:
    if match["over"]:
        value = Decimal(match["whole"] or "0") + Decimal(match["over"]) / Decimal(match["under"])
    elif match["continental"]:
        value = Decimal(re.sub("[. ]", "", match["continental"]).replace(",", "."))
    elif match["words"]:
        value = Decimal(_spelled(match["words"]))
    else:
        value = Decimal(re.sub("[, ']", "", match["grouped"] or match["plain"]))
    if match["power"]:
        value = value.scaleb(int(match["power"]))
    if match["scale"]:
        value *= _SCALES[match["scale"].lower()]
    return value.copy_negate() if match["sign"] else value


def _spelled(words: str) -> int:
    total = group = 0
    for word in re.findall("[a-z]+", words.lower()):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        else:
            group += _WORDS.get(word, 0)
    return total + group
