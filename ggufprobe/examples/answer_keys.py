"""The default way to read a reply. The kind of the expected answer decides what the candidates are."""

import re
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ggufprobe.examples.answer_json import canonical, json_mentions, json_or_text
from ggufprobe.examples.answer_names import text_mentions
from ggufprobe.examples.answer_numbers import as_number, number_mentions
from ggufprobe.examples.answer_text import bare, plain
from ggufprobe.examples.answer_words import label_mentions, option_mentions, options_in
from ggufprobe.examples.example import Example
from ggufprobe.examples.mentions import SENTENCE_END, Choice, Mention, Standing, choose
from ggufprobe.examples.tool_calls import calls_in, calls_of, tools_offered

YES_AND_NO = (("yes", "no"), ("true", "false"))

_SYNONYMS = ({"yes", "true", "yeah", "yep"}, {"no", "false", "nope"})
_CHINESE_NUMERAL = re.compile("[零一二两三四五六七八九十百千万]")
_NEXT_TURN = re.compile(r"\n\s*(?:Question|Q|User|Human):")
_UNFINISHED = re.compile(r"\d[\d.,/ ]{0,40}\Z|\w{1,40}\Z")


class Reading(NamedTuple):
    right: bool | None  # None: unclear
    label: str | None = None  # the one label or option letter that the reply gives


def accepted_by(example: Example) -> list[str]:
    return [] if example.expected is None else [example.expected, *example.also_accepted]


def is_number(expected: str) -> bool:
    """A leading zero marks a code, such as 02134."""
    return as_number(expected) is not None and not re.match(r"0\d", expected.strip())


def letter_of(expected: str) -> str | None:
    letter = re.fullmatch(r"\(?([A-Za-z])[).]?", expected.strip())
    return letter[1].upper() if letter else None


def read_number(example: Example, answer: str, cut_off: bool, labels: Sequence[str] = ()) -> Reading:
    accepted = {number for each in accepted_by(example) if (number := as_number(each)) is not None}
    text = _prose(answer, cut_off)
    by_value: dict[Hashable, str] = {as_number(label): label for label in labels}
    if labels and all(label.isdigit() for label in labels):  # among ratings, 4/5 is 4
        text = re.sub(r"(?<=\d) ?/ ?(?=(?:5|10|100)\b)", " out of ", text)
    choice = choose(text, number_mentions(text, plain(example.prompt), accepted), cut_off=cut_off)
    if not choice.possible and _CHINESE_NUMERAL.search(text):  # these are not read
        return Reading(None)
    return Reading(_verdict(choice, accepted, cut_off), by_value.get(choice.only))


def read_option(example: Example, answer: str, cut_off: bool) -> Reading:
    text = _prose(answer, cut_off)
    mentions = list(option_mentions(text, example.options or options_in(example.prompt)))
    return _read_labels(text, mentions, {letter_of(each) or each for each in accepted_by(example)}, cut_off)


def read_label(example: Example, answer: str, cut_off: bool, labels: Sequence[str]) -> Reading:
    text = _prose(answer, cut_off)
    spellings = {bare(label): label for label in labels}
    accepted = {spellings.get(bare(each), each) for each in accepted_by(example)}
    wordings = {label: label for label in (*labels, *accepted)}
    mentions = label_mentions(text, wordings)
    if not mentions:  # "Yes" serves for "true", and the other way round
        others = {other: spellings[word] for words in _SYNONYMS for word in spellings.keys() & words for other in words}
        mentions = label_mentions(text, others)
    return _read_labels(text, mentions, accepted, cut_off)


def read_text(example: Example, answer: str, cut_off: bool) -> Reading:
    text, accepted = _prose(answer, cut_off), accepted_by(example)
    choice = choose(text, text_mentions(text, plain(example.prompt), accepted), cut_off=cut_off)
    return Reading(_verdict(choice, accepted, cut_off))


def read_json(example: Example, answer: str, cut_off: bool) -> Reading:
    values = [json_or_text(each) for each in accepted_by(example)]
    accepted = {canonical(value) for value in values}
    kinds = tuple({type(value) for value in values} & {dict, list})
    if not kinds:
        whole = re.sub(r"```(?:json)?", "", answer).strip()
        value = json_or_text(whole)
        return Reading(None if cut_off else value is not whole and canonical(value) in accepted)
    with suppress(RecursionError):
        return Reading(_verdict(choose(*json_mentions(answer, kinds), cut_off=cut_off), accepted, cut_off))
    return Reading(False)


def read_calls(example: Example, answer: str, cut_off: bool) -> Reading:
    """Right when the reply makes the expected calls, in any order, and no others."""
    verdicts: set[bool | None] = set()
    for expected in accepted_by(example):
        missing = calls_of(json_or_text(expected))
        tools = {call.name: list(call.arguments) for call in missing} | dict(tools_offered(example.tools or []))
        for call in calls_in(answer, tools):
            same = next((each for each in missing if call.is_same_as(each)), None)
            if same is None:
                verdicts.add(False)
                break
            missing = [each for each in missing if each is not same]
        else:
            verdicts.add(None if missing and cut_off else not missing and bool(calls_of(json_or_text(expected))))
    return Reading(True in verdicts or (None if None in verdicts else False))


def _prose(answer: str, cut_off: bool) -> str:
    """Up to where the model makes up a next question, and without a last word or number that may be cut in two."""
    text, *rest = _NEXT_TURN.split(plain(answer), maxsplit=1)
    return _UNFINISHED.sub("", text) if cut_off and not rest else text


def _read_labels(text: str, mentions: list[Mention], accepted: Collection[str], cut_off: bool) -> Reading:
    choice = choose(text, mentions, cut_off=cut_off)
    if cut_off and not choice.marked:
        # Unless its first sentence gave the label, it may have been going through them one by one.
        first = SENTENCE_END.search(text)
        if not (first and choice.only and any(each.start < first.start() for each in mentions)):
            return Reading(None)
    named = {each.value for each in mentions if each.standing is Standing.NAMED}
    if named and not choice.possible and named.isdisjoint(accepted):  # "not positive" rules out one label only
        return Reading(None)
    return Reading(choice.is_among(accepted), None if choice.only is None else str(choice.only))


def _verdict(choice: Choice, accepted: Collection[Hashable], cut_off: bool) -> bool | None:
    right = choice.is_among(accepted)
    return None if right is False and cut_off and not choice.marked else right
