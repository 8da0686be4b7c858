"""Sizes and times settings in one worker, and keeps what each has given. A failure costs that setting alone."""

import itertools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError
from ggufprobe.engine import rpc
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.tune import host
from ggufprobe.jobs.tune.workload import Costs, Workload
from ggufprobe.memory.capacity import Capacity
from ggufprobe.memory.placement import place
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.memory import Memory
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase, Sample
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import without_folders
from ggufprobe.running.workers import Workers

WORKER = "tune"


@dataclass(eq=False)
class Tried:
    """One setting, and what has become of it."""

    asked: Settings  # with the offload still open, if it is automatic
    settings: Settings
    memory: Memory | None = None
    no_room: str | None = None
    error: str | None = None
    costs: Costs | None = None  # with the machine's drift taken out, so that settings can be set side by side
    samples: dict[Phase, list[Sample]] = field(default_factory=lambda: defaultdict(list))

    @property
    def usable(self) -> bool:
        return not self.no_room and not self.error

    def measured(self) -> Costs:
        return {
            phase: math.exp(statistics.median(math.log(each.seconds / each.tokens) for each in samples))
            for phase, samples in self.samples.items()
        }


class Trials:
    def __init__(
        self,
        file: ModelFile,
        workload: Workload,
        capacity: Capacity,
        workers: Workers,
        pace: Pace,
        *,
        memory_bytes: int | None,
        longest_slice_s: float,
    ) -> None:
        self.file, self.workload, self.capacity, self.pace = file, workload, capacity, pace
        self.memory_bytes = memory_bytes
        self._workers, self._longest_slice_s = workers, longest_slice_s
        self._tried: dict[Settings, Tried] = {}
        self._sizer: Sizer | None = None
        self._rounds = itertools.count()

    @property
    def tried(self) -> list[Tried]:
        """Those that were timed or ruled out."""
        return [each for each in self._tried.values() if each.samples or not each.usable]

    @property
    def worker(self) -> Worker:
        return self._workers.of(WORKER)

    def sizer(self, file: ModelFile | None = None, capacity: Capacity | None = None) -> Sizer:
        """By default for the model on this machine. The worker holds one dry run, so each ends the one before."""
        file, capacity = file or self.file, capacity or self.capacity
        if not self._sizer or self._sizer.file is not file or self._sizer.capacity != capacity:
            self._sizer = Sizer(self.worker, file, file.paths[0], capacity)
        return self._sizer

    def release(self) -> None:
        """Frees the memory and the RPC servers. The next setting starts another worker."""
        self._workers.end(WORKER)
        self._sizer = None

    def sized(self, asked: Settings, capacity: Capacity | None = None) -> Tried:
        """Places it by a dry run, within `capacity` if that is not the machine's."""
        try:
            settings = place(self.sizer(capacity=capacity), asked)
            if capacity:  # or the settings that follow from it would be placed in other room
                asked = settings
            if settings.threads_batch == settings.threads:
                settings = replace(settings, threads_batch=None)
            if settings not in self._tried:
                memory = self.sizer().describe(settings, self.workload.prompt_tokens, self.workload.depth)
                self._tried[settings] = Tried(asked, settings, memory, self._lack_of_room(memory))
            return self._tried[settings]
        except EngineError as error:
            return self._tried.setdefault(asked, Tried(asked, asked, error=self.explained(error)))

    def _lack_of_room(self, memory: Memory) -> str | None:
        assert memory.needed_bytes is not None and memory.margin_bytes is not None
        needs = f"needs {units.size(memory.needed_bytes)}"
        if self.memory_bytes and memory.needed_bytes > self.memory_bytes:
            return f"{needs}, over --memory {units.size(self.memory_bytes)}"
        return None if memory.fits else f"{needs}, {units.size(-memory.margin_bytes)} more than is available"

    def warm_up(self, tried: Tried) -> None:
        """Loads it, which gives rough costs."""
        try:
            with self.pace.work(f"Loading {self.file.name}"):
                rates = self.worker.run(
                    host.rough_rates, self.file.paths[0], tried.settings, self.workload.prompt_tokens
                )
        except EngineError as error:
            tried.error = self.explained(error)
            return
        costs = {"prefill": rates.prefill_s, "decode": rates.decode_s / self.workload.users}
        tried.costs = {phase: costs[phase] for phase in self.workload.tokens}

    def batch_of(self, settings: Settings, costs: Costs) -> int:
        """The micro-batch that its slices show: a larger one would take too long, or outgrow the prompts."""
        return min(settings.ubatch, settings.batch, self.workload.longest_batch(costs, self._longest_slice_s))

    def phases_between(self, tried: Tried, other: Settings) -> set[Phase]:
        """Those in which slices could tell the two apart."""
        assert tried.costs
        costs = tried.costs

        def bearing_on(phase: Phase, settings: Settings) -> object:
            shared = replace(settings, threads=None, threads_batch=None, ubatch=0, batch=0)
            if phase == "prefill":
                return shared, settings.threads_for(phase), self.batch_of(settings, costs)
            # A step of several sequences is a batch, and takes the threads of a prompt.
            return shared, settings.threads_for("prefill" if settings.parallel > 1 else phase)

        return {
            phase for phase in self.workload.tokens if bearing_on(phase, tried.settings) != bearing_on(phase, other)
        }

    def round(
        self,
        order: Sequence[Tried],
        phases: Collection[Phase],
        costs: Costs,
        *,
        whole_context: bool = False,
        deadline: float = math.inf,
    ) -> dict[Tried, Costs]:
        """Times the same slices under each, and leaves out those that fail. `costs` are rough, to size the slices.

        The unused part of a context slows no step, but it takes long to clear. So by default it is left out.
        Past the deadline, only the first two are timed.
        """
        slices = self.workload.slices(phases, max(self.batch_of(each.settings, costs) for each in order), costs)
        number, found = next(self._rounds), dict[Tried, Costs]()
        for tried in order:
            if tried not in order[:2] and time.monotonic() > deadline:
                break
            self.pace.show()
            assert tried.settings.context
            context = tried.settings.context if whole_context else min(tried.settings.context, self.workload.context)
            arguments = (
                self.file.paths[0],
                replace(tried.settings, context=context),
                slices,
                self.workload.depth,
                number,
            )
            try:
                samples = self.worker.run(host.time_slices, *arguments)
            except EngineError as error:
                tried.error = self.explained(error)
                continue
            for phase, sample in samples.items():
                tried.samples[phase].append(sample)
            found[tried] = {phase: sample.seconds / sample.tokens for phase, sample in samples.items()}
        return found

    def explained(self, error: EngineError) -> str:
        """Ends the worker, whose state is unknown after a failure. A lost server would fail every setting."""
        self.release()
        if rpc.LOST in str(error):
            raise rpc.ServerError("An RPC server stopped or lost its connection. Start it, and run again.") from error
        return without_folders(str(error), self.file)
