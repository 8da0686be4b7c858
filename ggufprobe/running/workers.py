"""The worker processes of one run, one for each entry, started when they are first needed."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from ggufprobe.base.errors import EngineError
from ggufprobe.engine.worker import Worker

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers:
    """A dry run's worker stays for the real load, which saves starting another. Leaving the block ends them all."""

    def __init__(self) -> None:
        self._running: dict[str, Worker] = {}
        self._ended_engine_s = 0.0
        self._closed = False
        self._lock = threading.Lock()

    def of(self, name: str) -> Worker:
        with self._lock:
            if self._closed:  # a thread that was still loading when the run was interrupted
                raise EngineError("The run has ended")
            if name not in self._running:
                self._running[name] = Worker()
            return self._running[name]

    def end(self, name: str) -> None:
        with self._lock:
            if worker := self._running.pop(name, None):
                worker.close()
                self._ended_engine_s += worker.engine_s

    @property
    def engine_s(self) -> float:
        """The time that all of them have spent inside the engine."""
        with self._lock:
            return self._ended_engine_s + sum(worker.engine_s for worker in self._running.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
        for name in list(self._running):
            self.end(name)


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Calls `function` on all items at once. Ctrl-C does not wait for the calls: they end with their workers."""
    threads = ThreadPoolExecutor(max(1, len(items)))
    try:
        return list(threads.map(function, items))
    finally:
        threads.shutdown(wait=False)
