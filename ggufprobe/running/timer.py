"""Times the models in short shuffled slices, with the bandwidth probe among them, so that drift hits all alike."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.host.bandwidth import cache_bytes
from ggufprobe.records.machine import Machine
from ggufprobe.records.record import Comparison
from ggufprobe.records.speed import Phase, Sample, Speed
from ggufprobe.running.plan import PlacedModel
from ggufprobe.running.pool import Pool
from ggufprobe.speed import estimates, limits, noise
from ggufprobe.speed.ceilings import Ceilings
from ggufprobe.speed.energy import joules_per_token
from ggufprobe.speed.slices import Slice, cut, time_slice
from ggufprobe.speed.stopping import Reason, Rule

# Files that take turns give one paired sample a turn, and fewer would leave a ratio's interval too wide to mean much.
FEWEST_TURNS = 4


class Test(NamedTuple):
    phase: Phase
    tokens: int
    depth: int
    rule: Rule = Rule()
    prompt_tokens: int = 0  # of the phase "both", whose `tokens` are the decoded ones

    @property
    def deepest(self) -> int:
        return self.depth + self.prompt_tokens + self.tokens


def cost_s(pool: Pool, model: PlacedModel, phase: Phase, tokens: int, prompt_tokens: int = 0) -> float:
    """Roughly how long so many tokens take. 0 for a model that has not been loaded."""
    if (rates := pool.rates(model)) is None:
        return 0
    prompt_s = rates.prefill_s * model.settings.parallel
    return tokens * (prompt_s if phase == "prefill" else rates.decode_s) + prompt_tokens * prompt_s


@dataclass
class _Series:
    """What one model has given in one test so far."""

    error: str | None
    samples: list[Sample] = field(default_factory=list)
    rejected: int = 0
    repetitions: int = 0
    stopped: Reason | None = None
    resident_bytes: int | None = None
    joules_per_token: float | None = None


class _Parted(Exception):
    """A device ran out of memory, so models that were side by side now take turns."""


class Timer:
    """Holds the samples as they grow, so that an interrupted run keeps them."""

    def __init__(
        self,
        pool: Pool,
        tests: Sequence[Test],
        given_ceilings: dict[str, float] | None = None,
        *,
        energy: bool = False,
    ) -> None:
        """With `energy`, each model also decodes for a moment under whatever energy counters can be read."""
        self._pool, self._tests, self._given_ceilings, self._energy = pool, tests, given_ceilings or {}, energy
        self._models = [model for model in pool.working if not model.paged]
        settings = [model.settings for model in self._models]
        self._slices = {test: cut(*test[:3], settings, test.prompt_tokens) for test in tests}
        self._random = random.Random(0)
        self._series = self._empty_series()
        self._threads = max((each.threads or 1 for each in settings), default=1)
        self._ceilings = Ceilings(pool.plan.machine, self._threads, pool.plan.spare_bytes)
        self._side_by_side = pool.together
        self.notes: list[str] = []

    @property
    def machine(self) -> Machine:
        """With the bandwidth that was measured beside the tests."""
        return self._ceilings.with_readings(self._pool.plan.machine)

    def rows(self, name: str) -> list[Speed]:
        return [self._row(model, test) for model in self._models if model.name == name for test in self._tests]

    def warnings(self, name: str) -> list[str]:
        return [warning for row in self.rows(name) for warning in noise.row_warnings(row, self._pool.plan.machine)]

    def ratios(self, model: PlacedModel, baseline: PlacedModel) -> list[Comparison]:
        """One for each test that both finished, from paired slices."""
        found = []
        for test in self._tests if model in self._models and baseline in self._models else []:
            row, base = self._row(model, test), self._row(baseline, test)
            if row.tokens_per_s and base.tokens_per_s:
                rounds = 1 if self._side_by_side else len(self._slices[test])
                if ratio := estimates.paired_ratio(row.samples, base.samples, rounds):
                    apart = None if ratio.low is None else ratio.excludes(1)
                    found.append(Comparison(model.name, baseline.name, row.test, ratio, distinguishable=apart))
        return found

    def run(self, *, retry: bool) -> Iterator[None]:
        """Yields after each test. With `retry`, a model that fails in one test is loaded again for the next."""
        if not self._models:
            return
        pool, self._retry = self._pool, retry
        if pool.together:
            pool.load(self._models)
        self._side_by_side = pool.together
        with self._ceilings:
            watch = noise.LoadWatch()
            try:
                yield from self._run_tests()
            except _Parted:  # samples that were taken side by side would not pair with later ones
                self._side_by_side, self._series = False, self._empty_series()
                yield from self._run_tests()
            self.notes += self._warnings(watch)

    def _empty_series(self) -> dict[tuple[PlacedModel, Test], _Series]:
        """A model that has failed keeps its error."""
        return {
            (model, test): _Series(_too_long(model, test) if model in self._pool.working else self._pool.error(model))
            for model in self._models
            for test in self._tests
        }

    def _run_tests(self) -> Iterator[None]:
        """A test's repetitions follow each other, so that its depth is filled once. A turn's load serves all tests."""
        by_depth = sorted(self._tests, key=lambda test: test.depth)
        for tests in [[test] for test in by_depth] if self._side_by_side else [by_depth]:
            self._repeat(tests)
            yield

    def _warnings(self, watch: noise.LoadWatch) -> Iterator[str]:
        machine = self._pool.plan.machine
        threads = max(self._threads, *(model.settings.threads_batch or 1 for model in self._models))
        # A server or a tunnel on this machine works for the run.
        helped = any(model.uses_servers and "127." in (model.settings.rpc or "") for model in self._models)
        yield from watch.warnings(threads, machine, judge_load=not helped)
        rows = [self._row(*each) for each in self._series]
        if any(row.bytes_per_token and not row.ceiling_bytes_per_s for row in rows):
            yield "The bandwidth probe had no room or failed, so decode has no verdict."
        yield from filter(None, [noise.thread_warning(threads, machine)])

    def _repeat(self, tests: Sequence[Test]) -> None:
        start = time.monotonic()
        counted = any(test.rule.repetitions or test.rule.seconds for test in tests)
        fewest = 1 if self._side_by_side or counted or len(self._models) == 1 else FEWEST_TURNS
        for done in itertools.count(1):
            for group, test in itertools.product(self._turns(), tests):
                self._once(test, group, done)
            reasons = {}
            for test in tests:
                rows = [self._row(model, test) for model in self._running(test, self._models)]
                reasons[test] = test.rule.reason(rows, done, time.monotonic() - start) if rows else "count"
            if done >= fewest and all(reasons.values()):
                break
        for test in tests:
            for model in self._running(test, self._models):
                self._series[model, test].stopped = reasons[test]
                self._correct_rates(model, self._row(model, test))

    def _turns(self) -> list[list[PlacedModel]]:
        if self._side_by_side:
            return [self._models]
        loaded_first = sorted(self._shuffled(self._models), key=lambda model: not self._pool.is_loaded(model))
        return [[model] for model in loaded_first]

    def _running(self, test: Test, models: Sequence[PlacedModel]) -> list[PlacedModel]:
        working = self._pool.working
        return [model for model in models if model in working and not self._series[model, test].error]

    def _shuffled(self, models: Sequence[PlacedModel]) -> list[PlacedModel]:
        return self._random.sample(models, len(models))

    def _once(self, test: Test, group: Sequence[PlacedModel], repetition: int) -> None:
        slices = self._slices[test]
        extra = [slices[0]] * (test.rule.least_samples - len(slices)) if self._side_by_side else []
        first_round = 0 if repetition == 1 else len(extra) + (repetition - 1) * len(slices)
        for round, part in enumerate(extra + slices if repetition == 1 else slices, first_round):
            timed = {each: self._time(test, each, part, round) for each in self._shuffled(self._running(test, group))}
            self._keep(test, {model: sample for model, sample in timed.items() if sample})
        for model in self._running(test, group):
            series = self._series[model, test]
            series.repetitions, series.resident_bytes = repetition, self._pool.resident_bytes(model)
            if repetition == 1:
                self._pool.count_device_memory(model)
            if repetition == 1 and self._energy and test.phase == "decode":
                pools = list(self._pool.placed(model).traffic.weights)
                series.joules_per_token = self._pool.call(model, joules_per_token, pools, test.depth, test.tokens)

    def _time(self, test: Test, model: PlacedModel, part: Slice, round: int) -> Sample | None:
        pool = self._pool
        cost = pool.wait_s(model) + cost_s(pool, model, part.phase, part.tokens, part.prompt_tokens)
        with pool.pace.work(f"Timing {_empty_row(model, test).test}", cost):
            sample = pool.call(model, time_slice, part, round, phase=test.phase)
        if self._side_by_side and not pool.together:
            raise _Parted
        if sample is None:
            self._series[model, test].error = pool.error(model)
            if self._retry:
                pool.try_again(model)
        return sample

    def _keep(self, test: Test, samples: dict[PlacedModel, Sample]) -> None:
        """Probes the bandwidth beside one round's samples, and keeps those that it allows."""
        traffic = {model: self._pool.placed(model).traffic for model in samples}
        pools = {name for each in traffic.values() for name in each.weights} - set(self._given_ceilings)
        counts = {model.settings.threads or 1 for model in samples}
        ceilings = {count: self._ceilings.measure(count, pools) | self._given_ceilings for count in counts}
        for model, sample in samples.items():
            series = self._series[model, test]
            if not limits.possible(sample, traffic[model], self._ceilings.best, cache_bytes(self._pool.plan.machine)):
                series.rejected += 1
            elif test.phase == "decode":
                read, reached = traffic[model].per_token(sample.depth), ceilings[model.settings.threads or 1]
                ceiling = limits.ceiling_for(read, reached, at_once=traffic[model].at_once)
                series.samples.append(replace(sample, ceiling_bytes_per_s=ceiling))
            else:
                series.samples.append(sample)

    def _row(self, model: PlacedModel, test: Test) -> Speed:
        series, placed = self._series[model, test], self._pool.timed_as(model)
        row = replace(
            _empty_row(model, test),
            samples=list(series.samples),
            repetitions=series.repetitions or None,
            stopped=series.stopped,
            rejected_samples=series.rejected or None,
            joules_per_token=series.joules_per_token,
            error=series.error,
        )
        if series.error or not series.samples or not series.repetitions:
            return row
        speed = estimates.speed_of(test.phase, series.samples)
        row = replace(row, tokens_per_s=speed)
        if test.phase == "decode":
            return limits.explained(row, placed.traffic, series.resident_bytes, placed.devices)
        if test.phase == "prefill":
            return replace(row, first_token_s=test.tokens * model.settings.parallel / speed.value)
        return row

    def _correct_rates(self, model: PlacedModel, row: Speed) -> None:
        if row.tokens_per_s and row.phase == "prefill":
            self._pool.correct_rates(model, prefill_s=1 / row.tokens_per_s.value)
        elif row.tokens_per_s and row.phase == "decode":
            self._pool.correct_rates(model, decode_s=model.settings.parallel / row.tokens_per_s.value)


def _empty_row(model: PlacedModel, test: Test) -> Speed:
    threads = model.settings.threads_for(test.phase)
    return Speed(test.phase, test.tokens, test.depth, threads, prompt_tokens=test.prompt_tokens)


def _too_long(model: PlacedModel, test: Test) -> str | None:
    assert model.settings.context
    needed = test.deepest * model.settings.parallel
    return f"{_empty_row(model, test).test} needs -c {needed} or more" if needed > model.settings.context else None
