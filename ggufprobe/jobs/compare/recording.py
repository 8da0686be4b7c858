"""Puts `compare`'s record together from what has been measured so far."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from ggufprobe.base import intervals
from ggufprobe.base.result_cache import key_of
from ggufprobe.examples import builtin
from ggufprobe.header.identity import Relation
from ggufprobe.jobs.compare.measuring import AnyPart, Measurer
from ggufprobe.jobs.compare.run import Run
from ggufprobe.jobs.compare.saved_reference import SavedReference
from ggufprobe.parts.task import Task
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Budget, Comparison, Entry, Record
from ggufprobe.running.pool import Pool
from ggufprobe.running.recorder import measured_record


@dataclass(frozen=True, kw_only=True)
class Assembly:
    pool: Pool
    run: Run
    measurer: Measurer
    parts: Sequence[AnyPart]
    reference: str
    saved: SavedReference | None
    checksum: str | None  # of the reference
    relations: Mapping[str, Relation]  # each entry's to the reference
    unreadable: Mapping[str, str]  # the error of each entry whose tokenizer failed
    task: Task
    budget: Budget
    notes: Sequence[str]
    _summaries: dict[object, object] = field(default_factory=dict)  # scoring many replies takes a while

    def record(self) -> Record:
        timer = self.run.timer
        record = measured_record("compare", self.pool, timer)
        absent = [Entry(self.reference, settings=self.saved.settings, file=self.saved.facts)] if self.saved else []
        entries = [self._with_quality(entry) for entry in [*absent, *record.models]]
        entries[0] = replace(entries[0], file=entries[0].file and replace(entries[0].file, checksum=self.checksum))
        timed = itertools.combinations(self.pool.plan.models, 2)
        speeds = [each for first, second in timed for each in timer.ratios(second, first)] if timer else []
        qualities = [each for pair in itertools.combinations(entries, 2) for each in _paired(*reversed(pair))]
        return replace(
            record,
            models=entries,
            comparisons=speeds + qualities,
            budget=self.budget,
            material=_digest(self.task),
            builtin_text=self.task.material.text_digest == key_of(builtin.default_text()),
            notes=[*self.notes, *record.notes, *self.run.notes],
        )

    def _with_quality(self, entry: Entry) -> Entry:
        name, relation = entry.name, self.relations.get(entry.name)
        sections: dict[str, Any] = {part.name: self._summary(name, part) for part in self.parts}
        is_saved = self.saved is not None and name == self.reference
        quality = Quality(
            **sections,
            different_model=relation is not None and not relation.same_model,
            reused=is_saved or name in self.measurer.reused,
            saved_reference=is_saved,
        )
        notes = [*entry.notes, *(note for part in self.parts for note in part.notes.get(name, []))]
        return replace(
            entry,
            quality=None if quality == Quality() else quality,
            error=entry.error or self.unreadable.get(name),
            notes=notes + (relation.notes if relation else []),
        )

    def _summary(self, name: str, part: AnyPart) -> object:
        results = self.measurer.results(name, part)
        reference = None if name == self.reference else self.measurer.results(self.reference, part)
        looks = 1 + self.run.later_looks.get((name, part.name), 0)
        key = name, part.name, len(results), len(reference or []), looks
        if results and key not in self._summaries:
            self._summaries[key] = part.summarise(name, results, reference, looks)
        return self._summaries.get(key)


def _digest(task: Task) -> str:
    """The same for runs whose figures may share a table. As JSON, which holds any number that an example can."""
    match = task.match if isinstance(task.match, str) else getattr(task.match, "__qualname__", "a function")
    return key_of(msgspec.json.encode(task.material, order="deterministic"), match)[:16]


def _paired(entry: Entry, baseline: Entry) -> Iterator[Comparison]:
    """Two files on the windows and the questions that both were given."""
    new, old = entry.quality or Quality(), baseline.quality or Quality()
    if new.kld and old.kld:
        gap = intervals.mean_of([a - b for a, b in zip(new.kld.window_means, old.kld.window_means, strict=False)])
        yield Comparison(entry.name, baseline.name, "kld", difference=gap, distinguishable=gap.excludes(0))
    if new.answers and old.answers and None not in (new.answers.right, old.answers.right):
        pairs = [(a.right, b.right) for a, b in zip(new.answers.details, old.answers.details, strict=False)]
        changes = [0 if a is None or b is None else a - b for a, b in pairs]
        p_value = intervals.sign_test(changes.count(-1), changes.count(1))
        share = intervals.mean_of(changes, -1, 1)
        yield Comparison(entry.name, baseline.name, "answers", None, share, p_value, p_value < intervals.SIGNIFICANCE)
