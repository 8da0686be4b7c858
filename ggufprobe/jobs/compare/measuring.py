"""Runs parts on the pool's models, batch by batch, with results of earlier runs wherever they still hold."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ggufprobe.base.result_cache import ResultCache, key_of
from ggufprobe.engine.model import Model
from ggufprobe.jobs.compare.costs import quality_s
from ggufprobe.parts.part import Part, Results, Turn
from ggufprobe.running.plan import PlacedModel
from ggufprobe.running.pool import Pool
from ggufprobe.running.reuse import engine_key

AnyPart = Part[Any, Any]

# How many batches of a bulky part are held at once. Files that take turns are loaded again for each such block.
BLOCK_BATCHES = 16
TURN_BLOCK_BATCHES = 64


class Measurer:
    """Holds each entry's results as they grow, so that an interrupted run keeps them."""

    def __init__(
        self,
        pool: Pool,
        cache: ResultCache,
        file_keys: dict[str, str],
        reference: str,
        saved: Results | None,
        same_tokens: Collection[str],
        keep_all: bool,
    ) -> None:
        """Only the entries in `file_keys` are measured. With `keep_all`, the reference's results are not trimmed."""
        self._pool, self._cache, self._file_keys = pool, cache, file_keys
        self._reference, self._same_tokens = reference, same_tokens
        self._trims = saved is None and not keep_all
        self._engine_key = engine_key(pool.plan.machine)
        self._results: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        self._results[reference].update({name: list(found) for name, found in (saved or {}).items()})
        self.reused: set[str] = set()

    @property
    def models(self) -> list[PlacedModel]:
        return [model for model in self._pool.working if model.name in self._file_keys]

    def results(self, name: str, part: AnyPart) -> Sequence[Any]:
        return self._results[name][part.name]

    def missing(self, model: PlacedModel, part: AnyPart) -> int:
        """How many items of the part are still to be measured on this model."""
        is_reference = model.name == self._reference
        excluded = part.reference_only or (part.needs_reference and model.name not in self._same_tokens)
        return 0 if excluded and not is_reference else max(0, part.count - len(self.results(model.name, part)))

    def cost_s(self, parts: Sequence[AnyPart], models: Sequence[PlacedModel]) -> float:
        """Roughly what `measure` would take."""
        pool, seconds = self._pool, 0.0
        for model in models:
            if works := [part.work(count) for part in parts if (count := self.missing(model, part))]:
                seconds += pool.reload_s(model) if seconds else pool.wait_s(model)  # the first may still be loaded
                seconds += sum(quality_s(pool, model, work) for work in works)
        return seconds

    def recall(self, parts: Sequence[AnyPart]) -> None:
        """Takes from the cache what it holds of the parts, and loads no model."""
        for model, part in itertools.product(self.models, parts):
            for span, items in self._batches(model, part, TURN_BLOCK_BATCHES):
                if not self._from_cache(model, part, span, self._key(model, part, items)):
                    break

    def measure(self, parts: Sequence[AnyPart], models: Sequence[PlacedModel]) -> None:
        """Brings each part up to its count, on one model after another. The reference must come first."""
        step = BLOCK_BATCHES if self._pool.together else TURN_BLOCK_BATCHES
        batches = max((-(-part.count // part.batch_size) for part in parts if part.is_bulky), default=1)
        for end in range(step, batches + step, step):
            for model in models:
                ran = [self._measure_part(model, part, end) for part in parts]
                if any(ran):
                    self._pool.call(model, Model.release)  # so that only one model at a time holds logits
            for part in parts:
                self._trim(part, end)

    def _measure_part(self, model: PlacedModel, part: AnyPart, end: int) -> bool:
        """Whether the model had to run."""
        ran = False
        for span, items in self._batches(model, part, end):
            settings, key = self._pool.settings(model), self._key(model, part, items)
            if self._from_cache(model, part, span, key):
                continue
            cost_s = self._pool.wait_s(model) + quality_s(self._pool, model, part.work(len(items)))
            with self._pool.pace.work(f"{part.title}: {model.name}", cost_s):
                results = self._pool.call(model, part.measure, items)
            if results is None:
                return False
            ran = True
            self._results[model.name][part.name][span.start :] = results
            stepped_down = self._pool.settings(model) != settings
            self._cache.put(self._key(model, part, items) if stepped_down else key, results)
        return ran

    def _batches(self, model: PlacedModel, part: AnyPart, end: int) -> Iterator[tuple[range, list[Any]]]:
        """Those that are missing, before batch number `end` of a bulky part. A short last batch is done again."""
        if not self.missing(model, part):
            return
        turn = Turn(model.name, model.name == self._reference, self._results[self._reference])
        count = min(part.count, end * part.batch_size) if part.is_bulky else part.count
        if part.needs_reference and not turn.is_reference:
            count = min(count, len(turn.reference[part.name]))
        done = len(self.results(model.name, part))
        for start in range(done - done % part.batch_size, count if done < count else 0, part.batch_size):
            span = range(start, min(start + part.batch_size, count))
            if items := part.items(turn, span):
                yield span, items

    def _key(self, model: PlacedModel, part: AnyPart, items: list[Any]) -> str:
        return key_of(self._engine_key, self._file_keys[model.name], self._pool.settings(model), part.name, items)

    def _from_cache(self, model: PlacedModel, part: AnyPart, span: range, key: str) -> bool:
        if (results := self._cache.get(key, part.results_type)) is None:
            return False
        self._results[model.name][part.name][span.start :] = results
        self.reused.add(model.name)
        return True

    def _trim(self, part: AnyPart, end: int) -> None:
        """A short last batch stays whole until it has been done again."""
        results = self._results[self._reference][part.name]
        whole = min(end, min(len(results), part.count) // part.batch_size) * part.batch_size
        if self._trims and part.is_bulky:
            results[:whole] = map(part.trimmed, results[:whole])
