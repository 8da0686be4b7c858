"""What a worker really held, sampled from outside it."""

import time

import psutil
from msgspec.structs import replace

from ggufprobe.host import system
from ggufprobe.records.memory import Memory, RssPoint


class RssTracker:
    def __init__(self) -> None:
        self._timeline: list[RssPoint] = []
        self._start: float | None = None
        self._peak = self._highest_sample = 0
        self._file_backed: int | None = None  # at the highest sample

    def sample(self, process: psutil.Process, phase: str) -> None:
        total, file_backed = system.resident(process)
        self._peak = max(self._peak, total, system.peak_resident_bytes(process) or 0)
        if total > self._highest_sample:
            self._highest_sample, self._file_backed = total, file_backed
        self._start = self._start or time.monotonic()
        # A flat stretch keeps only its two ends.
        last = self._timeline[-2:]
        if len(last) == 2 and all(old.phase == phase and abs(old.rss_bytes - total) < total / 500 for old in last):
            self._timeline.pop()
        self._timeline.append(RssPoint(round(time.monotonic() - self._start, 3), phase, total))

    def with_readings(self, memory: Memory) -> Memory:
        if not self._timeline:
            return memory
        return replace(
            memory,
            peak_rss_bytes=self._peak,
            peak_file_backed_bytes=self._file_backed,
            peak_private_bytes=None if self._file_backed is None else self._peak - self._file_backed,
            timeline=list(self._timeline),
        )
