"""What a parent and its worker send each other."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, Literal, NamedTuple


class Request(NamedTuple):
    mode: Literal["run", "host", "call"]
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    limit_s: float | None = None


def write_message(pipe: IO[bytes], message: bytes) -> None:
    """A message crosses as bytes, so that one which cannot be unpickled does not cost those after it."""
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def read_messages(pipe: IO[bytes]) -> Iterator[bytes]:
    """Ends when the other side does, even in the middle of a message."""
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)
