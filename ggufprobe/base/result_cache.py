"""Results kept between runs. It is only a cache: whatever goes wrong with it, they are measured again."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from ggufprobe.base.folders import cache_folder

LIMIT_BYTES = 2 * 10**9
CHECKSUM_BYTES = 32
Value = TypeVar("Value")


def key_of(*causes: object) -> str:
    """A name for the result of these causes, which must be all that can change it."""
    return hashlib.sha256(msgspec.msgpack.encode(causes, order="deterministic")).hexdigest()


class ResultCache:
    """One file for each key, which only its owner can read: results hold the user's text."""

    def __init__(self, *, fresh: bool = False) -> None:
        """With `fresh`, nothing is read, and new results replace the old."""
        self._folder, self._fresh = cache_folder() / "results", fresh
        self._room_bytes = 0  # what may be written before the folder's size is checked again

    def get(self, key: str, shape: type[Value]) -> Value | None:
        with suppress(OSError, msgspec.DecodeError):
            stored = memoryview(b"" if self._fresh else (self._folder / key).read_bytes())
            if stored[:CHECKSUM_BYTES] == _checksum(key, stored[CHECKSUM_BYTES:]):
                os.utime(self._folder / key)  # the longest unused go first
                return msgspec.msgpack.decode(stored[CHECKSUM_BYTES:], type=shape)
        return None

    def put(self, key: str, value: object) -> None:
        content = msgspec.msgpack.encode(value)
        with suppress(OSError):
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            self._make_room(CHECKSUM_BYTES + len(content))
            descriptor, partial = tempfile.mkstemp(dir=self._folder, suffix=".partial")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines([_checksum(key, content), content])
                Path(partial).replace(self._folder / key)
            finally:
                Path(partial).unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        if size > self._room_bytes:
            self._room_bytes = max(size, LIMIT_BYTES // 16)
            found = []
            for path in self._folder.iterdir():
                with suppress(OSError):  # another run may be removing it
                    found.append((path.stat(), path))
            kept_bytes = self._room_bytes
            for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime_ns):
                kept_bytes += status.st_size
                if kept_bytes > LIMIT_BYTES:
                    path.unlink(missing_ok=True)
        self._room_bytes -= size


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()
