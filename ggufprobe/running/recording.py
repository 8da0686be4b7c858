"""Keeps a run's record on disk as it grows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from ggufprobe.base.errors import Interrupted, ResourceError
from ggufprobe.base.progress import Note, Progress
from ggufprobe.records.record import Record
from ggufprobe.records.store import SavedRun


class Recording:
    def __init__(self, record: Record, progress: Progress) -> None:
        self._record, self._progress = record, progress
        self._saved: SavedRun | None = SavedRun(record)
        self._written = False
        self._start = time.monotonic()
        record.status = "partial"

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        """Times one part of the run, and saves the record after it."""
        start = time.monotonic()
        yield
        self._record.elapsed_s[name] = round(self._record.elapsed_s.get(name, 0) + time.monotonic() - start, 3)
        self.save()

    def save(self) -> None:
        try:
            if self._saved:
                self._saved.update()
                self._written = True
        except ResourceError as error:  # the measurements are still worth having, and are printed
            self._saved = None
            self._progress(Note(f"This run is not being saved. {error}"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        record = self._record
        record.elapsed_s["total"] = round(time.monotonic() - self._start, 3)
        if error is None and not any(entry.error for entry in record.models):
            record.status = "done"
        if error is None or self._written:  # a run that was refused before it began leaves nothing
            self.save()
        if self._saved and self._written:
            self._progress(Note(f"Saved as {self._saved.path}"))
        if isinstance(error, KeyboardInterrupt) and self._written:
            raise Interrupted(record) from None
