"""Finds the GGUF files under a folder."""

import os
from pathlib import Path

from ggufprobe.base.errors import InputError
from ggufprobe.header.model_file import shard_names
from ggufprobe.sources.choosing import gguf_sets

MAX_ENTRIES = 1_000_000
MAX_FILES = 10_000


def gguf_files(folder: Path) -> list[Path]:
    """One path for each file, split set or file in pieces. What is hidden or unreadable is passed over."""
    found: list[Path] = []
    visited, entries = set(), 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder already seen
            folders.clear()
            continue
        visited.add(real)
        entries += len(folders) + len(names)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        present = set(names)
        for first in gguf_sets(names):
            # A set that lacks its first shard is still found, so that the lack is reported.
            found.append(Path(parent, next((name for name in shard_names(first) if name in present), first)))
        if entries > MAX_ENTRIES or len(found) > MAX_FILES:
            raise InputError(
                f"{folder} passes the limit of {MAX_FILES:,} GGUF files or {MAX_ENTRIES:,} entries. "
                "Name a folder further down."
            )
    return sorted(found)
