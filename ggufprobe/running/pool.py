"""Runs functions on a plan's models, loading each when it is needed. An engine failure costs that model alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil
from msgspec.structs import replace

from ggufprobe.base.errors import EngineError
from ggufprobe.engine.worker import Worker
from ggufprobe.host import system
from ggufprobe.memory.rss import RssTracker
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import PlacedModel, Plan, Refused, without_folders
from ggufprobe.running.workers import Workers, side_by_side
from ggufprobe.speed.slices import Rates, warm_up

T = TypeVar("T")


class Pool:
    def __init__(self, plan: Plan, workers: Workers, pace: Pace) -> None:
        self.plan, self.pace, self._workers = plan, pace, workers
        self._loaded: set[PlacedModel] = set()
        self._failed: set[PlacedModel] = set()
        self._errors: dict[PlacedModel, str] = {}
        self._load_s: dict[PlacedModel, float] = {}
        self._rates: dict[PlacedModel, Rates] = {}
        self._memory = {model: replace(model.memory, timeline=[]) for model in plan.models}
        self._rss = {model: RssTracker(memory) for model, memory in self._memory.items()}

    @property
    def working(self) -> list[PlacedModel]:
        return [model for model in self.plan.models if model not in self._failed]

    def error(self, model: PlacedModel) -> str | None:
        return self._errors.get(model)

    def settings(self, model: PlacedModel) -> Settings:
        """Those that it runs under."""
        return model.settings

    def rates(self, model: PlacedModel) -> Rates | None:
        """None until it has been loaded."""
        return self._rates.get(model)

    def reload_s(self, model: PlacedModel) -> float:
        """What each turn of a model costs before its work begins."""
        return 0 if self.plan.together else self._load_s.get(model, 0) + 0.5

    def resident_bytes(self, model: PlacedModel) -> int | None:
        with suppress(psutil.Error):
            if model in self._loaded:
                return system.resident(self._workers.of(model.name).process).total_bytes
        return None

    def entries(self) -> list[Entry]:
        """What is known of each from its placing and loading alone."""
        return [
            Entry(each.name, each.error, each.settings, each.facts) if isinstance(each, Refused) else self._entry(each)
            for each in self.plan.entries
        ]

    def _entry(self, model: PlacedModel) -> Entry:
        return Entry(
            name=model.name,
            error=self.error(model),
            settings=self.settings(model),
            file=model.facts,
            memory=self._memory[model],
            backend=model.backend,
            load_s=self._load_s.get(model),
            notes=["Too large for memory: it is paged from disk for quality, and is not timed."] if model.paged else [],
        )

    def load(self, models: Sequence[PlacedModel]) -> None:
        """Loads those that have not been loaded yet, which gives their rates: side by side if they fit together."""

        def load_one(model: PlacedModel) -> None:
            with self._guarding(model):
                self._loaded_worker(model)

        new = [model for model in models if model not in self._rates and model not in self._failed]
        for group in [new] if new and self.plan.together else [[model] for model in new]:
            with self.pace.work(f"Loading {', '.join(model.name for model in group)}"):
                side_by_side(load_one, group)
                for model in group:  # one at a time, or each would slow the others' warm-up
                    with self._guarding(model):
                        if model not in self._failed:
                            self._ready_worker(model, "load")

    def call(
        self, model: PlacedModel, function: Callable[..., T], *arguments: Any, phase: str | None = None
    ) -> T | None:
        """Runs `function(loaded model, *arguments)`. None if the engine fails on it.

        With a `phase`, the call counts towards the model's peak memory, and progress is not drawn during it.
        """
        with self._guarding(model):
            if model not in self._failed:
                return self._ready_worker(model, phase).call(function, *arguments)
        return None

    def try_again(self, model: PlacedModel) -> None:
        """Lets a model that failed be loaded for other work. Its error stays."""
        self._failed.discard(model)

    def _loaded_worker(self, model: PlacedModel) -> Worker:
        if model in self._loaded:
            return self._workers.of(model.name)
        for other in self.plan.models:
            if not self.plan.together and other is not model:
                self._unload(other)
        worker = self._watched(model, "load")
        before_s = worker.engine_s
        worker.host(_open_model, model.file.paths[0], self.settings(model))
        self._loaded.add(model)
        self._load_s.setdefault(model, worker.engine_s - before_s)
        return worker

    def _ready_worker(self, model: PlacedModel, phase: str | None) -> Worker:
        cold = model not in self._loaded
        worker = self._loaded_worker(model)
        if model not in self._rates or (cold and phase):  # work that is not timed needs no second warm-up
            self._rates[model] = worker.call(warm_up)
        return self._watched(model, phase)

    def _watched(self, model: PlacedModel, phase: str | None) -> Worker:
        worker, rss = self._workers.of(model.name), self._rss[model]
        rss.phase = phase
        worker.watch = (lambda: rss.sample(worker.process)) if phase else self.pace.show
        return worker

    def _unload(self, model: PlacedModel) -> None:
        self._workers.end(model.name)
        self._loaded.discard(model)

    @contextmanager
    def _guarding(self, model: PlacedModel) -> Iterator[None]:
        try:
            yield
        except EngineError as error:
            self._errors[model] = without_folders(str(error), model.file)
            self._failed.add(model)
            self._unload(model)


def _open_model(path: Path, settings: Settings) -> object:
    from ggufprobe.engine.model import Model  # here, so that a parent that only times needs no numpy

    return Model(path, settings)
