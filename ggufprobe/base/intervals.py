"""95% intervals and tests. scipy is imported where it is used, since it is slow to load."""

import itertools
import math
import statistics
from collections.abc import Sequence

from ggufprobe.base.estimate import Estimate

SIGNIFICANCE = 0.05
MEDIAN_ERROR = 1.2  # a median of a few samples varies this much more than their mean does


def t_quantile(freedom: int, tail: float = SIGNIFICANCE / 2) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - tail))


def around(value: float, relative_margin: float | None) -> Estimate:
    """An interval on the log scale, which suits a speed or a ratio."""
    if relative_margin is None:
        return Estimate(value)
    factor = math.exp(min(relative_margin, 50))
    return Estimate(value, value / factor, value * factor)


def median_of_series(values: Sequence[float]) -> Estimate:
    """The median of positive samples taken one after another.

    Neighbours share the machine's drift and bursts, so the spread comes from a few consecutive sections of the
    series, each counted as one sample.
    """
    logs = [math.log(value) for value in values]
    middle = statistics.median(logs)
    if len(logs) < 2:
        return Estimate(math.exp(middle))
    count = min(len(logs), 4 if len(logs) < 40 else 5)
    edges = [len(logs) * index // count for index in range(count + 1)]
    sections = [statistics.median(logs[start:end]) for start, end in itertools.pairwise(edges)]
    error = statistics.stdev(sections) / math.sqrt(count)
    return around(math.exp(middle), t_quantile(count - 1) * error * MEDIAN_ERROR)


def mean_of(values: Sequence[float], least: float = -math.inf, most: float = math.inf) -> Estimate:
    """The mean of independent samples."""
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(mean)
    margin = t_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(mean, max(least, mean - margin), min(most, mean + margin))


def mean_of_skewed(values: Sequence[float]) -> Estimate:
    """The mean of independent samples that are never negative and have a long upper tail."""
    plain = mean_of(values)
    if plain.high is None or plain.value <= 0:
        return plain
    return around(plain.value, plain.high / plain.value - 1)


def sign_test(lost: int, gained: int) -> float:
    """The exact two-sided chance of so uneven a split, if a change were as likely a gain as a loss."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(lost, gained), lost + gained, 0.5))) if lost + gained else 1.0


def more_examples_needed(lost: int, gained: int, total: int) -> int | None:
    """About how many more examples would make the split significant, if it went on at the same rates."""
    if lost == gained or sign_test(lost, gained) < SIGNIFICANCE:
        return None
    factor = 1.0
    while sign_test(round(lost * factor), round(gained * factor)) >= SIGNIFICANCE:
        factor *= 1.05
    return math.ceil(total * (factor - 1))
