"""The reference, placed at once and loaded only when something has to be measured on it."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from msgspec.structs import replace

from ggufprobe.base.errors import EngineError, InputError
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.base.result_cache import key_of
from ggufprobe.engine.batching import STEP_LOGITS_BYTES
from ggufprobe.engine.flags import EngineFlags, combinations
from ggufprobe.header.model_file import ModelFile
from ggufprobe.host.facts import describe_machine
from ggufprobe.quantize.calibration import CHUNK_TOKENS
from ggufprobe.quantize.prober import Prober
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings
from ggufprobe.running.plan import Asked, Demand, Refused, make_plan, without_folders
from ggufprobe.running.reuse import engine_key, file_key
from ggufprobe.running.workers import Workers
from ggufprobe.sources.locate import ModelName
from ggufprobe.sources.runnable import find_runnable, require_language_model

P = ParamSpec("P")
T = TypeVar("T")


def one_setting(flags: EngineFlags) -> Settings:
    settings, *others = combinations(flags)
    if others or settings.parallel > 1:
        raise InputError("This command runs under one setting, on one sequence. Give each engine flag a single value.")
    return settings


def one_model(name: ModelName, progress: Progress) -> ModelFile:
    file, *others = find_runnable(name, progress).models
    if others:
        raise InputError(f"{name} holds {1 + len(others)} models. Name one file.")
    require_language_model(file)
    return file


class Reference:
    def __init__(self, file: ModelFile, asked: Settings, workers: Workers, progress: Progress, *, force: bool) -> None:
        """It runs with a small context and a plain cache, whatever was asked, so that its results serve any."""
        self.file, self._workers, self._progress, self._loaded = file, workers, progress, False
        plain = Settings()
        settings = replace(
            asked,
            context=2 * CHUNK_TOKENS,
            cache_type_k=plain.cache_type_k,
            cache_type_v=plain.cache_type_v,
            # A tensor that is repacked, or spread over devices, cannot be replaced.
            repack=False,
            split_mode="layer" if asked.split_mode in ("row", "tensor") else asked.split_mode,
        )
        self.file_key = file_key(file, settings)
        progress(Step(f"Sizing {file.name}"))
        demand = Demand(CHUNK_TOKENS, CHUNK_TOKENS, [], 2 * STEP_LOGITS_BYTES)
        entries = [Asked(file.name, file, settings)]
        plan = make_plan(entries, describe_machine(), demand, workers, force=force, may_page=file.name)
        workers.end(file.name)  # an RPC server takes one client at a time
        if isinstance(placed := plan.entries[0], Refused):
            raise EngineError(f"{file.name}: {placed.error}")
        self.machine, self.settings, self._paged = plan.machine, placed.settings, placed.paged
        self.threads = placed.settings.threads or 1
        self.key = key_of(self.file_key, engine_key(plan.machine))
        self.entry = Entry(file.name, settings=placed.settings, file=placed.facts, backend=placed.backend)

    def call(self, function: Callable[Concatenate[Any, P], T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Calls `function(prober, *arguments)`."""
        worker = self._workers.of(self.file.name)
        try:
            if not self._loaded:
                if self._paged:
                    slow = "is too large for memory, and is paged from disk. Its Q8_0 file may be much quicker."
                    self._progress(Note(f"{self.file.name} {slow}"))
                worker.host(Prober, self.file.paths[0], self.settings)
                self._loaded = True
            return worker.call(function, *arguments, **keywords)
        except EngineError as error:
            raise EngineError(f"{self.file.name}: {without_folders(str(error), self.file)}") from error

    def unload(self) -> None:
        self._workers.end(self.file.name)
        self._loaded = False
