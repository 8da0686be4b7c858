"""Seeded simulations of how often the evidence passes a file that is truly too bad."""

import numpy as np
import pytest
from test_verdicts import entry, limits

from ggufprobe.base import intervals
from ggufprobe.base.ordering import spread_order
from ggufprobe.parts import divergence
from ggufprobe.parts.verdicts import verdict_of

RUNS = 20_000
SAMPLING_ERROR = 3 * (0.05 * 0.95 / RUNS) ** 0.5
SKEWED = {
    "log-normal 0.5": (lambda random, size: random.lognormal(0, 0.5, size), np.exp(0.125)),
    "log-normal 1": (lambda random, size: random.lognormal(0, 1, size), np.exp(0.5)),
    "exponential": (lambda random, size: random.exponential(1, size), 1),
    "gamma 0.5": (lambda random, size: random.gamma(0.5, 2, size), 1),
    "Pareto 3": (lambda random, size: 1 + random.pareto(3, size), 1.5),
}


@pytest.mark.parametrize("max_lost", [0, 500])
@pytest.mark.parametrize("gain", [0, 0.02, 0.1, 0.25])
def test_a_file_ten_points_worse_seldom_passes_by_its_examples(gain, max_lost):
    """Each split that the simulation draws is judged once, from the likeliest to pass until one does not."""
    random, budget = np.random.default_rng(0), limits("examples", max_lost=max_lost)
    for total in [*range(3, 100), *range(100, 501, 20)]:
        reference = entry("F16", 16, total=total, right=total)
        lost, gained, _ = random.multinomial(total, [0.1 + gain, gain, 0.9 - 2 * gain], RUNS).T
        passed = 0
        for gains in np.unique(gained).tolist():
            for losses, runs in zip(*np.unique(lost[gained == gains], return_counts=True), strict=True):
                candidate = entry("Q4", 4, None, int(losses), gains, total=total, right=total)
                if verdict_of(candidate, reference, budget).outcome != "pass":
                    break
                passed += runs
        assert passed / RUNS <= 0.05 + SAMPLING_ERROR, f"{passed / RUNS:.1%} at {total} examples"


@pytest.mark.parametrize("windows", [8, 24, 96])
@pytest.mark.parametrize("shape", SKEWED)
def test_the_upper_end_of_kl_covers_at_its_stated_rate(shape, windows):
    draw, mean = SKEWED[shape]
    samples = draw(np.random.default_rng(0), (1000, windows))
    assert np.mean([intervals.mean_of_skewed(each.tolist()).high < mean for each in samples]) <= intervals.TAIL


@pytest.mark.parametrize("share", [divergence.LOOK_SHARE, divergence.QUICK_LOOK_SHARE])
def test_looking_again_and_again_keeps_that_rate(share):
    draw, mean = SKEWED["log-normal 1"]
    ever_below = [
        any(
            intervals.mean_of_skewed(each[: 8 * 2**look], tail=divergence.tail_at(look + 1, share)).high < mean
            for look in range(5)
        )
        for each in draw(np.random.default_rng(0), (1000, 128)).tolist()
    ]
    assert np.mean(ever_below) <= intervals.TAIL


@pytest.mark.parametrize("count", [1, 2, 7, 24, 130, 1000])
def test_any_beginning_of_the_order_is_spread_over_the_whole(count):
    order = spread_order(count, range(count))
    assert sorted(order) == list(range(count))
    quarters = np.bincount(np.array(order[:24]) * 4 // count, minlength=4)
    assert count < 24 or quarters.min() >= 4
