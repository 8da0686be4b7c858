"""Where a reply names a phrase, a label, or an option of a multiple-choice question."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from string import ascii_uppercase

from ggufprobe.examples.answer_text import plain
from ggufprobe.examples.mentions import Mention, Standing

# Scripts in which no space marks the end of a word: Thai to Khmer, kana, Chinese, and Korean with its particles.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"  # \w lacks the vowel signs of Indic scripts
_WORD_FOLLOWS = re.compile(r" (?!(?:is|and|or|because|since|it|i|he|she|they|there|the|this|that)\b)\w", re.IGNORECASE)
_OPTION_LETTER = re.compile(rf"(?<!{LETTER})(?<!\w['.-])(?<![°\\])[A-Za-z](?!{LETTER}|['.-]\w|[+#])")
_OPTION_CUE = re.compile(r"(?:\(|\{|option |choice |answer(?: is|:) |\A|\n)\Z", re.IGNORECASE)
_SIGNED_NUMBER = re.compile(r"((?<![\w)])(?<![\w)] )- ?|(?<= )-)?((?:(?<!\w)\.)?\d+(?:\.\d+)*)")
_THOUSANDS_MARK = re.compile(r"(?<=\d)[ ,](?=\d{3}\b)")
_LISTED_OPTION = re.compile(r"(?:^| )\(?([A-Z])[.):] (.+?)(?=,? \(?[A-Z][.):] |$)", re.MULTILINE)


def label_mentions(text: str, labels: Mapping[str, str]) -> list[Mention]:
    """`labels` maps each wording to the label that it gives."""
    mentions = []
    for mention in phrase_mentions(text, labels):
        word, after = text[mention.start : mention.end].lower(), text[mention.end :][:2]
        if after == '":' or (word == "no" and _WORD_FOLLOWS.match(text, mention.end)):  # a JSON key; "no doubt"
            mentions.append(mention._replace(standing=Standing.PASSING))
        else:
            opens = mention.start == 0 and word in ("yes", "no", "true", "false") and after in (", ", " -")
            mentions.append(mention._replace(leads=opens))
    return mentions


def options_in(question: str) -> tuple[str, ...]:
    """The options that a question lists as "A. ..." or "(A) ...", after any worked examples."""
    options: list[str] = []
    for letter, option in _LISTED_OPTION.findall(question):
        if letter == "A":
            options = [option]
        elif ascii_uppercase.index(letter) == len(options):
            options.append(option)
    return tuple(options) if len(options) > 1 else ()


def option_mentions(text: str, options: Sequence[str]) -> Iterator[Mention]:
    """Options named by their letter or their text. With no `options`, any letter may be one."""
    letters = ascii_uppercase[: len(options)] or ascii_uppercase
    wordings = {option: letter for letter, option in zip(letters, options, strict=False)}
    by_letter = [each for each in _letter_mentions(text) if each.value in set(letters)]
    mentions = _longest([*by_letter, *phrase_mentions(text, wordings)])
    # A letter with the text of another option gives neither.
    mismatched = {
        each
        for pair in pairwise(mentions)
        if pair[0] in by_letter
        and pair[1] not in by_letter
        and pair[0].value != pair[1].value
        and re.fullmatch(r"[.):]+ ?| - | \(", text[pair[0].end : pair[1].start])
        for each in pair
    }
    for mention in mentions:
        if mention in mismatched:
            for each in mismatched:
                yield mention._replace(value=each.value, standing=Standing.DOUBTED)
        else:
            yield mention


def _letter_mentions(text: str) -> Iterator[Mention]:
    for found in _OPTION_LETTER.finditer(text):
        letter, before = found[0], text[max(0, found.start() - 16) : found.start()]
        # "A" is the article only where a sentence starts; "a" and "I" are words anywhere.
        may_be_word = letter in "aIi" or (letter == "A" and not re.search(r"\w $", before))
        is_word = may_be_word and _WORD_FOLLOWS.match(text, found.end())
        if letter.isupper() or (_OPTION_CUE.search(before) and not is_word):
            leads = bool(re.search(r"(?:\A|\n)\W*\Z", before)) and text.startswith((")", ":", " -"), found.end())
            yield Mention(letter.upper(), *found.span(), Standing.PASSING if is_word else Standing.NAMED, leads)


def _longest(mentions: Iterable[Mention]) -> list[Mention]:
    kept: list[Mention] = []
    for mention in sorted(mentions, key=lambda each: (each.start, -each.end)):
        if not kept or mention.end > kept[-1].end:
            kept.append(mention)
    return kept


def phrase_mentions(text: str, wordings: Mapping[str, str]) -> list[Mention]:
    """`wordings` maps each phrase to the value that it gives. Of phrases that overlap, the longest counts."""
    return _longest(_all_mentions(text, wordings))


def _all_mentions(text: str, wordings: Mapping[str, str]) -> Iterator[Mention]:
    letters = _letters_of(text)
    for wording, value in wordings.items():
        phrase = _phrase(wording)
        if phrase and _letters_of(phrase) in letters:  # far quicker than making a pattern
            for found in _pattern(phrase).finditer(text):
                if _numbers_in(found[0]) != _numbers_in(phrase):
                    continue
                # "US" and "He" are other words in lower case.
                is_other = len(phrase) <= 2 and phrase != phrase.lower() and found[0].islower()
                passing = is_other and found[0] != "no"
                yield Mention(value, *found.span(), Standing.PASSING if passing else Standing.NAMED)


def _numbers_in(text: str) -> list[tuple[bool, str]]:
    """What joins words changes numbers: "x = -5" is not "x = 5", and "1.5" is not "1, 5"."""
    return [(bool(minus), digits) for minus, digits in _SIGNED_NUMBER.findall(_THOUSANDS_MARK.sub("", text))]


def _letters_of(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


@lru_cache(maxsize=1024)
def _phrase(wording: str) -> str:
    phrase = plain(wording).lstrip("\"'").rstrip(" .,;:!?。\"'") or wording.strip()
    return re.sub(r"(?i)\A(?:the|an?) (?=\w{3})", "", phrase)


def _pattern(phrase: str) -> re.Pattern[str]:
    """Finds the phrase as whole words, however they are joined: tech_support, J. K. Rowling, e-mail, U.S."""
    pattern = ""
    for piece in re.finditer(r"(?P<number>\d+(?:[.,:-]\d+)*)|(?P<gap>(?<=.)[\s_.,-]+(?=.))|.", phrase, re.DOTALL):
        if piece["gap"]:
            pattern = pattern.removesuffix("[-._]?") + r"[\s_.,-]*"
        else:
            space = " ?" if pattern and not piece[0].isalnum() else ""
            pattern += space + re.escape(piece[0]) + ("[-._]?" if piece[0].isalnum() else " ?")
    pattern = pattern.removesuffix("[-._]?").removesuffix(" ?")
    if re.match(rf"\\?{LETTER}", phrase):
        pattern = rf"(?<!{LETTER})" + (r"(?<!\d[.,:])(?<!-)" if phrase[0].isdigit() else "") + pattern
    if re.match(LETTER, phrase[-1]):
        pattern += rf"(?!{LETTER}|[+#]|\.(?-i:[a-z]))" + (r"(?![.,:]\d)" if phrase[-1].isdigit() else "")
    return re.compile(pattern, re.IGNORECASE)
