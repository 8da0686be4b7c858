"""Runs functions on a plan's models, loading each when it is needed. An engine failure costs that model alone."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil
from msgspec.structs import replace

from ggufprobe.base.errors import EngineError, ProbeError
from ggufprobe.engine import rpc
from ggufprobe.engine.gauges import held_on_devices
from ggufprobe.engine.worker import Worker
from ggufprobe.host import system
from ggufprobe.memory.rss import RssTracker
from ggufprobe.memory.server_command import server_command
from ggufprobe.records.memory import RAM, Memory
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import TURNS, PlacedModel, Plan, Refused, stepped_down, without_folders
from ggufprobe.running.workers import Workers, side_by_side
from ggufprobe.speed.slices import Rates, warm_up

T = TypeVar("T")
LOADING = "load"
START_S = 0.5  # of a worker. The first load has that of its dry run.
# A CUDA kernel that cannot get scratch memory aborts, and may say no more than "CUDA error".
OUT_OF_MEMORY = re.compile(r"out ?of ?(device ?)?memory|(failed|unable) to allocate|(CUDA|ROCm) error$", re.IGNORECASE)


@dataclass
class _State:
    """What has become of one model."""

    placed: PlacedModel  # as it runs now
    timed_as: PlacedModel | None = None
    rss: RssTracker = field(default_factory=RssTracker)
    device_peaks: dict[str, int] = field(default_factory=dict)
    loaded: bool = False
    warm: bool = False
    failed: bool = False
    error: str | None = None
    load_s: float | None = None
    ready_s: float = 0  # the wait for its first load and warm-up
    rates: Rates | None = None


class Pool:
    def __init__(self, plan: Plan, workers: Workers, pace: Pace) -> None:
        self.plan, self.pace, self._workers = plan, pace, workers
        self.together = plan.together  # until a device proves too small for all of them
        self._states = {model: _State(model) for model in plan.models}

    @property
    def working(self) -> list[PlacedModel]:
        return [model for model, state in self._states.items() if not state.failed]

    @property
    def notes(self) -> list[str]:
        parted = self.plan.together and not self.together
        return [*self.plan.notes, *([f"A device ran out of memory, {TURNS}"] if parted else [])]

    def error(self, model: PlacedModel) -> str | None:
        return self._states[model].error

    def placed(self, model: PlacedModel) -> PlacedModel:
        """The model as it runs: with less on the devices than was planned, if one ran out of memory."""
        return self._states[model].placed

    def timed_as(self, model: PlacedModel) -> PlacedModel:
        """The model as its speeds were measured. Later work may have had to step down."""
        return self._states[model].timed_as or self.placed(model)

    def settings(self, model: PlacedModel) -> Settings:
        return self.placed(model).settings

    def is_loaded(self, model: PlacedModel) -> bool:
        return self._states[model].loaded

    def rates(self, model: PlacedModel) -> Rates | None:
        """None until it has been loaded."""
        return self._states[model].rates

    def correct_rates(self, model: PlacedModel, **measured: float) -> None:
        """Puts timed figures in the place of the warm-up's rough ones."""
        state = self._states[model]
        state.rates = state.rates and state.rates._replace(**measured)

    def reload_s(self, model: PlacedModel) -> float:
        """What each turn of a model costs before its work begins. Until it has had one, that goes by its size."""
        if self.together:
            return 0
        s_a_byte = [state.ready_s / each.file.size for each, state in self._states.items() if state.ready_s]
        return START_S + (self._states[model].ready_s or model.file.size * min(s_a_byte, default=0))

    def wait_s(self, model: PlacedModel) -> float:
        """What a call would now cost before its work begins."""
        return 0 if self.is_loaded(model) else self.reload_s(model)

    def resident_bytes(self, model: PlacedModel) -> int | None:
        with suppress(psutil.Error):
            if self.is_loaded(model):
                return system.resident(self._workers.of(model.name).process).total_bytes
        return None

    def entries(self) -> list[Entry]:
        """What is known of each from its placing and loading alone."""
        return [
            Entry(each.name, each.error, each.settings, each.facts) if isinstance(each, Refused) else self._entry(each)
            for each in self.plan.entries
        ]

    def _entry(self, model: PlacedModel) -> Entry:
        state, engine = self._states[model], self.plan.machine.engine
        shown = self.timed_as(model)
        notes = list(model.notes)
        if shown is not model:
            planned, used = model.settings.offload(), shown.settings.offload()
            notes.append(f"A device ran out of memory at {planned}, so it ran at {used}.")
        if shown is not state.placed:
            notes.append(
                f"After the timing a device ran out of memory, so the rest ran at {state.placed.settings.offload()}."
            )
        return Entry(
            name=model.name,
            error=state.error,
            settings=shown.settings,
            file=model.facts,
            memory=_with_peaks(state.rss.with_readings(shown.memory), state.device_peaks),
            backend=shown.backend,
            load_s=state.load_s,
            server_command=server_command(model.file, shown.settings, has_gpu=bool(engine and engine.devices)),
            notes=notes,
        )

    def load(self, models: Sequence[PlacedModel]) -> None:
        """Loads those that have not been loaded yet, which gives their rates: side by side if they fit together."""
        new = [model for model in models if model in self.working and not self.rates(model)]
        for model, state in self._states.items():
            if model.uses_local_gpu and model not in new and not state.loaded:
                self._unload(model)  # the worker of its dry run still holds a process's share there
        if self.together and len(new) > 1:
            with self.pace.work(f"Loading {', '.join(model.name for model in new)}"):
                side_by_side(self._try_to_load, new)
        for model in new:  # one at a time, or each would slow the others' warm-up
            with self.pace.work(f"Loading {model.name}"):
                self._attempt(model, LOADING, lambda _: None)

    def call(
        self, model: PlacedModel, function: Callable[..., T], *arguments: Any, phase: str | None = None
    ) -> T | None:
        """Runs `function(loaded model, *arguments)`. None if the engine fails on it.

        With a `phase`, the call counts towards the model's peak memory, and progress is not drawn during it.
        If a device runs out of memory, the function may be run again on a new load.
        """
        result = self._attempt(model, phase, lambda worker: worker.call(function, *arguments))
        if phase and result is not None:
            self._states[model].timed_as = self.placed(model)
        return result

    def count_device_memory(self, model: PlacedModel) -> None:
        """A device's buffers and pools only grow, so one look after a piece of work finds its peak."""
        state = self._states[model]
        if not state.loaded or not state.placed.devices:
            return
        held = self._attempt(model, None, lambda worker: worker.run(held_on_devices, state.placed.settings))
        sharers = [other.placed for other in self._states.values() if other.loaded and other is not state]
        for device in state.placed.devices if held else []:
            assert held
            own_bytes, free_bytes = held[device.name]
            if own_bytes is None and device.free_bytes and not any(device in other.devices for other in sharers):
                own_bytes = device.free_bytes - free_bytes
            if own_bytes and own_bytes > state.device_peaks.get(device.name, 0):
                state.device_peaks[device.name] = own_bytes

    def try_again(self, model: PlacedModel) -> None:
        """Lets a model that failed be loaded for other work. Its error stays."""
        self._states[model].failed = False

    def _attempt(self, model: PlacedModel, phase: str | None, work: Callable[[Worker], T]) -> T | None:
        state = self._states[model]
        while not state.failed:
            try:
                return work(self._ready_worker(model, phase))
            except (EngineError, rpc.ServerError) as error:
                self._unload(model)
                if not self._made_room(model, error, phase):
                    state.error, state.failed = _explained(error, state.placed), True
        return None

    def _made_room(self, model: PlacedModel, error: ProbeError, phase: str | None) -> bool:
        """After a device ran out of memory: by taking turns, or else by putting less on it."""
        state = self._states[model]
        if not state.placed.devices or not OUT_OF_MEMORY.search(str(error)):
            return False
        if self.together and any(each.loaded and each.placed.devices for each in self._states.values()):
            self.together = False
            return True
        if not model.automatic or (phase and state.timed_as):
            return False
        with suppress(EngineError, rpc.ServerError):
            if smaller := stepped_down(state.placed, self.plan, self._workers):
                state.placed, state.rates = smaller, None
                if not state.timed_as:
                    state.rss, state.device_peaks, state.load_s = RssTracker(), {}, None
                return True
        self._unload(model)
        return False

    def _try_to_load(self, model: PlacedModel) -> None:
        """A failure is met again, and dealt with, when the model is loaded alone."""
        try:
            self._load(model, LOADING)
            if model.uses_local_gpu:  # its first steps mostly load kernels, which can be done side by side too
                self._warm_up(model, self._workers.of(model.name))
        except (EngineError, rpc.ServerError):
            self._unload(model)

    def _load(self, model: PlacedModel, phase: str | None) -> None:
        state = self._states[model]
        for other in self._states:
            if not self.together and other is not model:
                self._unload(other)
        worker = self._watched(model, phase and LOADING)
        before_s = worker.engine_s
        worker.host(_open_model, model.file.paths[0], state.placed.settings)
        state.loaded, state.load_s = True, state.load_s or worker.engine_s - before_s

    def _ready_worker(self, model: PlacedModel, phase: str | None) -> Worker:
        state, start = self._states[model], time.monotonic()
        if not state.loaded:
            self._load(model, phase)
        if not state.rates or (phase and not state.warm):  # work that is not timed needs no second warm-up
            rates = self._warm_up(model, self._watched(model, phase and LOADING))
            state.rates, state.warm = state.rates or rates, True
            state.ready_s = state.ready_s or time.monotonic() - start
        return self._watched(model, phase)

    def _warm_up(self, model: PlacedModel, worker: Worker) -> Rates:
        """On a GPU a few tokens take nearly as long as a whole micro-batch, so their rate would say nothing of one."""
        demand, on_gpu = self.plan.demand, self.placed(model).uses_local_gpu
        least = model.settings.ubatch if on_gpu and demand.fills_batches else 0
        return worker.call(warm_up, max(demand.prompt_tokens, least), on_gpu)

    def _watched(self, model: PlacedModel, phase: str | None) -> Worker:
        worker, rss = self._workers.of(model.name), self._states[model].rss
        worker.watch = (lambda: rss.sample(worker.process, phase)) if phase else self.pace.show
        return worker

    def _unload(self, model: PlacedModel) -> None:
        self._workers.end(model.name)
        self._states[model].loaded = self._states[model].warm = False


def _with_peaks(memory: Memory, device_peaks: dict[str, int]) -> Memory:
    peaks = {RAM: memory.peak_rss_bytes, **device_peaks}
    return replace(memory, pools=[replace(pool, peak_bytes=peaks.get(pool.name)) for pool in memory.pools])


def _explained(error: ProbeError, model: PlacedModel) -> str:
    if rpc.LOST in str(error):
        return f"An RPC server ({model.settings.rpc}) stopped or lost its connection. Start it, and run again"
    return without_folders(str(error), model.file)


def _open_model(path: Path, settings: Settings) -> object:
    from ggufprobe.engine.model import Model  # here, so that a parent that only times needs no numpy

    return Model(path, settings)
