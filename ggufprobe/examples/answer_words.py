"""Where a reply names a label, an option of a multiple-choice question, or the expected words."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from string import ascii_uppercase

from ggufprobe.examples.answer_text import plain
from ggufprobe.examples.mentions import Mention, Standing, marked_spans

# Scripts in which no space marks the end of a word: Thai to Khmer, kana, Chinese, and Korean with its particles.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"  # \w lacks the vowel signs of Indic scripts
_WORD = re.compile(rf"{_LETTER}+")
_WORD_FOLLOWS = re.compile(r" (?!(?:is|and|or|because|since|it|i|he|she|they|there|the|this|that)\b)\w", re.IGNORECASE)
_OPTION_LETTER = re.compile(rf"(?<!{_LETTER})(?<!\w['.-])(?<![°\\])[A-Za-z](?!{_LETTER}|['.-]\w|[+#])")
_OPTION_CUE = re.compile(r"(?:\(|\{|option |choice |answer(?: is|:) |\A|\n)\Z", re.IGNORECASE)
_LISTED_OPTION = re.compile(r"(?:^| )\(?([A-Z])[.):] (.+?)(?=,? \(?[A-Z][.):] |$)", re.MULTILINE)
_OPENERS = (
    "i it he she we they this that these those there here what which who the a an yes no sure ok okay well hello hi "
    "so thus therefore certainly absolutely indeed answer first now today however actually yeah"
)
_CONTRAST = re.compile(r"\b(?:but|however|actually|instead|in fact|really|wait|correction|sorry)\b", re.IGNORECASE)


def label_mentions(text: str, labels: Mapping[str, str]) -> list[Mention]:
    """`labels` maps each wording to the label that it gives. Of wordings that overlap, the longest counts."""
    mentions = []
    for mention in _longest(_phrase_mentions(text, labels)):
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
    by_letter = [each for each in _letter_mentions(text) if each.value in letters]
    mentions = _longest([*by_letter, *_phrase_mentions(text, wordings)])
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


def text_mentions(text: str, question: str, accepted: Sequence[str]) -> list[Mention]:
    """The expected words, and the other names that the reply may be giving in their place."""
    asked = " ".join(re.findall(r"(?:(?<=[.!?\n])|\A)[^.!?\n]*\?", question)) or question
    wordings = {each: each for each in accepted}
    is_offered = any(_phrase_mentions(asked, wordings))
    givens = set() if is_offered else _words(asked)
    found = _longest(_phrase_mentions(text, wordings))
    names = [name for name in _names(text, givens) if not any(each.start <= name.start < each.end for each in found)]
    if not found:
        nearly = [each for each in accepted if _is_partly_in(each, text, givens)]
        return [Mention(each, 0, 0, Standing.PASSING) for each in nearly] or names
    first = found[0]
    spans = [span for kind in marked_spans(text) for span in kind]
    is_marked = any(start <= each.start < end for each in found for start, end in spans)
    in_formula = re.match(r" ?[+^/×] ?\w", text[first.end :]) or text[: first.start].rstrip().endswith(tuple("+^/×"))
    if in_formula or (not is_marked and (spans or _CONTRAST.search(text, found[-1].end))):
        return [each._replace(standing=Standing.DOUBTED) for each in found]
    if not text[first.start].isupper():
        return found
    # Later names explain the answer, unless they go on with it or give another: "Paris and Lyon", "It is Lyon".
    rivals = [
        name
        for name in names
        if is_offered
        or (name.start < first.start and not _is_attribute(text, name))
        or re.search(r" (?:is|was) \Z", text[first.end : name.start])
        or re.fullmatch(r",? (?:and )?|/|\n\W*(?:\d+\. )?", text[first.end : name.start])
    ]
    return [*found, *rivals]


def _names(text: str, givens: set[str]) -> Iterator[Mention]:
    """Capitalised words that are not the question's. One that starts a sentence must be all of its subject."""
    for word in _WORD.finditer(text):
        if word[0][0].isupper() and word[0].lower() not in givens and word[0].lower() not in _OPENERS.split():
            in_sentence = re.search(r"[\w,] \Z", text[max(0, word.start() - 2) : word.start()])
            if in_sentence or not re.match(r":| (?!(?:is|was|and|or)\b)[a-z]", text[word.end() :][:8]):
                yield Mention(("another name", word[0]), *word.span(), Standing.DOUBTED)


def _is_attribute(text: str, name: Mention) -> bool:
    """Whether the name only says which thing is meant: "the capital of France", "France's capital"."""
    follows_of = re.search(r"\b(?:of|in|for) (?:the )?(?:[A-Z]\w* )*\Z", text[max(0, name.start - 60) : name.start])
    return bool(follows_of and re.match(r"(?: [A-Z]\w*)* (?:is|was)\b", text[name.end :])) or text.startswith(
        "'s ", name.end
    )


def _is_partly_in(expected: str, text: str, givens: set[str]) -> bool:
    """Whether the text has half of the expected numbers or words, as "Shakespeare" has of his full name."""
    words = _words(plain(expected)) - {"the", "a", "an", "of"}
    telling = {word for word in words if word.isdigit()} or words - givens or words
    return 2 * len(telling & _words(text)) >= len(telling) > 0


def _words(text: str) -> set[str]:
    words = re.findall(rf"\d+|{_LETTER}+", text.lower())
    return {word.lstrip("0") or word for word in words} | {word.removesuffix("s") for word in words if len(word) > 3}


def _longest(mentions: Iterable[Mention]) -> list[Mention]:
    kept: list[Mention] = []
    for mention in sorted(mentions, key=lambda each: (each.start, -each.end)):
        if not kept or mention.end > kept[-1].end:
            kept.append(mention)
    return kept


def _phrase_mentions(text: str, wordings: Mapping[str, str]) -> Iterator[Mention]:
    letters = _letters_of(text)
    for wording, value in wordings.items():
        phrase = _phrase(wording)
        if phrase and _letters_of(phrase) in letters:  # far quicker than making a pattern
            for found in _pattern(phrase).finditer(text):
                # "US" and "He" are other words in lower case.
                is_other = len(phrase) <= 2 and phrase != phrase.lower() and found[0].islower()
                passing = is_other and found[0] != "no"
                yield Mention(value, *found.span(), Standing.PASSING if passing else Standing.NAMED)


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
    if re.match(rf"\\?{_LETTER}", phrase):
        pattern = rf"(?<!{_LETTER})" + (r"(?<!\d[.,:])(?<!-)" if phrase[0].isdigit() else "") + pattern
    if re.match(_LETTER, phrase[-1]):
        pattern += rf"(?!{_LETTER}|[+#]|\.(?-i:[a-z]))" + (r"(?![.,:]\d)" if phrase[-1].isdigit() else "")
    return re.compile(pattern, re.IGNORECASE)
