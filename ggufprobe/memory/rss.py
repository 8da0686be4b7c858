"""What a worker really held, sampled from outside it."""

import time

import psutil

from ggufprobe.host import system
from ggufprobe.records.memory import Memory, RssPoint


class RssTracker:
    """Fills in a record's peak and timeline. `phase` is None while the work should not count."""

    def __init__(self, memory: Memory) -> None:
        self.phase: str | None = None
        self._memory = memory
        self._start: float | None = None
        self._highest_sample = 0

    def sample(self, process: psutil.Process) -> None:
        if self.phase is None:
            return
        total, file_backed = system.resident(process)
        memory = self._memory
        memory.peak_rss_bytes = max(memory.peak_rss_bytes or 0, total, system.peak_resident_bytes(process) or 0)
        if file_backed is not None:
            if total > self._highest_sample:
                self._highest_sample, memory.peak_file_backed_bytes = total, file_backed
            memory.peak_private_bytes = memory.peak_rss_bytes - (memory.peak_file_backed_bytes or 0)
        self._start = self._start or time.monotonic()
        point = RssPoint(round(time.monotonic() - self._start, 3), self.phase, total)
        # A flat stretch keeps only its two ends.
        last = memory.timeline[-2:]
        if len(last) == 2 and all(
            old.phase == point.phase and abs(old.rss_bytes - total) < total / 500 for old in last
        ):
            memory.timeline.pop()
        memory.timeline.append(point)
