"""95% intervals and tests. scipy is imported where it is used, since it is slow to load."""

import itertools
import math
import statistics
from collections.abc import Sequence

from ggufprobe.base.estimate import Estimate

SIGNIFICANCE = 0.05
TAIL = SIGNIFICANCE / 2  # on each side of an interval
UNSEEN_FACTOR = 1.5  # the least by which a value that a sample missed is taken to pass its largest
MOST_EXAMPLES_ADVISED = 10_000
MEDIAN_ERROR = 1.2  # a median of a few samples varies this much more than their mean does


def t_quantile(freedom: int, tail: float = TAIL) -> float:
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


def mean_of(
    values: Sequence[float],
    least: float = -math.inf,
    most: float = math.inf,
    weights: Sequence[float] | None = None,
    tail: float = TAIL,
) -> Estimate:
    """The mean of independent samples."""
    count, weights = len(values), weights or [1] * len(values)
    mean, total = statistics.fmean(values, weights), math.fsum(weights)
    if count < 2:
        return Estimate(mean)
    squares = math.fsum(((value - mean) * weight / total) ** 2 for value, weight in zip(values, weights, strict=True))
    margin = t_quantile(count - 1, tail) * math.sqrt(squares * count / (count - 1))
    return Estimate(mean, max(least, mean - margin), min(most, mean + margin))


def mean_of_skewed(values: Sequence[float], weights: Sequence[float] | None = None, tail: float = TAIL) -> Estimate:
    """The mean of independent samples that are never negative and have a long upper tail.

    Most small samples miss the rare large values, and then look both low and steady. So the upper end is that of the
    sample with one more value, beyond its largest: the further, the more skewed and the smaller the sample is.
    Each end is wrong with the chance `tail`.
    """
    weights = weights or [1] * len(values)
    seen = mean_of(values, weights=weights, tail=tail)
    if seen.high is None or seen.value <= 0:
        return seen
    largest, weight = max(zip(values, weights, strict=True), key=lambda pair: (pair[0] - seen.value) * pair[1])
    unseen = largest * max(UNSEEN_FACTOR, math.sqrt(largest / seen.value)) * (1 + 2 / len(values))
    extended = mean_of([*values, unseen], weights=[*weights, weight], tail=tail)
    (low, high), (_, extended_high) = _ends_on_log_scale(seen), _ends_on_log_scale(extended)
    return Estimate(seen.value, low, max(high, extended_high))


def _ends_on_log_scale(mean: Estimate) -> tuple[float, float]:
    assert mean.high is not None
    factor = math.exp(min(mean.high / mean.value - 1, 50))
    return mean.value / factor, mean.value * factor


def least_share(count: int, total: int) -> float:
    """The exact one-sided 95% lower bound on a share (Clopper and Pearson's)."""
    from scipy.special import betaincinv

    return float(betaincinv(count, total - count + 1, SIGNIFICANCE)) if count else 0.0


def most_net_loss(lost: int, gained: int, total: int) -> float:
    """The one-sided 95% upper bound on the true share lost, less that gained.

    It joins each share's exact bound. An answer cannot be both lost and gained, so their errors add a little more
    than independent ones would.
    """
    loss, gain = lost / total, gained / total
    up, down = 1 - least_share(total - lost, total) - loss, gain - least_share(gained, total)
    correlation = math.sqrt(loss * gain / ((1 - loss) * (1 - gain))) if lost and gained else 0
    return loss - gain + math.sqrt(up**2 + down**2 + 2 * correlation * up * down)


def examples_to_rule_out(loss: float, lost: int, gained: int, total: int) -> int | None:
    """About how many examples in all would rule out this loss, at the same rates. None if no number would."""
    count = total
    while count <= MOST_EXAMPLES_ADVISED:
        if most_net_loss(lost * count // total, gained * count // total, count) <= loss:
            return count
        count += 1 + count // 50
    return None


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
