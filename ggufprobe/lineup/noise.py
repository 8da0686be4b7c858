"""How far apart two runs can be by chance. Speeds vary by factors, so all of this works on their logarithms."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ggufprobe.base.estimate import Estimate
from ggufprobe.base.intervals import around, t_quantile

TAIL = 0.025  # on each side of a 95% interval
# Standard deviations of one run. A run's own samples share its heat, neighbours and memory layout, so miss these.
ASSUMED_SPREAD = 0.05
SPREAD_WITH_SHIFTS = 0.075  # where no bandwidth shows a shift: that of a machine with two states, 15% apart
LEAST_SPREAD = 0.01
RUNS_FOR_SPREAD = 3  # two runs give a spread too rough to stand alone: its 95% interval is 12.7 of it


def _normal(tail: float) -> float:
    return statistics.NormalDist().inv_cdf(1 - tail)


def spread(values: Sequence[float]) -> float:
    return statistics.stdev(map(math.log, values)) if len(values) > 1 else 0.0


def _own_error(rate: Estimate) -> float:
    if rate.low is None or rate.high is None:
        return 0.0
    return abs(rate.high - rate.low) / (2 * _normal(TAIL) * rate.value)


def with_interval(value: float, samples: Sequence[float]) -> Estimate:
    """`value`, a mean of `samples`, with the 95% interval that their scatter gives it."""
    if len(samples) < 2:
        return Estimate(value)
    return around(value, t_quantile(len(samples) - 1, TAIL) * spread(samples) / math.sqrt(len(samples)))


class Noise(NamedTuple):
    """What some baseline runs tell of the noise between runs."""

    baselines: Sequence[Estimate]
    independent: int  # how many independent runs they are worth
    default_spread: float

    @property
    def assumed_spread(self) -> float | None:
        """None where the baselines are enough to give the spread alone."""
        return self.default_spread if self.independent < RUNS_FOR_SPREAD else None

    def margin(self, rate: Estimate, tail: float = TAIL) -> float:
        """How far log(rate) falls under the baselines' mean with probability `tail`, when nothing has changed."""
        count = len(self.baselines)
        found = max(spread([baseline.value for baseline in self.baselines]), LEAST_SPREAD)
        if self.assumed_spread is None:
            between = _by_student(found, self.independent, tail)
        else:
            between = _normal(tail) * max(found, self.assumed_spread) * math.sqrt(1 + 1 / self.independent)
            if count >= RUNS_FOR_SPREAD:
                between = max(between, _by_student(found, count, tail))
        within = _normal(tail) * math.hypot(_own_error(rate), *(_own_error(each) / count for each in self.baselines))
        # The spread between runs already holds the usual error within one, so the larger stands, not their sum.
        return max(between, within)


def _by_student(deviation: float, count: int, tail: float) -> float:
    return t_quantile(count - 1, tail) * deviation * math.sqrt(1 + 1 / count)
