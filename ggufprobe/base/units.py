"""Figures as people read them. An unknown figure is a dash, never 0."""

import math

UNKNOWN = "-"


def size(count: float | None) -> str:
    """Bytes in decimal units, as download pages give them."""
    return _scaled(count, 1000, ["B", "kB", "MB", "GB", "TB"])


def binary_size(count: float | None) -> str:
    """Bytes in binary units, as memory is sold."""
    return _scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"])


def _scaled(count: float | None, step: int, names: list[str]) -> str:
    if count is None:
        return UNKNOWN
    power = 0
    while abs(count) >= 999.5 and power < len(names) - 1:
        count, power = count / step, power + 1
    return f"{figure(count) if power else round(count)} {names[power]}"


def figure(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, with no exponent."""
    if value is None:
        return UNKNOWN
    if value == 0:
        return "0"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2] or 0)
    return f"{value:,.{max(0, digits - 1 - exponent)}f}"


def percent(share: float | None, decimals: int = 0) -> str:
    return UNKNOWN if share is None else f"{share:.{decimals}%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 1:
        return f"{figure(seconds * 1000)} ms"
    return f"{figure(seconds, 2)} s" if seconds < 180 else f"{seconds / 60:,.0f} min"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ruled_out(examples: int, loss: float) -> str:
    """What a bound on the share of answers lost says."""
    rule = "rules" if examples == 1 else "rule"
    return f"{counted(examples, 'example')} {rule} out a loss above {counted(max(0, math.ceil(100 * loss)), 'point')}"
