"""Options as people type them: lists, ranges and sizes. The commands and the API share these rules."""

import re
from collections.abc import Iterable, Sequence

from ggufprobe.base.errors import InputError

MAX_TOKENS = 2**24
MAX_COMBINATIONS = 1000
SWITCH = {"on": "on", "1": "on", "true": "on", "off": "off", "0": "off", "false": "off"}
_COUNT = r"\d{1,12}[km]?"

Numbers = int | str | Sequence[int | str] | None
Words = str | Sequence[str] | None
Switch = bool | str | Sequence[bool | str] | None


def words(value: object) -> list[str]:
    """One value, a comma-separated list, or a sequence of either."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [word for item in value for word in words(item)]
    return [word.strip() for word in str(value).split(",") if word.strip()]


def numbers(value: object, flag: str, least: int, most: int) -> list[int]:
    """llama-bench's lists and ranges: `1,2,4`, `1-8`, `0-4096+1024`, `1-16*2`. `32k` is 32,768, and `1m` is 1024k."""
    found: list[int] = []
    for word in words(value):
        match = re.fullmatch(rf"(-?{_COUNT})(?:-({_COUNT})(?:([+*])({_COUNT}))?)?", word.lower())
        if not match:
            raise InputError(
                f"{flag} takes whole numbers, lists or ranges such as 32k or 1,2,4 or 1-8 or 1-16*2, not {word!r}."
            )
        number, last, step = map(_count, [match[1], match[2] or match[1], match[4] or "1"])
        if not least <= number <= last <= most:
            raise InputError(f"{flag} must be from {least:,} to {most:,}, with a range running upward, not {word}.")
        while number <= last:
            found.append(number)
            number = number * step if match[3] == "*" else number + step
            if number <= found[-1] or len(found) > MAX_COMBINATIONS:
                raise InputError(f"{flag} {word} must end within {MAX_COMBINATIONS:,} values. Use a larger step.")
    return list(dict.fromkeys(found))


def _count(text: str) -> int:
    return int(text.rstrip("km")) * {"k": 2**10, "m": 2**20}.get(text[-1], 1)


def choices(value: object, flag: str, allowed: Sequence[str] | dict[str, str]) -> list[str]:
    meanings = allowed if isinstance(allowed, dict) else {word: word for word in allowed}
    for word in words(value):
        if word.lower() not in meanings:
            raise InputError(f"{flag} takes {', '.join(dict.fromkeys(meanings.values()))}, not {word!r}.")
    return list(dict.fromkeys(meanings[word.lower()] for word in words(value)))


def byte_count(value: int | float | str | None, flag: str) -> int | None:
    """`16GB` is decimal and `16GiB` binary. A bare number is bytes."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i)?)?(b)?(?:/s)?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{flag} takes a size above zero such as 16GB or 8GiB, not {value!r}.")
    if not match[2] and not match[4] and float(match[1]) < 10_000:
        raise InputError(f"{flag} {value} has no unit. Write {value}GB, {value}GiB or {value}MB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def within(value: float | None, flag: str, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{flag} must be from {least:,} to {most:,}, not {value}.")


def limit_combinations(count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise InputError(f"That makes {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Shorten a list.")
