"""Downloads that resume, that two runs can share, and that appear under their name only when whole."""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import filelock
import httpx2

from ggufprobe.base import units
from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.folders import CACHE_REMEDY, cache_folder, writing
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.header.model_file import ModelFile, read_model, shard_names
from ggufprobe.header.pieces import refuse_piece
from ggufprobe.header.signatures import require_gguf
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.located import without_secrets
from ggufprobe.sources.transfer import LEAST_BYTES, TIMEOUT_S, Busy, Unreachable
from ggufprobe.sources.web import WebFile, name_in, parsed_url

_TRIES = 3  # in a row that bring next to nothing
_PAUSE_S = 0.25
_WORTH_A_NOTE = 4 << 20


def open_url(text: str, download: bool, progress: Progress) -> ModelFile:
    return replace(_read(parsed_url(text), download, progress), source_name=without_secrets(text))


def _read(url: httpx2.URL, download: bool, progress: Progress) -> ModelFile:
    first = shard_names(name_in(url))[0]
    address = [url.scheme, url.netloc, url.path.rpartition("/")[0], first, url.query]
    versions = cache_folder() / "downloads" / _digest(address)
    try:
        given = WebFile(url, progress)
    except Unreachable:
        copies = sorted((path for path in versions.glob("*/*") if path.name == first), key=os.path.getmtime)
        if not copies:
            raise
        note = f"An earlier download of {first} was used, and that copy may be out of date: its server did not answer."
        progress(Note(note))
        return replace(read_model(LocalFile(copies[-1])), notes=[note])
    if not download:
        given.require_ranges()
        return read_model(given)
    shards = all_shards(given)
    # Each version has a folder of its own, so that parts of two are never joined.
    folder = versions / _digest([(shard.size, shard.version, shard.read(0, 1 << 16)) for shard in shards])
    if not given.version:
        progress(Note(f"{url.host} gives no ETag or date by which to check a copy, so {first} is fetched each time."))
    for shard in shards:
        fetch(shard, folder / shard.name, folder / f"{shard.name}.lock", CACHE_REMEDY, progress)
    return read_model(LocalFile(folder / first))


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def all_shards(given: WebFile) -> list[WebFile]:
    """Refuses a set that cannot be whole before any of it is downloaded."""
    refuse_piece(given.name)
    shards = []
    for name in shard_names(given.name):
        shard = given if name == given.name else given.sibling(name)
        if shard is None:
            raise InputError(
                f"{given.name} is incomplete: {given.url.host} lacks its shard {name}. Use another source."
            )
        require_gguf(name, shard.read(0, 512))
        shards.append(shard)
    return shards


def fetch(file: WebFile, target: Path, lock: Path, remedy: str, progress: Progress, etag: str = "") -> None:
    """`target` must be a name for this version of the file only: what lies there is reused, or continued.

    `etag` is the hub's, which for a large file is its SHA-256.
    """
    # With nothing to tell two versions apart, neither an earlier copy nor a part of one can be trusted.
    trusted = bool(file.version or etag)
    with writing(target, remedy):
        if trusted and has_size(target, file.size):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with _locked(lock, file.name, progress):
            if trusted and has_size(target, file.size):  # another run fetched it meanwhile
                return
            partial = target.with_name(f"{target.name}.ggufprobe.incomplete")
            partial.touch()
            if partial.stat().st_size > file.size or not trusted:
                os.truncate(partial, 0)
            needed, free = file.size - partial.stat().st_size, shutil.disk_usage(target.parent).free
            if needed > free:
                raise ResourceError(
                    f"The disk is too full for {file.name}: it needs {units.size(needed)}, "
                    f"and {target.parent} has {units.size(free)} free. {remedy}"
                )
            if needed >= _WORTH_A_NOTE:
                progress(Note(f"Downloading {file.name} ({units.size(needed)}) into {target.parent}"))
            _complete(file, partial, progress)
            _verify(file, partial, etag, progress)
            partial.replace(target)


def has_size(path: Path, size: int | None) -> bool:
    return path.is_file() and path.stat().st_size == size


@contextmanager
def _locked(path: Path, name: str, progress: Progress) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            progress(Step(f"Waiting for another run to download {name}"))
    try:
        yield
    finally:
        lock.release()


def _complete(file: WebFile, partial: Path, progress: Progress) -> None:
    furthest, failures = partial.stat().st_size, 0
    while partial.stat().st_size < file.size:
        cause: Exception | None = None
        began = time.monotonic()
        try:
            _append(file, partial, progress)
        except Unreachable as error:
            cause = error
        reached = partial.stat().st_size
        gained = reached == file.size or reached - furthest > LEAST_BYTES * (time.monotonic() - began) / TIMEOUT_S
        failures, furthest = 0 if gained else failures + 1, max(furthest, reached)
        if failures == _TRIES or isinstance(cause, Busy):  # a busy server has been waited for already
            raise ResourceError(
                f"The download of {file.name} from {file.url.host} broke off at {units.size(reached)} of "
                f"{units.size(file.size)}. {cause if isinstance(cause, Busy) else 'Check the connection.'} "
                "Run the command again to resume."
            ) from cause
        if failures and cause:
            progress(Note(f"The download of {file.name} stopped at {units.size(reached)}: trying again."))
        time.sleep(_PAUSE_S * failures)


def _append(file: WebFile, partial: Path, progress: Progress) -> None:
    with file.request(partial.stat().st_size) as reply, partial.open("r+b") as out:
        file.require_unchanged(reply)
        out.truncate(reply.start)
        out.seek(reply.start)
        began, have = time.monotonic(), reply.start
        for chunk in reply.chunks:
            have += out.write(chunk[: file.size - have])
            elapsed = time.monotonic() - began
            left = elapsed * (file.size - have) / (have - reply.start) if elapsed > 1 and have > reply.start else None
            progress(Step(f"Downloading {file.name}", have / file.size, left))
            if have == file.size:
                break


def _verify(file: WebFile, partial: Path, etag: str, progress: Progress) -> None:
    with partial.open("r+b") as written:
        os.fsync(written.fileno())
        if not re.fullmatch("[0-9a-f]{64}", etag):
            return
        progress(Step(f"Checking {file.name}"))
        found = hashlib.file_digest(written, "sha256").hexdigest()
    if found != etag:
        partial.unlink()
        raise ResourceError(f"The download of {file.name} does not match its checksum, and was discarded. Try again.")
