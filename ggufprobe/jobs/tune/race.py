"""Times a few settings against the leader in rounds, and drops the poor ones early."""

import math
import statistics
import time
from collections.abc import Sequence

from ggufprobe.base.errors import EngineError
from ggufprobe.jobs.tune.trials import Trials, Tried
from ggufprobe.jobs.tune.workload import Costs

LEAST_GAIN = 1.02  # a smaller lead is as likely noise, and not worth a flag
# After each round, a setting must be this fast beside the best. One slow slice may be a burst of other work.
KEPT_SHARES = [0.8, 0.93, 0.96, 0.97]
CLEAR_GAIN = 1.1
FEWEST_ROUNDS = 2


def race(trials: Trials, leader: Tried, challengers: Sequence[Tried], deadline: float) -> Tried:
    """The fastest. The leader keeps its place unless another beats it in at least two rounds."""
    assert leader.costs
    workload = trials.workload
    phases = {phase for each in challengers for phase in trials.phases_between(leader, each.settings)}
    rounds: list[dict[Tried, Costs]] = []

    def gains(tried: Tried) -> list[float]:
        return [workload.seconds(each[leader]) / workload.seconds(each[tried]) for each in rounds if tried in each]

    running = list(challengers)
    for number, share in enumerate(KEPT_SHARES):
        start = time.monotonic()
        order = [leader, *running]
        # Back and forth, so that a steady drift cancels, and the last load of a round is the first of the next.
        # Only the first round's length cannot be foreseen, so only it is cut short.
        limit = math.inf if rounds else deadline
        rounds.append(trials.round(order[::-1] if number % 2 else order, phases, leader.costs, deadline=limit))
        if leader.error:
            raise EngineError(leader.error)
        middles = {each: statistics.median(gains(each)) for each in running if each in rounds[-1]}
        least = max(share * max([1, *middles.values()]), LEAST_GAIN**0.5 if len(rounds) >= FEWEST_ROUNDS else 0)
        running = [each for each, gain in middles.items() if gain >= least]
        decided = len(rounds) >= FEWEST_ROUNDS and all(min(gains(each)) >= LEAST_GAIN for each in running)
        if not running or (decided and len(running) == 1) or 2 * time.monotonic() - start > deadline:
            break
    for each in challengers:
        if each.usable and each in rounds[0]:
            each.costs = _beside(leader, each, rounds)
    least_gain = LEAST_GAIN if len(rounds) >= FEWEST_ROUNDS else CLEAR_GAIN
    ahead = {each: gain for each in running if (gain := statistics.median(gains(each))) >= least_gain}
    return max(ahead, key=ahead.__getitem__, default=leader)


def _beside(leader: Tried, tried: Tried, rounds: Sequence[dict[Tried, Costs]]) -> Costs:
    """The leader's costs, scaled by how the two compared in the same rounds."""
    assert leader.costs
    costs = dict(leader.costs)
    for phase in rounds[0][leader]:
        logs = [math.log(each[tried][phase] / each[leader][phase]) for each in rounds if tried in each]
        costs[phase] *= math.exp(statistics.median(logs))
    return costs
