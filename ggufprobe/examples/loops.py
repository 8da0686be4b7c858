"""Replies that repeat themselves until they are cut off."""

import re

_FEWEST_REPEATS = 3
_FEWEST_CHARACTERS = 24  # so that "ha ha ha" and 1000000 are no loops
_LONGEST_PERIOD = 2000


def is_loop(text: str) -> bool:
    """Whether the text ends in the same passage over and over. The numbers of a list's items may count on."""
    text = " ".join(re.sub(r"(?m)^\s*\d+(?:[.)]|\Z)", "", text).split())
    for period in range(1, min(len(text) // _FEWEST_REPEATS, _LONGEST_PERIOD) + 1):
        length = max(period * _FEWEST_REPEATS, _FEWEST_CHARACTERS)
        if length <= len(text) and text[-1] == text[-1 - period] and text.endswith(text[-length:-period]):
            return True
    return False
