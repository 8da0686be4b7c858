"""Sizes many files quickly, in one worker at a time."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.engine import quantizer
from ggufprobe.engine.devices import describe_engine, device_names
from ggufprobe.engine.dry_run import DryRun
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.reader import padded
from ggufprobe.header.source import LocalFile
from ggufprobe.header.values import LongArray
from ggufprobe.memory.capacity import Capacity
from ggufprobe.memory.sizer import CONTEXT_STEP, Sizer, loadable
from ggufprobe.memory.standin import write_retyped, write_without_tokenizer
from ggufprobe.records.machine import Engine
from ggufprobe.records.settings import NO_DEVICES, Settings


class DryRuns:
    """Nearly all of a dry run's time goes to the vocabulary. So only the first file of each is loaded with it, which
    shows the process's size and that the engine takes it. The rest is asked of stand-ins that have none."""

    def __init__(self, scratch: Path, settings: Settings) -> None:
        """Of `settings`, only the choice of devices is used."""
        self._plain = Settings(context=CONTEXT_STEP, threads=1, rpc=settings.rpc, devices=settings.devices)
        self._paths = (scratch / f"standin-{number}.gguf" for number in itertools.count())
        self._running: Worker | None = None
        self._is_fresh = True
        self._process_bytes: dict[object, int] = {}  # by vocabulary
        self._need_vocabulary: set[object] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_worker()

    @cached_property
    def engine(self) -> Engine:
        engine = self.start().run(describe_engine, self._plain.rpc)
        if self._plain.devices == NO_DEVICES and any(each.process_bytes for each in engine.devices):
            self._is_fresh = False  # opening a GPU has made it larger than a process that uses none
        return engine

    def device_names(self, settings: Sequence[Settings]) -> list[str]:
        """Of those that any of these settings use."""
        return [name for each in settings for name in self.start().run(device_names, each)]

    def start(self) -> Worker:
        """Call it early, and the engine loads while the headers are read."""
        if not self._running or self._running.ended:
            self._running, self._is_fresh = Worker(), True
        return self._running

    @contextmanager
    def sizer(self, file: ModelFile, capacity: Capacity, projector_bytes: int) -> Iterator[Sizer]:
        with self._loadable(file) as path:
            worker, process_bytes = self.start(), self._process_bytes[_vocabulary_of(file)]
            try:
                yield Sizer(worker, file, path, capacity, projector_bytes=projector_bytes, process_bytes=process_bytes)
            finally:
                with suppress(EngineError):
                    worker.call(DryRun.close)

    def in_format(self, file: ModelFile, recipe: str) -> tuple[ModelFile, bool]:
        """The header that the quantizer would write, and whether it needs an importance matrix for that."""
        with self._loadable(file) as path:
            plan = self.start().run(quantizer.plan, path, recipe)
        write_retyped(file, plan.types, recipe, target := next(self._paths))
        return read_model(LocalFile(target)), plan.needs_imatrix

    @contextmanager
    def _loadable(self, file: ModelFile) -> Iterator[Path]:
        vocabulary = _vocabulary_of(file)
        if vocabulary not in self._process_bytes:
            self._try_vocabulary(file, vocabulary)
        if vocabulary in self._need_vocabulary:
            with loadable(file) as path:
                yield path
        else:
            write_without_tokenizer(file, path := next(self._paths))
            yield path

    def _try_vocabulary(self, file: ModelFile, vocabulary: object) -> None:
        if not self._is_fresh:  # the process's size must be that of one model
            self._end_worker()
        worker, self._is_fresh = self.start(), False
        with loadable(file) as path:
            whole = worker.run(_allocate, path, self._plain)
        self._process_bytes[vocabulary] = padded(whole[0], 2**20)  # which hides what it varies by between runs
        with suppress(EngineError, ResourceError):
            if file.vocabulary:
                write_without_tokenizer(file, path := next(self._paths))
                if worker.run(_allocate, path, self._plain)[1] == whole[1]:
                    return
        self._need_vocabulary.add(vocabulary)

    def _end_worker(self) -> None:
        if self._running:
            self._running.close()


def _allocate(path: Path, settings: Settings) -> tuple[int, object]:
    """In the worker: the size of a process that has run nothing yet, and the buffers."""
    dry_run = DryRun(path)
    try:
        allocation = dry_run.allocate(settings)
    finally:
        dry_run.close()
    return allocation.process_bytes - allocation.kernel_bytes, allocation.pools


def _vocabulary_of(file: ModelFile) -> object:
    """Equal for files whose tokenizers the engine will take alike, and which cost it the same memory."""
    tokenizer = {
        key: len(value) if isinstance(value, list | LongArray) else value
        for key, value in file.metadata.items()
        if key.startswith("tokenizer.ggml.")
    }
    return file.architecture, file.shards[0].order, frozenset(tokenizer.items())
