import math
import random
from datetime import UTC, datetime, timedelta

import pytest
from made_records import bench, timed

from ggufprobe.jobs.report import report
from ggufprobe.records.record import Entry
from ggufprobe.records.speed import Sample, Speed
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


def two_files(second=None):
    record = bench(100)
    record.models.append(second or bench(50, name="large", fingerprint="bb22").models[0])
    return record


@pytest.mark.parametrize(
    ("baseline", "new", "missing"),
    [
        (two_files(), bench(100), ("large", "tg128", 2)),
        (two_files(), two_files(Entry("large", error="It does not load.")), ("large", "tg128", 2)),
        (bench(100, timed(400, "prefill")), bench(100), ("small-Q8_0", "pp128", 2)),
        (bench(100, timed(60, threads=1)), bench(100), ("small-Q8_0", "tg128", 1)),
        (bench(100), bench(timed(150, threads=4), Speed("decode", 128, 0, 2, error="x")), ("small-Q8_0", "tg128", 2)),
        ([bench(100), two_files()], bench(100), ("large", "tg128", 2)),
    ],
    ids=["file left out", "file failed", "test left out", "row left out", "row failed", "in one baseline"],
)
def test_a_baselines_test_that_is_missing_or_failed_fails_the_gate(baseline, new, missing):
    record = report(new, baseline=baseline, fail_slower=90)
    assert record.passed is False
    assert [(test.model, test.test, test.threads) for test in record.lineup.missing] == [missing]
    assert to_text(record).startswith("Failed: no speed for 1 of")
    assert f"{missing[0]}, {missing[1]}, -t {missing[2]}" in to_text(record)


def test_a_test_that_only_the_new_run_has_is_no_failure():
    assert report(bench(100), two_files(), fail_slower=5).passed


def probed(rate, bandwidth, share=0.9, **options):
    return bench(timed(rate, ceiling_bytes_per_s=bandwidth, ceiling_share=share, **options))


def test_a_slow_machine_is_told_from_a_slow_build():
    baselines = [probed(rate, 40e9) for rate in (99, 100, 101)]
    slow_machine = report(probed(60, 22e9), baseline=baselines, fail_slower=5)
    assert (slow_machine.passed, slow_machine.lineup.standings[1].gate) == (True, "unclear")
    assert "read memory more slowly" in " ".join(to_text(slow_machine).split())
    assert not report(probed(60, 40e9), baseline=baselines, fail_slower=5).passed
    assert not report(probed(40, 22e9), baseline=baselines, fail_slower=5).passed


def test_bandwidth_excuses_little_that_does_not_depend_on_it():
    assert not report(probed(100, 40e9, share=0.2), probed(60, 20e9), fail_slower=5).passed


def test_bandwidth_that_a_setting_cost_or_that_was_given_excuses_nothing():
    assert not report(probed(100, 40e9), probed(55, 22e9, threads=1), fail_slower=5).passed
    given = probed(55, 22e9)
    given.models[0].speed[0].samples = [Sample(round, 0, 4, 0.1, ceiling_bytes_per_s=22e9) for round in range(3)]
    assert not report(probed(100, 40e9), given, fail_slower=5).passed


def on_a_shifting_machine(count, slowdown, limit, probe, hours_apart=0, trials=300):
    """The share of gates that fail, on a machine that stays at one of two speeds, 15% apart, for about five runs.

    `probe` is "follows" if the bandwidth moves with the speeds, "decode" if prefill shifts apart from both, and None
    if there is no bandwidth. Baselines are made in a row, unless hours lie between them.
    """
    chance = random.Random(11)

    def states():
        slow = chance.random() < 0.5
        while True:
            yield 170 / 197 if slow else 1
            slow ^= chance.random() < (0.5 if hours_apart else 0.2)

    def run(index, factor, state, other_state):
        rate, prefill_state = 100 * factor, other_state if probe == "decode" else state
        bandwidth = 40e9 * state * chance.lognormvariate(0, 0.02) if probe else None
        record = bench(
            timed(rate * state * chance.lognormvariate(0, 0.015), ceiling_bytes_per_s=bandwidth, ceiling_share=0.6),
            timed(4 * rate * prefill_state * chance.lognormvariate(0, 0.015), "prefill"),
        )
        record.machine.read_bytes_per_s = None
        record.created = (datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=index * hours_apart)).isoformat()
        return record

    def fails():
        machine = zip(states(), states(), strict=True)
        baselines = [run(index, 1, *next(machine)) for index in range(count)]
        return not report(run(count, 1 - slowdown / 100, *next(machine)), baseline=baselines, fail_slower=limit).passed

    return sum(fails() for _ in range(trials)) / trials


@pytest.mark.parametrize("probe", ["follows", "decode", None])
@pytest.mark.parametrize(("count", "hours_apart"), [(1, 6), (3, 0), (5, 0), (5, 6)])
def test_a_machine_that_shifts_for_several_runs_raises_at_most_5_percent(count, hours_apart, probe):
    assert on_a_shifting_machine(count, 0, 0, probe, hours_apart) <= 0.05


@pytest.mark.parametrize(("count", "probe", "slowdown"), [(1, "follows", 30), (5, "follows", 25), (1, None, 35)])
def test_a_real_slowdown_is_caught_on_a_machine_that_shifts(count, probe, slowdown):
    assert on_a_shifting_machine(count, slowdown, 5, probe, trials=100) >= 0.9
