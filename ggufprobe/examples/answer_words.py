"""Whether an answer says the expected words, label or letter."""

import re
import unicodedata
from collections.abc import Collection, Iterator

# Scripts in which no space marks the end of a word: Thai to Khmer, kana, Chinese, and Korean with its particles.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])"  # \w lacks the vowel signs of Indic scripts
_PUNCTUATION = " .,;:!?。、\"'"
_TYPOGRAPHY = str.maketrans("‘’“”–—−", "''\"\"---", "`")
_DENIAL = re.compile(r"(?:(?:\bnot|n't|\bnever|\brather than|\binstead of) (?:an? |the )?[\"']?|\bnon-|不是?)$")
_OPPOSITES = ({"yes", "no"}, {"true", "false"})
_DECLARED = re.compile(r"(?i:answer|(?:correct|best|right) (?:option|choice)|答案)(?: is|是|为)?[\s:(]*(?i:option )?$")
_CHOICE = re.compile(rf"(?<!{_LETTER})(?<!\w['.-])[A-Za-z](?!{_LETTER}|['.-]\w|[+#])")
_WORD_FOLLOWS = re.compile(r" +(?!(?:is|and|or|because|since)\b)\w")


def folded(text: str) -> str:
    """The text without differences of letter case, spacing, typography and Markdown emphasis."""
    return " ".join(_plain(text).casefold().split())


def bare(text: str) -> str:
    """Folded, and without the punctuation around it unless that is all there is."""
    text = folded(text)
    return re.sub(r"\A[\"' ]+", "", text).rstrip(_PUNCTUATION) or text


def says(answer: str, expected: str, labels: Collection[str] = ()) -> bool:
    """Whether the answer has `expected` as whole words, undenied, and before any other of the bare `labels`."""
    text, wanted = folded(answer), bare(expected)
    rivals = next((pair for pair in _OPPOSITES if wanted in pair), set()) | {wanted, *labels}
    mentions = [(start, -len(label), label) for label in rivals for start in _mentions(text, label)]
    return bool(mentions) and min(mentions)[2] == wanted


def chosen_letter(answer: str) -> str | None:
    """The option that an answer to a multiple-choice question picks, in lower case."""
    text = _plain(answer)
    letters: list[str] = []
    declared: list[str] = []
    for found in _CHOICE.finditer(text):
        before = text[max(0, found.start() - 32) : found.start()]
        if _DENIAL.search(before):
            continue
        is_declared = _DECLARED.search(before) or before.endswith("boxed{")
        # "A" is the article only where a sentence starts; "a" and "I" are words anywhere.
        may_be_word = found[0] in "aIi" or (found[0] == "A" and not re.search(r"\w $", before))
        if not (may_be_word and _WORD_FOLLOWS.match(text, found.end())):
            (declared if is_declared else letters).append(found[0].lower())
    return declared[-1] if declared else next(iter(letters), None)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).replace("**", "")


def _mentions(text: str, label: str) -> Iterator[int]:
    label = re.sub(r"\A(?:the|an?) (?=\w{3})", "", label)
    start = rf"(?<!{_LETTER})" if re.match(_LETTER, label) else ""
    end = rf"(?!{_LETTER})" if re.match(_LETTER, label[-1:]) else ""
    if label[:1].isdigit():
        start += r"(?<!\d[.,])"
    if label[-1:].isdigit():
        end += r"(?![.,]\d)"
    for found in re.finditer(start + re.escape(label) + end, text):
        is_determiner = label == "no" and found.start() > 0 and _WORD_FOLLOWS.match(text, found.end())  # "no doubt"
        if not is_determiner and not _DENIAL.search(text[max(0, found.start() - 24) : found.start()]):
            yield found.start()
