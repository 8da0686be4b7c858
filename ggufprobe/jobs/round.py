"""`round`: what formats do to some values."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, silent
from ggufprobe.records.record import Record
from ggufprobe.weights.rounding import to_format, to_shared_scale

MAX_VALUES = 4096
MAX_FORMATS = 64
# Like a real row: mostly small weights, and an outlier that sets a shared scale.
SAMPLE = [0.0213, -0.1547, 0.0038, 0.4821, -0.0652, 0.0009, -1.237, 0.2764]
DEFAULT_FORMATS = ["F16", "BF16", "FP8", "Q8_0", "Q4_0"]


def round_values(
    *values: float | str | Iterable[float | str],
    to: str | Iterable[str] = (),
    bits: int | str | Iterable[int | str] = (),
    progress: Progress = silent,
) -> Record:
    """Rounds the values to each format in `to`, and to each width in `bits` with one shared scale."""
    numbers = [_number(item) for item in _items(values, MAX_VALUES, "values")]
    names, widths = _items(to, MAX_FORMATS, "formats"), _items(bits, MAX_FORMATS, "widths")
    record = Record(command="round", notes=[] if numbers else ["No values were given, so these are sample weights."])
    array = np.array(numbers or SAMPLE)
    record.rounding = [to_format(array, str(name)) for name in (names if names or widths else DEFAULT_FORMATS)]
    record.rounding += [to_shared_scale(array, _width(width)) for width in widths]
    return record


def _items(given: object, limit: int, what: str) -> list[Any]:
    items = list(islice(_flat(given), limit + 1))
    if len(items) > limit:
        raise InputError(f"The limit is {limit:,} {what}. Give fewer.")
    return items


def _flat(given: object) -> Iterator[object]:
    if isinstance(given, str):
        yield from given.replace(",", " ").split()
    elif isinstance(given, Iterable):
        for item in given:
            yield from _flat(item)
    elif given is not None:
        yield given


def _number(item: Any) -> float:
    try:
        number = float(item)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{item} is not a finite number, nor an option of `round`. Give values like 0.1, -3 or 7e4.")
    return number


def _width(item: object) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(item)):
        raise InputError(f"{item} is not a number of bits. Give whole numbers, such as 8,6,4.")
    return int(str(item))
