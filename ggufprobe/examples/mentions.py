"""Which of the candidates in a reply is its answer: the one that it marks as such, or the only one that it names."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

NEARBY = 200  # characters around a mention that can bear on it


class Standing(Enum):
    NAMED = auto()
    DOUBTED = auto()  # a candidate, but the words around it may turn it down
    MINOR = auto()  # a candidate only if there is no other, such as a number from the question
    PASSING = auto()  # never a candidate, though it may have been meant, such as the "A" of "A dog"
    DENIED = auto()


class Mention(NamedTuple):
    value: Hashable
    start: int
    end: int
    standing: Standing = Standing.NAMED
    leads: bool = False  # its place sets it apart as an answer, such as the "Yes" of "Yes, it is"


class Choice(NamedTuple):
    """What a reply may be giving as its answer."""

    given: frozenset[Hashable]  # its candidates; empty unless one of them is named without doubt
    possible: frozenset[Hashable]  # all that any reading could take from it
    marked: bool

    @property
    def only(self) -> Hashable | None:
        return next(iter(self.given)) if len(self.given) == 1 else None

    def is_among(self, accepted: Collection[Hashable]) -> bool | None:
        """None when one reading is right and another is wrong."""
        if self.given and self.given.issubset(accepted):
            return True
        return False if self.possible.isdisjoint(accepted) else None


SENTENCE_END = re.compile(r"[.!?]+(?=[\"')]?(?:\s|\Z))|[。\n]")
_CLAUSE_START = re.compile(rf"{SENTENCE_END.pattern}|[,;:(]| - |\b(?:(?<!thing )but|so|because)\b", re.IGNORECASE)
_EXPLANATION = r"; | - |(?<=\w) \(|\b(?:because|since|as|which|where|who|but|after|with|while)\b"
_CLAUSE_END = re.compile(rf"{SENTENCE_END.pattern}|{_EXPLANATION}|, |\b(?:and|that|so)\b", re.IGNORECASE)
_ANSWER_END = re.compile(rf"{SENTENCE_END.pattern}|{_EXPLANATION}|\",", re.IGNORECASE)

_DENIAL = re.compile(
    r"(?:(?:\bnot|\brather than|\binstead of) (?:an? |the |option )?[\"'(]?|\bnon[- ]|\bnot_|不是?)\Z", re.IGNORECASE
)
_NOT = r"not|cannot|never|neither|nor|wrong|incorrect|unlikely|nicht|kein\w*|pas|nao|niet|не|no es"
_DOUBT_BEFORE = re.compile(
    rf"\b(?:{_NOT}|no|nothing|anything but|without|hardly|than|unlike|except|if|whether|(?:al)?though|despite|far from"
    r"|lacks?|eliminate|rule out)\b"
    r"|\bor (?:an? |the )?\W?\Z|[^\W\d]-\Z|[不没非]",
    re.IGNORECASE,
)
_DOUBT_AFTER = re.compile(rf"\b(?:{_NOT}|false|ruled out|eliminated)\b|\A-[^\W\d]|ない|ません|아니|아닙", re.IGNORECASE)
_ALTERNATIVE = re.compile(r"\W{0,3} or\b", re.IGNORECASE)
_RESERVATION = re.compile(r"\b(?:but|however|yet)\b", re.IGNORECASE)
_RETRACTION = re.compile(
    r"\b(?:wait|actually,|correction|sorry|oops|i meant?\b|on second thought|scratch that|no, it)", re.IGNORECASE
)

_IS = r"(?:\"?\s*[:=]| (?:is|was|(?:would|should|must|will) be)\b:?)\s*"
_FINAL_MARK = re.compile(rf"\\boxed\{{|^#### (?=\S+$)|\bfinal (?:answer|result)(?:{_IS}|\n+)", re.I | re.MULTILINE)
_ANSWER_MARK = re.compile(
    rf"(?<!wrong )(?<!incorrect )(?<!common )(?<!tempting )\banswer(?: to [^.\n]{{1,80}}?)?{_IS}"
    rf"|\b(?:correct|best|right) (?:option|choice){_IS}"
    r"|\b(?:antwort|respuesta|reponse|resposta|risposta|ответ)(?: ?:| ist| es| est| e)\s+|(?:答案|答え)[是为は:]\s*",
    re.IGNORECASE,
)
_CALLED_RIGHT = re.compile(r" is (?:the )?(?:correct|right|best)(?: answer| option| choice)?(?=[.,!\n]|\Z| because)")
_FIELD = re.compile(r"\b(?:label|category|class|classification|sentiment|intent|rating|verdict)\"?: *\"?\Z", re.I)
_CONCLUSION = re.compile(r"\W*(?:so|therefore|thus|hence|in conclusion|overall)\b", re.IGNORECASE)

Span = tuple[int, int]


def choose(text: str, found: Iterable[Mention], *, cut_off: bool = False) -> Choice:
    """Reads the surest kind of mark that the text has, or else all of it. Marks that are taken back do not count."""
    mentions = [each for each in (_in_context(text, each) for each in found) if each.standing is not Standing.DENIED]
    retracted = max((each.start() for each in _RETRACTION.finditer(text)), default=0)
    standing = [each for each in mentions if each.start >= retracted]
    for spans in marked_spans(text):
        whole = [(start, end) for start, end in spans if not (cut_off and end == len(text))]
        marked = [each for each in standing if any(start <= each.start < end for start, end in whole)]
        if _candidates(marked):
            return _choice(marked, marked=True)
    if apart := _set_apart(text, standing, cut_off):
        return _choice(apart, marked=True)
    choice = _choice(mentions, marked=False)
    last = max((each.end for each in _candidates(mentions)), default=0)
    is_taken_back = retracted > last or _RESERVATION.search(_up_to(SENTENCE_END, text, last))
    return choice._replace(given=frozenset()) if is_taken_back else choice


def marked_spans(text: str) -> tuple[list[Span], list[Span]]:
    """The places that the text calls its final answer, and those that it calls its answer."""

    def after(mark: re.Pattern[str]) -> list[Span]:
        return [(each.end(), _end_of_answer(text, each)) for each in mark.finditer(text)]

    ends = [each.start() for each in _CALLED_RIGHT.finditer(text)]
    called_right = [(end - len(_back_to(_CLAUSE_START, text, end)), end) for end in ends]
    return after(_FINAL_MARK), after(_ANSWER_MARK) + called_right


def _end_of_answer(text: str, mark: re.Match[str]) -> int:
    if not mark[0].endswith("{"):
        return mark.end() + len(_up_to(_ANSWER_END, text, mark.end()))
    depth = 1
    for brace in re.compile("[{}]").finditer(text, mark.end(), mark.end() + NEARBY):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return mark.end()


def _set_apart(text: str, mentions: Sequence[Mention], cut_off: bool) -> list[Mention]:
    """Those that are a sentence of their own or the closing "So ...", if the reply opens or closes with one."""
    apart, at_edge = [], False
    for each in mentions:
        before, after = _back_to(SENTENCE_END, text, each.start), _up_to(SENTENCE_END, text, each.end)
        opens = not _has_words(text[: each.start - len(before)])
        closes = not cut_off and not _has_words(text[each.end + len(after) :])
        alone = each.leads or not _has_words(before + after) or _FIELD.search(before)
        if (alone and each.standing is Standing.NAMED) or (closes and _CONCLUSION.match(before)):
            apart.append(each)
            at_edge = at_edge or opens or closes
        elif closes and not _has_words(_back_to(_CLAUSE_START, text, each.start) + after):
            apart.append(each)  # too weak to decide, but "No. Well, yes." is not a no
    return apart if at_edge and _choice(apart, marked=True).given else []


def _candidates(mentions: Sequence[Mention]) -> list[Mention]:
    major = [each for each in mentions if each.standing in (Standing.NAMED, Standing.DOUBTED)]
    return major or [each for each in mentions if each.standing is Standing.MINOR]


def _choice(mentions: Sequence[Mention], *, marked: bool) -> Choice:
    candidates = _candidates(mentions)
    firm = any(each.standing is not Standing.DOUBTED for each in candidates)
    given = frozenset(each.value for each in candidates if firm)
    return Choice(given, frozenset(each.value for each in mentions), marked)


def _in_context(text: str, mention: Mention) -> Mention:
    """The mention, denied if "not" stands right before it, and doubted if its clause denies, compares or asks."""
    before, after = _back_to(_CLAUSE_START, text, mention.start), _up_to(_CLAUSE_END, text, mention.end)
    if _DENIAL.search(before):
        return mention._replace(standing=Standing.DENIED)
    asked = text.startswith("?", mention.end + len(_up_to(SENTENCE_END, text, mention.end)))
    if asked or _DOUBT_BEFORE.search(before) or _DOUBT_AFTER.search(after) or _ALTERNATIVE.match(text, mention.end):
        return mention._replace(standing=Standing.DOUBTED if mention.standing is Standing.NAMED else Standing.PASSING)
    return mention


def _back_to(boundary: re.Pattern[str], text: str, position: int) -> str:
    return boundary.split(text[max(0, position - NEARBY) : position])[-1]


def _up_to(boundary: re.Pattern[str], text: str, position: int) -> str:
    found = boundary.search(text, position, position + NEARBY)
    return text[position : found.start() if found else position + NEARBY]


def _has_words(text: str) -> bool:
    return re.search(r"[^\W_]", text) is not None
