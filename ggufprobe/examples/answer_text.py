"""Replies and expected answers without the differences of typography and markup that change no meaning."""

import re
import unicodedata

_PUNCTUATION = " .,;:!?。、\"'"
_TYPOGRAPHY = str.maketrans(
    {"‘": "'", "’": "'", "“": '"', "”": '"', "–": "-", "−": "-", "—": " - ", "⁄": "/", "ß": "ss", "`": ""}
)
_MARKUP = (
    (re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm))\{([^{}]*)\}"), r"\1"),
    (re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}"), r" \1/\2"),
    (re.compile(r"\^\{(-?\d+)\}"), r"^\1"),
    (re.compile(r"\\(?:times|cdot)\b|(?<=\d)x(?=\d)"), " × "),
    (re.compile(r"\\div\b"), " ÷ "),
    (re.compile(r"\\approx\b"), " ≈ "),
    (re.compile(r"\{,\}|(?<=\d),?\\[,!](?=\d)"), ","),
    (re.compile(r"\*\*|\\[()\[\]]|\\?[$€£¥]|\\(?=%)"), ""),
    (re.compile(r"n't\b", re.IGNORECASE), " not"),
    (re.compile(r"[^\S\n]+"), " "),
)


def plain(text: str) -> str:
    """The text without Markdown, LaTeX, currency signs and accents. Its letter case and lines are kept."""
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text)  # or 5² would become 52
    text = re.sub("[¼-¾⅐-⅞]", r" \g<0>", text)  # or 2½ would become 21/2
    text = re.sub("(?<=[A-Za-zΑ-ω])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", text))
    text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)  # Arabic, Devanagari and other digits
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return text.strip()


def folded(text: str) -> str:
    """The text without differences of letter case, spacing, typography and Markdown emphasis."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).replace("**", "").casefold().split())


def bare(text: str) -> str:
    """Folded, and without the punctuation around it unless that is all there is."""
    text = folded(text)
    return text.lstrip("\"' ").rstrip(_PUNCTUATION) or text
