"""Progress and time left. Rough costs are corrected by how the finished work compared with them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ggufprobe.base.progress import Note, Progress, Step


class Pace:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.start = time.monotonic()
        self._ahead_s: float | None = None
        self._expected_s = self._taken_s = 0.3  # a prior, so that the first short piece of work does not rule
        self._text, self._current_s, self._current_start = "", 0.0, self.start

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.start

    @property
    def slowness(self) -> float:
        return self._taken_s / self._expected_s

    def note(self, text: str) -> None:
        self._progress(Note(text))

    def expect(self, seconds: float) -> None:
        """The rough cost of all the work that is still ahead."""
        self._ahead_s = seconds

    @contextmanager
    def work(self, text: str, cost_s: float = 0) -> Iterator[None]:
        self._text, self._current_s, self._current_start = text, cost_s, time.monotonic()
        self.show()
        yield
        if cost_s:
            self._expected_s += cost_s
            self._taken_s += time.monotonic() - self._current_start
            self._ahead_s = self._ahead_s and max(0.0, self._ahead_s - cost_s)
        self._current_s = 0

    def show(self) -> None:
        if self._ahead_s is None:
            self._progress(Step(self._text))
            return
        spent_s = min(time.monotonic() - self._current_start, self._current_s * self.slowness)
        left_s = max(0.0, self._ahead_s * self.slowness - spent_s)
        self._progress(Step(self._text, self.elapsed_s / (self.elapsed_s + left_s), left_s))
