"""From timed slices to speeds and paired ratios, each with its interval."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from ggufprobe.base import intervals
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.speed import Phase, Sample


def speed_of(phase: Phase, samples: Sequence[Sample]) -> Estimate:
    if phase != "prefill":
        return intervals.median_of_series([sample.tokens / sample.seconds for sample in samples])
    # A prompt's later micro-batches are slower by nature, so its time is the sum of each one's median.
    by_depth = defaultdict(list)
    for sample in samples:
        by_depth[sample.depth].append(sample)
    medians = {depth: statistics.median(each.seconds for each in group) for depth, group in by_depth.items()}
    value = sum(group[0].tokens for group in by_depth.values()) / sum(medians.values())
    freedom = len(samples) - len(by_depth)
    if freedom and len(by_depth) > 1:
        means = {depth: statistics.geometric_mean(each.seconds for each in group) for depth, group in by_depth.items()}
        # Residuals about fitted means are too small by the freedom that the fit used up.
        stretch = math.sqrt((len(samples) - 1) / freedom)
        series = [(means[sample.depth] / sample.seconds) ** stretch for sample in samples]
    else:
        series = [sample.tokens / sample.seconds for sample in samples]
    spread = intervals.median_of_series(series)
    return spread.scaled(value / spread.value)


def paired_ratio(samples: Sequence[Sample], baseline: Sequence[Sample], rounds_together: int = 1) -> Estimate | None:
    """Speed over the baseline's, from the rounds that both ran. Drift that is slower than a round cancels.

    Files that took turns were not side by side within a turn, so its `rounds_together` rounds count as one.
    """
    speeds = {sample.round: sample.tokens / sample.seconds for sample in baseline}
    turns = defaultdict(list)
    for sample in samples:
        if sample.round in speeds:
            turns[sample.round // rounds_together].append(sample.tokens / sample.seconds / speeds[sample.round])
    return intervals.median_of_series([statistics.median(ratios) for ratios in turns.values()]) if turns else None
