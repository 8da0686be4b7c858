"""The statistics of timing, on a simulated machine whose true speed is known."""

import itertools
import math
import random
import statistics

import pytest

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.machine import Machine
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Sample, Speed
from ggufprobe.speed import estimates, limits, noise
from ggufprobe.speed.slices import cut
from ggufprobe.speed.stopping import Rule
from ggufprobe.speed.traffic import Traffic

RUNS = 400


class FakeClock:
    """A machine that drifts, so that neighbouring slices are alike, and that has bursts of other work."""

    def __init__(self, seed, drift, bursts):
        self._random, self._drift, self._bursts = random.Random(seed), drift, bursts
        self._level, self._bursting, self.now_s = self._random.gauss(0, drift), False, 0

    def take(self, seconds):
        self._level = 0.6 * self._level + 0.8 * self._random.gauss(0, self._drift)
        self._bursting = self._random.random() < (0.4 if self._bursting else self._bursts)
        taken = seconds * math.exp(self._level + self._random.gauss(0, 0.02))
        taken *= self._random.uniform(1.2, 2) if self._bursting else 1
        self.now_s += taken
        return taken


def simulated(clock, phase, tokens, rates, rule):
    rows = [Speed(phase, tokens, 0) for _ in rates]
    rounds = itertools.count()
    for done in itertools.count(1):
        for part, round in zip(cut(phase, tokens, 0, [Settings()]), rounds, strict=False):
            for row, rate in zip(rows, rates, strict=True):
                row.samples.append(Sample(round, part.depth, part.tokens, clock.take(part.tokens / rate)))
        for row in rows:
            row.tokens_per_s = estimates.speed_of(phase, row.samples)
        if reason := rule.reason(rows, done, clock.now_s):
            break
    return rows, reason


@pytest.mark.parametrize(("drift", "bursts"), [(0, 0), (0.05, 0), (0, 0.05), (0.05, 0.05)])
@pytest.mark.parametrize(
    ("phase", "tokens", "rule"),
    [("decode", 128, Rule()), ("decode", 128, Rule(seconds=30)), ("prefill", 512, Rule()), ("prefill", 1024, Rule(2))],
)
def test_intervals_cover_the_truth_about_95_percent_of_the_time(phase, tokens, rule, drift, bursts):
    speeds = ratios = 0
    long_run = FakeClock(-1, drift, bursts)
    true_median = 100 / statistics.median(long_run.take(1) for _ in range(100_000))
    for seed in range(RUNS):
        (slow, fast), _ = simulated(FakeClock(seed, drift, bursts), phase, tokens, [100, 150], rule)
        speeds += not slow.tokens_per_s.excludes(true_median)
        ratios += not estimates.paired_ratio(fast.samples, slow.samples).excludes(1.5)
    assert 0.91 <= speeds / RUNS <= 0.995
    assert 0.91 <= ratios / RUNS <= 0.995


@pytest.mark.parametrize(
    ("rule", "drift", "reason"),
    [(Rule(seconds=60), 0, "precision"), (Rule(seconds=4), 0.3, "time"), (Rule(2), 0, "count")],
)
def test_sampling_says_why_it_stopped(rule, drift, reason):
    assert simulated(FakeClock(0, drift, 0), "decode", 128, [100], rule)[1] == reason


def test_a_prompts_speed_counts_its_slower_later_micro_batches():
    samples = [Sample(0, depth, 512, seconds) for depth, seconds in [(0, 1), (512, 3)] * 2]
    assert estimates.speed_of("prefill", samples).value == pytest.approx(256)


GIGABYTE = Traffic({"RAM": 1e9}, {256: {"RAM": 0}, 512: {"RAM": 0}}, 1)


def test_a_reading_faster_than_memory_is_impossible_unless_the_model_fits_the_caches():
    sample = Sample(0, 0, 1, 0.001, [0.001])
    assert not limits.possible(sample, GIGABYTE, {"RAM": 50e9}, 2**25)
    assert limits.possible(sample, GIGABYTE, {"RAM": 50e9}, 10**9)


def test_a_partial_offload_is_judged_against_both_ceilings_or_not_at_all():
    assert limits.ceiling_for({"RAM": 1, "GPU": 9}, {"RAM": 10, "GPU": 90}) == pytest.approx(50)
    assert limits.ceiling_for({"RAM": 1, "GPU": 9}, {"RAM": 10}) is None


@pytest.mark.parametrize(
    ("rate", "faults", "resident", "bound"),
    [
        (45, 0, 2e9, "memory"),
        (30, 0, 2e9, "mixed"),
        (20, 0, 2e9, "compute"),
        (2, 900, 5e8, "disk"),
        (45, 9, 2e9, "memory"),
    ],
)
def test_verdicts(rate, faults, resident, bound):
    row = Speed("decode", 1, 0, 2, Estimate(rate), samples=[Sample(0, 0, 1, 1 / rate, [1 / rate], faults, 50e9)])
    row = limits.explained(row, GIGABYTE, resident)
    assert (row.bound, row.ceiling_tokens_per_s) == (bound, 50)
    assert bool(list(noise.row_warnings(row, Machine()))) == bool(faults)


def test_drift_is_noticed():
    row = Speed("decode", 128, 0, samples=[Sample(index, 8 * index, 8, 1 + index / 20) for index in range(16)])
    assert "drifted by -" in next(noise.row_warnings(row, Machine()))
