"""An order in which every beginning is a fair sample of the whole."""

import math

GOLDEN_SHARE = (math.sqrt(5) - 1) / 2


def spread_order(count: int, places: range) -> list[int]:
    """Which of `count` things stand at these places. Steps of the golden ratio leave the most even gaps."""
    step = round(count * GOLDEN_SHARE)
    while math.gcd(step, count) != 1:
        step += 1
    return [place * step % count for place in places]
