"""Where ggufprobe writes, and how: whole files or none."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ggufprobe.base.errors import ResourceError


def cache_folder() -> Path:
    """For files that can be made or fetched again."""
    return Path(os.environ.get("GGUFPROBE_CACHE") or platformdirs.user_cache_dir("ggufprobe", appauthor=False))


def data_folder() -> Path:
    """For saved runs."""
    return Path(os.environ.get("GGUFPROBE_DATA") or platformdirs.user_data_dir("ggufprobe", appauthor=False))


def expanded(path: str | os.PathLike[str]) -> Path:
    """With the home folder in place of "~". Path.expanduser raises on an unknown user, which may be a file's name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def writing(target: Path, remedy: str) -> Iterator[None]:
    """Reports a failure to write `target` as the project's error."""
    try:
        yield
    except OSError as error:
        raise ResourceError(f"Cannot write {target}: {error.strerror or error}. {remedy}") from error


@contextmanager
def atomically(target: Path, remedy: str = "Free some space, or choose another place.") -> Iterator[Path]:
    """Yields a path to write, which takes the place of `target` only if the block ends well."""
    # In ASCII, since on Windows the engine's quantizer can write to no other name.
    partial = target.with_name(f".{target.name.encode('ascii', 'ignore').decode()}.{os.urandom(4).hex()}.partial")
    try:
        with writing(target, remedy):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


CACHE_REMEDY = "Free some space, or set GGUFPROBE_CACHE to a writable folder."
