"""The gate on speed: which rows it judges, where each fails, and which of the baseline's tests are missing."""

import math
from typing import Literal, NamedTuple

from ggufprobe.lineup import noise
from ggufprobe.lineup.pairs import Pair
from ggufprobe.lineup.runs import Run, by_model_test
from ggufprobe.records.lineup import MissingTest

FALSE_ALARMS = 0.05  # the most that the gate allows, over all its comparisons together


class Judgement(NamedTuple):
    outcome: Literal["ok", "unclear", "slower"]
    fails_below: float
    machine_allowance: float | None


def judged(pairs: list[Pair]) -> list[Pair]:
    """Of one test's pairs, those that count: a sweep's slow end is no regression from a setting that it never had."""
    fewest = min(pair.differences for pair in pairs)
    slowest_first = sorted(pairs, key=lambda pair: pair.speed.rate.value)
    return list({id(pair.reference): pair for pair in slowest_first if pair.differences == fewest}.values())


def judgement(pair: Pair, fail_slower: float, comparisons: int) -> Judgement:
    allowed, machine = 1 - fail_slower / 100, pair.machine_allowance
    tail = min(noise.TAIL, FALSE_ALARMS / comparisons)
    by_chance = math.exp(-pair.noise(pair.shifts_are_seen).margin(pair.speed.rate, tail))
    if machine is not None:
        by_chance = min(by_chance, machine * math.exp(-pair.noise(shifts_are_seen=True).margin(pair.speed.rate, tail)))
    fails_below = allowed * by_chance
    ratio = pair.ratio.value
    return Judgement("slower" if ratio < fails_below else "unclear" if ratio < allowed else "ok", fails_below, machine)


def missing_tests(baselines: list[Run], run: Run) -> list[MissingTest]:
    """A row with other settings may stand in for a baseline's, but only in a complete run with as many rows."""
    found, missing = by_model_test(run.speeds), []
    for baseline in baselines:
        for key, wanted in by_model_test(baseline.speeds).items():
            rows = found.get(key, [])
            if run.complete and len(rows) >= len(wanted):
                continue
            for speed in wanted:
                test = MissingTest(run.label, key.model, key.test, key.parallel, speed.threads, speed.settings)
                if all(map(speed.differences, rows)) and test not in missing:
                    missing.append(test)
    return missing
