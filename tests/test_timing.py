"""The statistics of timing, on a simulated machine whose true speed is known."""

import itertools
import math
import random
import statistics
from types import SimpleNamespace

import pytest

from ggufprobe.base.estimate import Estimate
from ggufprobe.host import rapl
from ggufprobe.records.machine import Device, Machine
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Sample, Speed
from ggufprobe.speed import energy, estimates, limits, noise
from ggufprobe.speed.slices import cut
from ggufprobe.speed.stopping import Rule
from ggufprobe.speed.traffic import Exchange, Traffic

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


@pytest.mark.parametrize(
    ("seconds", "drifts"),
    [([1, 1.2, 1.4], True), ([1, 1, 1, 1, 1.5, 1.5], True), ([1, 1, 2], False), ([2, 1, 1], False), ([1, 2], False)],
)
def test_a_prompt_that_keeps_slowing_is_noticed_and_one_slow_sample_is_not(seconds, drifts):
    # Its second micro-batch is slower by nature.
    samples = [Sample(0, depth, 512, each * (1 + depth / 512)) for each in seconds for depth in (0, 512)]
    notes = list(noise.row_warnings(Speed("prefill", 1024, 0, samples=samples), Machine()))
    assert ["pp1024 drifted by -" in note for note in notes] == ([True] if drifts else [])


def test_no_sample_is_rejected_when_the_placement_is_not_certain():
    assert limits.possible(Sample(0, 0, 1, 0.001, [0.001]), GIGABYTE._replace(certain=False), {"RAM": 50e9}, 2**25)


@pytest.mark.parametrize(("round_trip_s", "bound"), [(0.05, "network"), (0.001, "compute")])
def test_the_network_is_the_limit_when_it_takes_most_of_a_token(round_trip_s, bound):
    traffic = Traffic({"RPC0": 1e9}, {256: {}, 512: {}}, 1, {"RPC0": Exchange(1, 10**6)})
    device = Device("RPC0", "", "RPC", round_trip_s=round_trip_s, link_bytes_per_s=1e8)
    row = Speed("decode", 1, 0, 2, Estimate(10), samples=[Sample(0, 0, 1, 0.1, [0.1], 0, 50e9)])
    row = limits.explained(row, traffic, None, [device])
    assert (row.bound, row.network_share) == (bound, pytest.approx(10 * round_trip_s + 0.1))


def test_power_is_taken_between_the_counters_ticks():
    assert energy.watts([(1.0, 100), (1.1, 150), (1.2, 200)]) == pytest.approx(500)
    assert energy.watts([(1.0, 100)]) is None
    assert energy.watts([(1.0, 100), (1.1, 5), (1.2, 200)]) is None


def test_filling_the_cache_again_is_not_counted_as_a_tokens_energy(monkeypatch):
    clock = FakeClock(0, 0, 0)
    monkeypatch.setattr(energy, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    monkeypatch.setattr(energy, "energy_meters", lambda _: {"RAM": None})
    monkeypatch.setattr(energy, "_ticks", lambda *_: [(0, 0), (1, 100)])
    monkeypatch.setattr(energy, "seek", lambda _, depth: clock.take(0.1 if depth == 4096 else 0))
    monkeypatch.setattr(energy, "timed_step", lambda *_: clock.take(0.01))
    model = SimpleNamespace(settings=Settings(), rest=lambda: None)
    assert energy.joules_per_token(model, ["RAM"], 4096, 8) == pytest.approx(1, rel=0.05)


def test_rapl_counts_packages_and_their_memory_once(tmp_path, monkeypatch):
    for zone, name in {"0": "package-0", "0-0": "core", "0-1": "dram", "1": "psys"}.items():
        (folder := tmp_path / f"intel-rapl-{zone}").mkdir()
        (folder / "name").write_text(f"{name}\n")
        (folder / "energy_uj").write_text("1500000\n")
    monkeypatch.setattr(rapl, "ROOT", tmp_path)
    monkeypatch.setattr(rapl, "ZONES", "intel-rapl-*")  # Windows takes no colon
    assert rapl.joules() == 3
