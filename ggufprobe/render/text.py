"""Text from a file, a prompt or a model, made harmless to show."""

import re

# Controls, direction overrides, invisible separators, lone surrogates, and the two characters that XML forbids.
_UNSEEN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """`text` on one line, with each character that would act on a terminal spelled out as Python writes it."""
    return text if text.isprintable() else _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text)
