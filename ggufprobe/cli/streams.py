"""Keeps a run going, and its record safe, when stdout or stderr is closed or full, or the terminal goes away."""

import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from ggufprobe.base.errors import ResourceError

HANG_UPS = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# A reader such as `head` has all that it wants. Windows says EINVAL.
READER_LEFT = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)


class LossyStream:
    """A standard stream on which a write never fails. It keeps the error, and drops all that follows."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        with self._dropping_on_error():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping_on_error():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _dropping_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def protect() -> None:
    """Call it first. A closed stream becomes the null device, so that no file takes its descriptor."""
    for name, mode in [("stdin", "r"), ("stdout", "w"), ("stderr", "w")]:
        stream: Any = getattr(sys, name) or open(os.devnull, mode, errors="replace")  # noqa: PTH123, SIM115
        setattr(sys, name, stream if mode == "r" else LossyStream(stream))
    for number in HANG_UPS:
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup it is ignored, and stays so
            signal.signal(number, _hang_up)


def _hang_up(*_: object) -> None:
    ignore_hang_ups()  # the shell and the kernel may each send one
    raise KeyboardInterrupt


def ignore_hang_ups() -> None:
    """For when all that is left is to save the results."""
    for number in HANG_UPS:
        if signal.getsignal(number) is _hang_up:
            signal.signal(number, signal.SIG_IGN)


def output_error() -> ResourceError | None:
    """Why stdout was cut short, if it was: a script must not take it for whole."""
    sys.stdout.flush()
    error = sys.stdout.error if isinstance(sys.stdout, LossyStream) else None
    if error is None or error.errno in READER_LEFT:
        return None
    return ResourceError(f"Cannot write the output: {error.strerror}. Send it somewhere else.")
