import math
import random

import pytest
from made_records import bench, timed

from ggufprobe.jobs.report import report
from ggufprobe.render.output import save, to_text


def test_fewer_threads_trip_the_gate_in_one_direction_only(cli, tmp_path):
    two, one = tmp_path / "two.json", tmp_path / "one.json"
    save(bench(timed(100, threads=2)), two)
    save(bench(timed(55, threads=1)), one)
    assert cli("report", two, one, "--fail-slower", 10, status=1).stdout.startswith(
        "Failed: one is 45% slower than two"
    )
    assert cli("report", one, two, "--fail-slower", 10).stdout.startswith("Passed")
    cli("report", one, "--baseline", two, "--fail-slower", 0, status=1)
    cli("report", two, one)


def test_a_slowdown_within_noise_passes_and_says_so():
    record = report(bench(100), bench(90), fail_slower=5)
    assert (record.passed, record.lineup.standings[1].gate) == (True, "unclear")
    assert record.lineup.standings[1].fails_below == pytest.approx(0.95 * math.exp(-1.96 * 0.05 * 2**0.5), abs=1e-4)
    assert "within noise: 1 of 1" in to_text(record)


def test_the_spread_of_the_baselines_sets_the_noise():
    assert not report(bench(85), baseline=[bench(rate) for rate in (99, 100, 101)], fail_slower=5).passed
    assert report(bench(75), baseline=[bench(rate) for rate in (85, 100, 115)], fail_slower=5).passed


def test_one_baseline_given_three_times_counts_once():
    record = report(bench(85), baseline=[bench(100)] * 3, fail_slower=5)
    assert (record.passed, record.lineup.sources[0].runs) == (True, 1)


def test_a_run_with_a_wide_interval_of_its_own_is_given_that_room():
    assert not report(bench(100), bench(70), fail_slower=5).passed
    assert report(bench(100), bench(timed(70, share=0.4)), fail_slower=5).passed


def test_a_sweep_is_judged_where_it_meets_the_baseline():
    assert report(bench(100), bench(timed(50, threads=1), timed(100, threads=2)), fail_slower=5).passed
    assert not report(bench(100), bench(timed(50, threads=2), timed(100, threads=4)), fail_slower=5).passed
    assert report(bench(100), bench(timed(50, threads=1), timed(100, threads=4)), fail_slower=5).passed


def failure_rate(baselines, spread, slowdown, limit, trials=400):
    """Simulates runs of six workloads, each with an interval far tighter than the noise between runs."""
    chance = random.Random(7)

    def run(rate):
        return bench(*(timed(rate * chance.lognormvariate(0, spread), depth=depth, share=0.01) for depth in range(6)))

    gates = (
        report(run(100 - slowdown), baseline=[run(100) for _ in range(baselines)], fail_slower=limit)
        for _ in range(trials)
    )
    return sum(not gate.passed for gate in gates) / trials


@pytest.mark.parametrize(("baselines", "spread"), [(1, 0.05), (2, 0.05), (3, 0.05), (5, 0.10), (5, 0.20)])
def test_false_alarms_stay_near_5_percent_even_with_no_allowance(baselines, spread):
    assert failure_rate(baselines, spread, slowdown=0, limit=0) < 0.08


@pytest.mark.parametrize(("baselines", "spread", "slowdown"), [(1, 0.05, 25), (5, 0.05, 25), (5, 0.01, 12)])
def test_real_slowdowns_are_caught(baselines, spread, slowdown):
    assert failure_rate(baselines, spread, slowdown, limit=5, trials=100) > 0.95
