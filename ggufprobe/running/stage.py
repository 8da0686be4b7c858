"""The models of one run, each in a worker of its own: loaded together when they fit, else one at a time."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, Self, TypeVar

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.dry_run import DryRun
from ggufprobe.engine.worker import Worker
from ggufprobe.header.facts import describe
from ggufprobe.header.model_file import ModelFile
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.memory.rss import RssTracker
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.machine import Machine
from ggufprobe.records.memory import RAM
from ggufprobe.records.names import entry_names
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.settings import Settings
from ggufprobe.running.pace import Pace
from ggufprobe.speed.slices import Rates, warm_up
from ggufprobe.speed.traffic import Traffic, traffic_of

P = ParamSpec("P")
T = TypeVar("T")
MOST_TOGETHER = 32
IDLE_WORKER_BYTES = 200 * 2**20
SPARE_SHARE = 0.1  # of the available memory, kept free when files are loaded together


@dataclass(eq=False)
class Subject:
    """One file under one set of settings, with its entry in the record."""

    entry: Entry
    file: ModelFile
    settings: Settings
    needed: dict[str, int] = field(default_factory=dict)
    mapped_bytes: int = 0
    traffic: Traffic = field(default_factory=lambda: Traffic({}, {}, 1))
    rates: Rates = field(default_factory=lambda: Rates(0, 0))
    rss: RssTracker = field(default_factory=RssTracker)
    phase: str | None = None
    worker: Worker | None = None
    loaded: bool = False
    failed: bool = False
    paged: bool = False  # too large for memory: it serves for quality, and is not timed


def _open_model(path: Path, settings: Settings) -> object:
    from ggufprobe.engine.model import Model  # here, so that a parent that only times needs no numpy

    return Model(path, settings)


class Stage:
    def __init__(
        self,
        record: Record,
        entries: Sequence[tuple[ModelFile, Settings]],
        pace: Pace,
        shared: IO[bytes] | None = None,
    ) -> None:
        assert record.machine
        self.record, self.pace, self._shared = record, pace, shared
        self.machine: Machine = record.machine
        names = entry_names([(file.name, settings) for file, settings in entries])
        self.subjects = [
            Subject(Entry(name, settings=settings, file=describe(file)), file, settings)
            for name, (file, settings) in zip(names, entries, strict=True)
        ]
        record.models = [subject.entry for subject in self.subjects]
        self.together = True
        self.spare_bytes = 0
        self.counting_memory = True  # until the quality work, whose logits a user's own run would not hold

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for subject in self.subjects:
            self._unload(subject)

    @property
    def working(self) -> list[Subject]:
        return [subject for subject in self.subjects if not subject.failed]

    def size_up(self, prompt: int, deepest: int, decode_depths: Sequence[int]) -> None:
        """A dry run of each, before anything is loaded. Its worker stays for the real load, if there is room."""
        count = len(self.subjects)
        roomy = count <= MOST_TOGETHER and 2 * count * IDLE_WORKER_BYTES < (self.machine.available_bytes or 0)
        for subject in self.subjects if roomy else []:
            self._worker(subject)
        for subject in self.subjects:
            with self.pace.work(f"Sizing {subject.entry.name}"), self._guarding(subject):
                self._size(subject, prompt, deepest, decode_depths)
            if not roomy:
                self._unload(subject)
        if self.machine.gpus and self.machine.engine and not self.machine.engine.devices:
            self.record.notes.append(unused_gpu_note(self.machine))

    def _size(self, subject: Subject, prompt: int, deepest: int, decode_depths: Sequence[int]) -> None:
        assert subject.file.path
        worker, entry = self._worker(subject), subject.entry
        engine = self.machine.engine = self.machine.engine or worker.run(describe_engine)
        sizer = Sizer(worker, subject.file, subject.file.path, capacity_of(self.machine))
        settings = entry.settings = subject.settings = sizer.resolve(subject.settings)
        entry.memory = sizer.describe(settings, prompt, deepest)
        subject.needed, subject.mapped_bytes = sizer.needed(settings), sizer.mapped_bytes(settings)
        subject.traffic = traffic_of(sizer, settings, decode_depths)
        entry.backend = ",".join(sorted({d.backend for d in engine.devices if subject.needed.get(d.name)})) or "CPU"
        worker.call(DryRun.close)

    def seat(self, working_bytes: int, *, force: bool, may_page: Subject | None = None) -> None:
        """Refuses what cannot fit, and decides whether the rest fit together beside `working_bytes`."""
        room = capacity_of(self.machine)
        for subject in self.working:
            if (short := -room.margin(subject.needed)) <= 0 or force:
                continue
            weights = subject.entry.memory and subject.entry.memory.pools[0].weights_bytes
            if subject is not may_page or short > (weights or 0) or (room.device_margin(subject.needed) or 0) < 0:
                raise ResourceError(
                    f"{subject.entry.name} needs {units.size(sum(subject.needed.values()))} at "
                    f"-c {subject.settings.context}, which is {units.size(short)} more than is available. Lower -c, "
                    "take a smaller file (`ggufprobe fit` shows what fits), or add --force to run it anyway."
                )
            subject.paged = True
            subject.entry.settings = subject.settings = replace(subject.settings, mmap=True, repack=False)
            subject.entry.notes.append("Too large for memory: it is paged from disk for quality, and is not timed.")
        total: Counter[str] = Counter()
        mapped: dict[Path | None, int] = {}
        for subject in self.working:  # workers on one file share its pages
            total.update({**subject.needed, RAM: subject.needed[RAM] - subject.mapped_bytes})
            mapped[subject.file.path] = max(mapped.get(subject.file.path, 0), subject.mapped_bytes)
        total[RAM] += sum(mapped.values())
        with_headroom = {**total, RAM: total[RAM] + working_bytes + int(SPARE_SHARE * room.ram)}
        count = len(self.working)
        self.together = count == 1 or (count <= MOST_TOGETHER and room.margin(with_headroom) >= 0)
        held = [total] if self.together else [subject.needed for subject in self.working if not subject.paged]
        self.spare_bytes = room.ram - max(map(room.in_ram, held), default=0) - IDLE_WORKER_BYTES // 2
        if not self.together:
            why = (
                f"There are over {MOST_TOGETHER} entries" if count > MOST_TOGETHER else "They do not all fit in memory"
            )
            self.record.notes.append(f"{why}, so the files took turns, one loaded at a time.")

    def call(
        self, subject: Subject, function: Callable[Concatenate[Any, P], T], *arguments: P.args, **keywords: P.kwargs
    ) -> T | None:
        """Runs `function(model, ...)`, loading the model first if need be. None if the engine fails on it."""
        phase = subject.phase
        with self._guarding(subject):
            if not subject.failed:
                self._load(subject)
                subject.phase = phase
                return self._worker(subject).call(function, *arguments, **keywords)
        return None

    def load(self, subject: Subject) -> None:
        with self.pace.work(f"Loading {subject.entry.name}"), self._guarding(subject):
            self._load(subject)

    def _load(self, subject: Subject) -> None:
        if subject.loaded:
            return
        for other in self.subjects if not self.together else []:
            if other is not subject:
                self._unload(other)
        assert subject.file.path
        worker = self._worker(subject)
        before_s = worker.engine_s
        subject.phase = "load" if self.counting_memory else None
        worker.host(_open_model, subject.file.path, subject.settings)
        subject.loaded = True
        subject.entry.load_s = subject.entry.load_s or worker.engine_s - before_s
        if self.counting_memory:
            subject.rates = worker.call(warm_up)

    def stop_counting_memory(self) -> None:
        self.counting_memory = False
        for subject in self.subjects:
            subject.phase = None

    def _worker(self, subject: Subject) -> Worker:
        if subject.worker is None:
            worker = subject.worker = Worker(shared=self._shared)
            # Drawing progress would disturb a timed slice, so it moves during a call only in the quality work.
            worker.watch = lambda: _sample(subject, worker) if self.counting_memory else self.pace.show()
        return subject.worker

    def _unload(self, subject: Subject) -> None:
        if subject.worker:
            subject.worker.close()
            self.record.engine_s = (self.record.engine_s or 0) + subject.worker.engine_s
        subject.worker, subject.loaded = None, False

    @contextmanager
    def _guarding(self, subject: Subject) -> Iterator[None]:
        """An engine failure costs this file's results alone."""
        try:
            yield
        except EngineError as error:
            subject.entry.error = without_folders(str(error), subject.file)
            subject.failed = True
            self._unload(subject)
            self.pace.note(f"{subject.entry.name}: {subject.entry.error}")


def _sample(subject: Subject, worker: Worker) -> None:
    if subject.phase and subject.entry.memory:
        subject.rss.sample(worker.process, subject.phase)
        subject.entry.memory = subject.rss.with_readings(subject.entry.memory)


def without_folders(message: str, file: ModelFile) -> str:
    """The engine quotes paths, and a record must hold none."""
    for path in file.paths:
        message = message.replace(os.fspath(path), path.name)
    return message


def unused_gpu_note(machine: Machine) -> str:
    return (
        f"This machine has a GPU ({', '.join(machine.gpus)}) that this build of the engine cannot use. "
        "docs/installing.md says how to install a GPU build."
    )
