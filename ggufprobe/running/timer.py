"""Times the models in short shuffled slices, with the bandwidth probe among them, so that drift hits all alike."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ggufprobe.host.bandwidth import cache_bytes
from ggufprobe.records.machine import Machine
from ggufprobe.records.record import Comparison
from ggufprobe.records.speed import Phase, Sample, Speed
from ggufprobe.running.plan import PlacedModel
from ggufprobe.running.pool import Pool
from ggufprobe.speed import estimates, limits, noise
from ggufprobe.speed.ceilings import Ceilings
from ggufprobe.speed.slices import Slice, cut, time_slice
from ggufprobe.speed.stopping import Rule

# Files that take turns give one paired sample a turn, and fewer would leave a ratio's interval too wide to mean much.
FEWEST_TURNS = 4


class Test(NamedTuple):
    phase: Phase
    tokens: int
    depth: int
    rule: Rule = Rule()


def cost_s(pool: Pool, model: PlacedModel, phase: Phase, tokens: int) -> float:
    """Roughly how long so many tokens take. 0 for a model that has not been loaded."""
    if (rates := pool.rates(model)) is None:
        return 0
    return tokens * (rates.decode_s if phase == "decode" else rates.prefill_s * model.settings.parallel)


class Timer:
    """Holds the speeds as they grow, so that an interrupted run keeps them."""

    def __init__(self, pool: Pool, tests: Sequence[Test], given_ceilings: dict[str, float] | None = None) -> None:
        self._pool, self._tests, self._given_ceilings = pool, tests, given_ceilings or {}
        self._models = [model for model in pool.working if not model.paged]
        self._slices = {test: cut(*test[:3], [model.settings for model in self._models]) for test in tests}
        self._random = random.Random(0)
        self._rows = {(model, test): _empty_row(model, test) for model in self._models for test in tests}
        self._ceilings: Ceilings | None = None
        self.notes: list[str] = []

    @property
    def machine(self) -> Machine:
        """With the bandwidth that was measured beside the tests."""
        machine = self._pool.plan.machine
        return self._ceilings.with_readings(machine) if self._ceilings else machine

    def rows(self, name: str) -> list[Speed]:
        return [row for (model, _), row in self._rows.items() if model.name == name]

    def warnings(self, name: str) -> list[str]:
        return [warning for row in self.rows(name) for warning in noise.row_warnings(row, self._pool.plan.machine)]

    def ratios(self, model: PlacedModel, baseline: PlacedModel) -> list[Comparison]:
        """One for each test that both finished, from paired slices."""
        found = []
        for test in self._tests:
            row, base = self._rows.get((model, test)), self._rows.get((baseline, test))
            if row and base and row.tokens_per_s and base.tokens_per_s:
                rounds = 1 if self._pool.plan.together else len(self._slices[test])
                if ratio := estimates.paired_ratio(row.samples, base.samples, rounds):
                    apart = None if ratio.low is None else ratio.excludes(1)
                    found.append(Comparison(model.name, baseline.name, row.test, ratio, distinguishable=apart))
        return found

    def run(self, *, retry: bool) -> Iterator[None]:
        """Yields after each test. With `retry`, a model that fails in one test is loaded again for the next."""
        if not self._models:
            return
        plan, self._retry = self._pool.plan, retry
        threads = max(model.settings.threads or 1 for model in self._models)
        pools = {pool for model in self._models for pool in model.traffic.weights} - set(self._given_ceilings)
        with Ceilings(plan.machine, pools, threads, plan.spare_bytes) as ceilings:
            self._ceilings, watch = ceilings, noise.LoadWatch()
            # A test's repetitions follow each other, so that its depth is filled once. Taking turns, each
            # load serves all the tests.
            by_depth = sorted(self._tests, key=lambda test: test.depth)
            for tests in [[test] for test in by_depth] if plan.together else [by_depth]:
                self._repeat(tests, ceilings)
                yield
            self.notes += watch.warnings(threads, plan.machine)
        if pools - set(ceilings.best):
            self.notes.append("The bandwidth probe had no room or failed, so decode has no verdict.")
        self.notes += filter(None, [noise.thread_warning(threads, plan.machine)])

    def _repeat(self, tests: Sequence[Test], ceilings: Ceilings) -> None:
        start, together = time.monotonic(), self._pool.plan.together
        counted = any(test.rule.repetitions or test.rule.seconds for test in tests)
        fewest = 1 if together or counted or len(self._models) == 1 else FEWEST_TURNS
        for done in itertools.count(1):
            turns = [self._models] if together else [[model] for model in self._shuffled(self._models)]
            for group, test in itertools.product(turns, tests):
                self._once(test, group, done, ceilings)
            reasons = {}
            for test in tests:
                rows = [self._rows[model, test] for model in self._running(test, self._models)]
                reasons[test] = test.rule.reason(rows, done, time.monotonic() - start) if rows else "count"
            if done >= fewest and all(reasons.values()):
                break
        for test in tests:
            for model in self._running(test, self._models):
                self._rows[model, test].stopped = reasons[test]

    def _running(self, test: Test, models: Sequence[PlacedModel]) -> list[PlacedModel]:
        working = self._pool.working
        return [model for model in models if model in working and not self._rows[model, test].error]

    def _shuffled(self, models: Sequence[PlacedModel]) -> list[PlacedModel]:
        return self._random.sample(models, len(models))

    def _once(self, test: Test, group: Sequence[PlacedModel], repetition: int, ceilings: Ceilings) -> None:
        slices = self._slices[test]
        for round, part in enumerate(slices, (repetition - 1) * len(slices)):
            timed = [(each, self._time(test, each, part, round)) for each in self._shuffled(self._running(test, group))]
            readings = {count: ceilings.measure(count) for count in {model.settings.threads or 1 for model, _ in timed}}
            for model, sample in timed:
                if sample:
                    self._keep(model, self._rows[model, test], sample, readings[model.settings.threads or 1], ceilings)
        for model in self._running(test, group):
            self._summarise(model, self._rows[model, test], repetition)

    def _time(self, test: Test, model: PlacedModel, part: Slice, round: int) -> Sample | None:
        pool, row = self._pool, self._rows[model, test]
        with pool.pace.work(f"Timing {row.test}", cost_s(pool, model, part.phase, part.tokens)):
            sample = pool.call(model, time_slice, part, round, phase=test.phase)
        if sample is None:
            row.error, row.tokens_per_s = pool.error(model), None
            if self._retry:
                pool.try_again(model)
        return sample

    def _keep(
        self, model: PlacedModel, row: Speed, sample: Sample, readings: dict[str, float], ceilings: Ceilings
    ) -> None:
        if not limits.possible(sample, model.traffic, ceilings.best, cache_bytes(self._pool.plan.machine)):
            row.rejected_samples = (row.rejected_samples or 0) + 1
            return
        if row.phase == "decode":
            read = model.traffic.per_token(sample.depth)
            sample.ceiling_bytes_per_s = limits.ceiling_for(read, readings | self._given_ceilings)
        row.samples.append(sample)

    def _summarise(self, model: PlacedModel, row: Speed, repetitions: int) -> None:
        row.repetitions = repetitions
        if not row.samples:
            return
        row.tokens_per_s = estimates.speed_of(row.phase, row.samples)
        if row.phase == "prefill":
            row.first_token_s = row.tokens * model.settings.parallel / row.tokens_per_s.value
        else:
            limits.explain_decode(row, model.traffic, self._pool.resident_bytes(model))


def _empty_row(model: PlacedModel, test: Test) -> Speed:
    row = Speed(test.phase, test.tokens, test.depth, model.settings.threads)
    needed = (test.depth + test.tokens) * model.settings.parallel
    if needed > (model.settings.context or 0):
        row.error = f"{row.test} needs -c {needed} or more"
    return row
