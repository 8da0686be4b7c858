"""Bytes that can be read at any offset: a file on disk, or one on a server."""

import stat
from pathlib import Path
from typing import Protocol

from ggufprobe.base.errors import InputError


class Source(Protocol):
    name: str  # the file's own name, with no folder
    size: int
    path: Path | None

    def read(self, offset: int, length: int) -> bytes:
        """Returns fewer bytes only at the end of the file."""

    def sibling(self, name: str) -> "Source | None":
        """The file of that name beside this one, if there is one."""


class LocalFile:
    """Holds no descriptor between reads, so that any number of models can be open."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.name = name or path.name
        self.path: Path | None = path
        self._path = path
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            cause = "is a link to a file that is gone" if path.is_symlink() else "does not exist"
            raise InputError(f"{path} {cause}. `ggufprobe list` shows the models on this machine.") from None
        except (OSError, ValueError) as error:
            raise self._unreadable(error) from error
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a regular file. Save the model to a file, and give its path.")
        self.size = status.st_size

    def read(self, offset: int, length: int) -> bytes:
        try:
            with self._path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            raise self._unreadable(error) from error

    def sibling(self, name: str) -> "LocalFile | None":
        # Symbolic links stay unresolved: the Hugging Face cache links to blobs that have no names.
        path = self._path.with_name(name)
        return LocalFile(path) if path.exists() else None

    def _unreadable(self, error: Exception) -> InputError:
        cause = getattr(error, "strerror", None) or error
        return InputError(f"Cannot read {self._path}: {cause}. Check the path and its permissions.")
