"""The ratio of two means that were taken on the same items."""

import statistics
from collections.abc import Sequence

from ggufprobe.base.estimate import Estimate
from ggufprobe.base.intervals import mean_of


def ratio_of_means(values: Sequence[float], baselines: Sequence[float]) -> Estimate | None:
    """Its interval is that of the paired difference, so the two agree on whether the means differ."""
    pairs = list(zip(values, baselines, strict=False))
    scale = statistics.fmean(baseline for _, baseline in pairs)
    return mean_of([1 + (value - baseline) / scale for value, baseline in pairs], least=0) if scale > 0 else None
