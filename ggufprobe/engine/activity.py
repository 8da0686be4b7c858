"""Time spent inside the engine, and the heartbeat by which a parent tells slow work from a hang."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

seconds = 0.0
listener: Callable[[], None] | None = None
_last_beat = 0.0


def beat() -> None:
    global _last_beat
    if listener and time.monotonic() - _last_beat > 5:
        _last_beat = time.monotonic()
        listener()


@contextmanager
def step() -> Iterator[None]:
    global seconds
    start = time.perf_counter()
    try:
        yield
    finally:
        seconds += time.perf_counter() - start
        beat()
