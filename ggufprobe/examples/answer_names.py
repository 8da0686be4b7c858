"""Free-text answers, whose rivals cannot be listed: the other names in a reply stand in for them."""

import re
from collections.abc import Iterator, Sequence

from ggufprobe.examples.answer_text import plain
from ggufprobe.examples.answer_words import LETTER, phrase_mentions
from ggufprobe.examples.mentions import Mention, Standing, marked_spans

_OPENERS = (
    "i it he she we they this that these those there here what which who the a an yes no sure ok okay well hello hi "
    "so thus therefore certainly absolutely indeed answer first now today however actually yeah"
)
_CONTRAST = re.compile(r"\b(?:but|however|actually|instead|in fact|really|wait|correction|sorry)\b", re.IGNORECASE)
_QUESTION = re.compile(r"(?:(?<=[.!?\n])|\A)[^.!?\n]*\?")
_LIST_GOES_ON = re.compile(r",? (?:and )?|/|\n\W*(?:\d+\. )?")
_BETWEEN_ITEMS = re.compile(r"(?:[,;]| and| &)(?: and)? |\n(?:[-*]|\d+\.)? ?")
_ITEM = re.compile(r"\W*\w[^\s:]*")
_SAYS_OF = re.compile(r"(?: \w+){0,8} (?:is|was|by|in|at|from) (?:the )?")


def text_mentions(text: str, prompt: str, accepted: Sequence[str]) -> list[Mention]:
    """The expected words, and the other names that the reply may be giving in their place. Both texts are plain."""
    question = " ".join(_QUESTION.findall(prompt)) or prompt
    wordings = {each: each for each in accepted}
    # The question's own words are no rivals, unless it offers the answer among them: "Mars or Venus?"
    is_offered = bool(phrase_mentions(question, wordings))
    givens = set() if is_offered else _words(question)
    found = phrase_mentions(text, wordings)
    if not found:
        nearly = [Mention(each, 0, 0, Standing.PASSING) for each in accepted if _is_partly_in(each, text, givens)]
        return nearly or [Mention(("other words",), *span) for kind in marked_spans(text) for span in kind]
    if _is_in_doubt(text, found) or all(_is_part_of_a_list(text, each) for each in found):
        return [each._replace(standing=Standing.DOUBTED) for each in found]
    if not text[found[0].start].isupper():
        return found
    rivals = [
        Mention(("another name", name[0]), *name.span(), Standing.DOUBTED)
        for name in _names(text, question)
        if name[0].lower() not in givens
        and not any(each.start <= name.start() < each.end for each in found)
        and (is_offered or _is_rival(name, found[0], prompt))
    ]
    return [*found, *rivals]


def _is_in_doubt(text: str, found: Sequence[Mention]) -> bool:
    """Whether the words are part of a longer formula, or the reply marks or goes on to something else."""
    first = found[0]
    if re.match(r" ?[+^/×] ?\w", text[first.end :]) or text[: first.start].rstrip().endswith(tuple("+^/×")):
        return True
    if spans := [span for kind in marked_spans(text) for span in kind]:
        return not any(start <= each.start < end for each in found for start, end in spans)
    return _CONTRAST.search(text, found[-1].end) is not None


def _is_part_of_a_list(text: str, mention: Mention) -> bool:
    """Whether the reply lists more than is expected: "2, 3, 5, 7" for "2, 3, 5", or "red, green, blue" for "red"."""
    before, after = _BETWEEN_ITEMS.split(text[: mention.start]), _BETWEEN_ITEMS.split(text[mention.end :])
    # Of the two that touch the mention, an empty one means that a separator stands there.
    earlier, later = [] if before[-1] else before[:-1], [] if after[0] else after[1:]
    if ", " in text[mention.start : mention.end]:
        neighbours = [each.rpartition(" ")[2] for each in earlier[-1:]] + later[:1]
        return any(_ITEM.fullmatch(each) and each.lower() not in _OPENERS.split() for each in neighbours)
    others = [each for each in earlier + later if each.lower() not in _OPENERS.split()]
    return len(others) > 1 and all(map(_ITEM.fullmatch, others))


def _names(text: str, question: str) -> Iterator[re.Match[str]]:
    """Capitalised words. One that starts a sentence must be all of its subject, or a name in the question too."""
    for word in re.finditer(rf"{LETTER}+", text):
        if word[0][0].isupper() and word[0].lower() not in _OPENERS.split():
            in_sentence = re.search(r"[\w,] \Z", text[max(0, word.start() - 2) : word.start()])
            leads_on = re.match(r":| (?!(?:is|was|and|or)\b)[a-z]", text[word.end() : word.end() + 8])
            if in_sentence or not leads_on or f" {word[0]}" in question:
                yield word


def _is_rival(name: re.Match[str], answer: Mention, prompt: str) -> bool:
    text = name.string
    if name.start() > answer.start:  # it explains the answer, unless it is "Paris and Lyon" or "It is Lyon"
        between = text[answer.end : name.start()]
        return bool(_LIST_GOES_ON.fullmatch(between)) or between.endswith((" is ", " was "))
    # An earlier name may only say what is asked about: "the capital of France", "Peru's", "The Vasa sank in".
    follows_of = re.search(r"\b(?:of|in|for) (?:the )?(?:[A-Z]\w* )*\Z", text[max(0, name.start() - 60) : name.start()])
    is_topic = (follows_of or name[0] in prompt) and _SAYS_OF.fullmatch(text, name.end(), answer.start)
    return not (is_topic or text.startswith("'s ", name.end()))


def _is_partly_in(expected: str, text: str, givens: set[str]) -> bool:
    """Whether the text has half of the expected numbers or words, as "Shakespeare" has of his full name."""
    words = _words(plain(expected)) - {"the", "a", "an", "of"}
    telling = {word for word in words if word.isdigit()} or words - givens or words
    return 2 * len(telling & _words(text)) >= len(telling) > 0


def _words(text: str) -> set[str]:
    words = re.findall(rf"\d+|{LETTER}+", text.lower())
    return {re.sub(r"\A0(?=\d\Z)", "", word) for word in words} | {
        word.removesuffix("s") for word in words if len(word) > 3
    }
