"""Puts a run's record together, and keeps it on disk as it grows."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from ggufprobe.base.errors import Interrupted, ResourceError
from ggufprobe.base.progress import Note, Progress
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.store import SavedRun
from ggufprobe.running.pool import Pool
from ggufprobe.running.timer import Timer
from ggufprobe.running.workers import Workers


def measured_record(command: str, pool: Pool, timer: Timer | None) -> Record:
    """The machine, and each entry's placing, memory and speeds: what all jobs that load models have in common."""
    record = Record(command=command, machine=pool.plan.machine, models=pool.entries(), notes=pool.notes)
    if timer is None:
        return record
    entries = [_with_speeds(entry, timer) for entry in record.models]
    return replace(record, machine=timer.machine, models=entries, notes=record.notes + timer.notes)


def _with_speeds(entry: Entry, timer: Timer) -> Entry:
    rows = timer.rows(entry.name)
    error = entry.error or next((row.error for row in rows if row.error), None)
    return replace(entry, speed=rows, error=error, notes=entry.notes + timer.warnings(entry.name))


class Recorder:
    """Times the steps of a run, and saves its record after each. Ctrl-C leaves the block as `Interrupted`."""

    def __init__(
        self, assemble: Callable[[], Record], workers: Workers, progress: Progress, start: float, *, keep: bool = True
    ) -> None:
        """`assemble` gives the record of all that has been measured so far. `start` is by `time.monotonic`.

        Without `keep`, nothing is saved: the run is a step of another.
        """
        self._assemble, self._workers, self._progress, self._start = assemble, workers, progress, start
        self._elapsed_s = {"load": time.monotonic() - start}
        self._saved: SavedRun | None = None
        self._can_save = keep

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._elapsed_s[name] = self._elapsed_s.get(name, 0) + time.monotonic() - start

    def save(self) -> None:
        self._write(replace(self._assemble(), status="partial"))

    def finish(self, record: Record) -> Record:
        """Saves the final record, and returns it with its times."""
        failed = any(entry.error for entry in record.models)
        return self._write(replace(record, status="partial" if failed else "done"))

    def _write(self, record: Record) -> Record:
        elapsed_s = {**self._elapsed_s, "total": time.monotonic() - self._start}
        record = replace(
            record,
            elapsed_s={name: round(seconds, 3) for name, seconds in elapsed_s.items()},
            engine_s=self._workers.engine_s,
        )
        try:
            if self._can_save:
                saved = self._saved or SavedRun(record)
                saved.record = record
                saved.update()
                self._saved = saved
        except ResourceError as error:  # the measurements are still worth having, and are printed
            self._can_save = False
            self._progress(Note(f"This run is not being saved. {error}"))
        return record

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        # A run that was refused before it measured anything leaves nothing.
        if interrupted or (error and self._saved):
            record = self._write(replace(self._assemble(), status="partial"))
        if self._saved and self._can_save:
            self._progress(Note(f"Saved as {self._saved.path}"))
        if interrupted:
            raise Interrupted(record) from None
