"""Times the files in short shuffled slices, with the bandwidth probe among them, so that drift hits all alike."""

import itertools
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

from ggufprobe.host import system
from ggufprobe.host.bandwidth import cache_bytes
from ggufprobe.records.record import Comparison
from ggufprobe.records.speed import Phase, Sample, Speed
from ggufprobe.running.stage import Stage, Subject
from ggufprobe.speed import estimates, limits, noise
from ggufprobe.speed.ceilings import Ceilings
from ggufprobe.speed.slices import Slice, cut, time_slice
from ggufprobe.speed.stopping import Rule


class Test(NamedTuple):
    phase: Phase
    tokens: int
    depth: int
    rule: Rule = Rule()

    def cost_s(self, subjects: Sequence[Subject]) -> float:
        """Of one repetition, roughly."""
        return sum(_cost_s(subject, self.phase, self.tokens) for subject in subjects)


def _cost_s(subject: Subject, phase: Phase, tokens: int) -> float:
    return tokens * (
        subject.rates.decode_s if phase == "decode" else subject.rates.prefill_s * subject.settings.parallel
    )


class Timing:
    """Adds a speed row for each test to each subject's entry."""

    def __init__(self, stage: Stage, tests: Sequence[Test], bandwidth: dict[str, float] | None = None) -> None:
        self._stage, self._tests, self._given_ceilings = stage, tests, bandwidth or {}
        self._subjects = [subject for subject in stage.working if not subject.paged]
        self._slices = {test: cut(*test[:3], [each.settings for each in self._subjects]) for test in tests}
        self._shuffle = random.Random(0).sample
        self._rows = {
            (subject, test): Speed(test.phase, test.tokens, test.depth, subject.settings.threads)
            for subject in self._subjects
            for test in tests
        }
        for (subject, test), row in self._rows.items():
            subject.entry.speed.append(row)
            needed = (test.depth + test.tokens) * subject.settings.parallel
            if needed > (subject.settings.context or 0):
                row.error = f"{row.test} needs -c {needed} or more"
                subject.entry.error = subject.entry.error or row.error

    def run(self, after_test: Callable[[], None], *, retry: bool) -> None:
        """With `retry`, a file that fails in one test is loaded again for the next."""
        if not self._subjects:
            return
        stage, self._retry = self._stage, retry
        threads = max(subject.settings.threads or 1 for subject in self._subjects)
        pools = {pool for subject in self._subjects for pool in subject.traffic.weights} - set(self._given_ceilings)
        with Ceilings(stage.machine, threads, stage.spare_bytes) as self._ceilings:
            watch = noise.LoadWatch()
            # A test's repetitions follow each other, so that its depth is filled once. Taking turns, each
            # load serves all the tests.
            by_depth = sorted(self._tests, key=lambda test: test.depth)
            for tests in [[test] for test in by_depth] if stage.together else [by_depth]:
                self._repeat(tests)
                after_test()
            stage.record.notes += watch.warnings(threads, stage.machine)
        stage.record.machine = self._ceilings.with_readings(stage.machine)
        if pools - set(self._ceilings.best):
            stage.record.notes.append("The bandwidth probe had no room or failed, so decode has no verdict.")
        stage.record.notes += filter(None, [noise.thread_warning(threads, stage.machine)])
        for (subject, _), row in self._rows.items():
            subject.entry.notes += noise.row_warnings(row, stage.machine)

    def _repeat(self, tests: Sequence[Test]) -> None:
        start = time.monotonic()
        for done in itertools.count(1):
            turns = [self._subjects] if self._stage.together else [[each] for each in self._shuffled(self._subjects)]
            for group, test in itertools.product(turns, tests):
                self._once(test, group, done)
            reasons = {}
            for test in tests:
                rows = [self._rows[subject, test] for subject in self._running(test, self._subjects)]
                reasons[test] = test.rule.reason(rows, done, time.monotonic() - start) if rows else "count"
            if all(reasons.values()):
                break
        for test in tests:
            for subject in self._running(test, self._subjects):
                self._rows[subject, test].stopped = reasons[test]

    def _running(self, test: Test, subjects: Sequence[Subject]) -> list[Subject]:
        return [subject for subject in subjects if not subject.failed and not self._rows[subject, test].error]

    def _shuffled(self, subjects: Sequence[Subject]) -> list[Subject]:
        return self._shuffle(subjects, len(subjects))

    def _once(self, test: Test, group: Sequence[Subject], repetition: int) -> None:
        slices = self._slices[test]
        for round, part in enumerate(slices, (repetition - 1) * len(slices)):
            timed = [(each, self._time(test, each, part, round)) for each in self._shuffled(self._running(test, group))]
            ceilings = {count: self._ceilings.measure(count) for count in {s.settings.threads or 1 for s, _ in timed}}
            for subject, sample in timed:
                if sample:
                    self._keep(subject, self._rows[subject, test], sample, ceilings[subject.settings.threads or 1])
        for subject in self._running(test, group):
            self._summarise(subject, self._rows[subject, test], repetition)

    def _time(self, test: Test, subject: Subject, part: Slice, round: int) -> Sample | None:
        row = self._rows[subject, test]
        subject.phase = test.phase
        with self._stage.pace.work(f"Timing {row.test}", _cost_s(subject, part.phase, part.tokens)):
            sample = self._stage.call(subject, time_slice, part, round)
        if sample is None:
            row.error, row.tokens_per_s = subject.entry.error, None
            subject.failed = not self._retry
        return sample

    def _keep(self, subject: Subject, row: Speed, sample: Sample, ceilings: dict[str, float]) -> None:
        if not limits.possible(sample, subject.traffic, self._ceilings.best, cache_bytes(self._stage.machine)):
            row.rejected_samples = (row.rejected_samples or 0) + 1
            return
        if row.phase == "decode":
            read = subject.traffic.per_token(sample.depth)
            sample.ceiling_bytes_per_s = limits.ceiling_for(read, ceilings | self._given_ceilings)
        row.samples.append(sample)

    def _summarise(self, subject: Subject, row: Speed, repetitions: int) -> None:
        row.repetitions = repetitions
        if not row.samples:
            return
        row.tokens_per_s = estimates.speed_of(row.phase, row.samples)
        if row.phase == "prefill":
            row.first_token_s = row.tokens * subject.settings.parallel / row.tokens_per_s.value
            return
        resident = None
        with suppress(psutil.Error):
            resident = system.resident(subject.worker.process).total_bytes if subject.worker else None
        explained = limits.explained(row, subject.traffic, resident)
        for name in row.__struct_fields__:
            setattr(row, name, getattr(explained, name))

    def compared(self, subject: Subject, baseline: Subject) -> list[Comparison]:
        found = []
        for test in self._tests:
            row, base = self._rows.get((subject, test)), self._rows.get((baseline, test))
            if row and base and row.tokens_per_s and base.tokens_per_s:
                rounds = 1 if self._stage.together else len(self._slices[test])
                if ratio := estimates.paired_ratio(row.samples, base.samples, rounds):
                    apart = None if ratio.low is None else ratio.excludes(1)
                    found.append(
                        Comparison(subject.entry.name, baseline.entry.name, row.test, ratio, distinguishable=apart)
                    )
        return found
