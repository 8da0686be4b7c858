"""Times two settings again in fresh rounds: the fastest of many noisy timings is partly the luckiest."""

import math
import statistics
import time
from collections import defaultdict

from ggufprobe.base import intervals
from ggufprobe.base.estimate import Estimate
from ggufprobe.jobs.tune.race import LEAST_GAIN
from ggufprobe.jobs.tune.trials import Trials, Tried

LOOKS = [4, 8, 16]  # rounds after which it may stop. The interval allows for all three.
NOTICEABLE_GAIN = 1.05
FEWEST_ROUNDS = 3  # even when time is up: fewer could show no gain at all


def confirm(trials: Trials, winner: Tried, baseline: Tried, deadline: float) -> Estimate | None:
    """The winner's speed over the baseline's on the whole workload. None if either fails.

    The first round has the whole context, to show that it fits. Afterwards both hold the samples of these rounds alone.
    """
    assert winner.costs
    workload, logs = trials.workload, list[float]()
    winner.samples, baseline.samples = defaultdict(list), defaultdict(list)
    for count in range(1, LOOKS[-1] + 1):
        start = time.monotonic()
        order = [winner, baseline] if count % 2 else [baseline, winner]
        costs = trials.round(order, workload.tokens, winner.costs, whole_context=count == 1)
        if len(costs) < 2:
            return None
        logs.append(math.log(workload.seconds(costs[baseline]) / workload.seconds(costs[winner])))
        if count >= FEWEST_ROUNDS and 2 * time.monotonic() - start > deadline:
            break
        if count in LOOKS and _is_settled(_ratio(logs)):
            break
    return _ratio(logs)


def is_gain(speedup: Estimate) -> bool:
    return speedup.value >= LEAST_GAIN and speedup.excludes(1)


def _is_settled(speedup: Estimate) -> bool:
    """A gain is shown, or more rounds are unlikely to show one that matters."""
    assert speedup.high
    return is_gain(speedup) or speedup.value < LEAST_GAIN or speedup.high < NOTICEABLE_GAIN


def _ratio(logs: list[float]) -> Estimate:
    quantile = intervals.t_quantile(len(logs) - 1, intervals.SIGNIFICANCE / 2 / len(LOOKS))
    return intervals.around(math.exp(statistics.fmean(logs)), quantile * statistics.stdev(logs) / math.sqrt(len(logs)))
