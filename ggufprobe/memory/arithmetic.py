"""The size of a number of weights in a format, with no file."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.header.tensor_types import main_type, recipe_named

USUAL_FORMATS = ["F32", "F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K"]
MOST_WEIGHTS = 10**15
_NUMBER = r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?([kmbt]?)"
# Recipes that mix types, on Llama-3.1-8B, from the README of llama.cpp's quantizer.
TYPICAL_BITS = {
    "IQ1_S": 2.0042,
    "IQ1_M": 2.1460,
    "IQ2_XXS": 2.3824,
    "IQ2_XS": 2.5882,
    "IQ2_S": 2.7403,
    "IQ2_M": 2.9294,
    "IQ3_XXS": 3.2548,
    "IQ3_XS": 3.4977,
    "IQ3_S": 3.6606,
    "IQ3_M": 3.7628,
    "IQ4_XS": 4.4597,
    "IQ4_NL": 4.6818,
    "Q2_K_S": 2.9697,
    "Q2_K": 3.1593,
    "Q3_K_S": 3.6429,
    "Q3_K_M": 3.9960,
    "Q3_K_L": 4.2979,
    "Q4_K_S": 4.6672,
    "Q4_K_M": 4.8944,
    "Q5_K_S": 5.5704,
    "Q5_K_M": 5.7036,
}


class WeightCount(NamedTuple):
    weights: int
    active: int  # those that one token uses: fewer in a mixture of experts


def weight_count(text: str) -> WeightCount | None:
    """`7B`, `2.7b`, `350M`, `145`, or `30B-A3B` for a mixture. None for anything else."""
    match = re.fullmatch(rf"{_NUMBER}(?:-a{_NUMBER})?", text.strip().lower())
    if not match:
        return None
    weights = _whole(text, match[1], match[2])
    active = _whole(text, match[3], match[4] or match[2]) if match[3] else weights
    if active > weights:
        raise InputError(f"{text} has more active weights than weights. Write the total first, as in 30B-A3B.")
    return WeightCount(weights, active)


def _whole(text: str, number: str, unit: str) -> int:
    count = Decimal(number) * 1000 ** ["", "k", "m", "b", "t"].index(unit)
    if not 1 <= count <= MOST_WEIGHTS or count % 1:
        raise InputError(f"{text} is not a whole number of weights from 1 to 1000T. Write it as 7B, 2.7B or 350M.")
    return int(count)


def bits_of(name: str) -> tuple[str, float, bool]:
    """A format's proper name, its bits a weight, and whether they are exact. A number stands for so many bits."""
    if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?", name) and float(name):
        return f"{name} bits", float(name), True
    recipe = recipe_named(name)
    if recipe in TYPICAL_BITS:
        return recipe, TYPICAL_BITS[recipe], False
    kind = main_type(recipe)
    assert kind
    return recipe, kind.bits, kind.name == recipe


def bytes_of(weights: int, bits: float) -> int:
    return math.ceil(weights * Decimal(str(bits)) / 8)
