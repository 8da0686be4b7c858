"""Turns what the user typed into models."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ggufprobe.errors import InputError
from ggufprobe.files.model import ModelFile, read_model, shard_names
from ggufprobe.files.search import MAX_FILES, gguf_files
from ggufprobe.files.source import LocalFile
from ggufprobe.progress import Progress, silent

ModelName = str | os.PathLike[str]
ModelNames = ModelName | Iterable["ModelNames"]


class Candidate(NamedTuple):
    """A model that has been named or found, and not yet read."""

    name: str
    open: Callable[[], ModelFile]
    from_folder: bool = False


def open_models(
    names: ModelNames, *, download: bool, models_only: bool = False, progress: Progress = silent
) -> list[ModelFile]:
    """With `download`, remote files are fetched; without, only their headers are read.

    `models_only` leaves out what a folder holds beside models: projectors, adapters and the like.
    """
    files = []
    for name in flattened(names):
        opened = [(found, found.open()) for found in candidates(name, download=download, progress=progress)]
        kept = [file for found, file in opened if not (models_only and found.from_folder and file.kind != "model")]
        if not kept:
            kinds = ", ".join(sorted({file.kind for _, file in opened}))
            raise InputError(f"{name} holds no model, only files of these kinds: {kinds}. Name another folder.")
        files += kept
    return files


def flattened(names: ModelNames) -> list[str]:
    if isinstance(names, str | bytes | os.PathLike):
        return [os.fsdecode(names)]
    if not isinstance(names, Iterable):
        raise InputError(f"{names!r} does not name a model. Give a path, a name such as hf:OWNER/REPO, or a list.")
    flat = [name for item in names for name in flattened(item)]
    if len(flat) > MAX_FILES:
        raise InputError(f"{len(flat):,} models pass the limit of {MAX_FILES:,}. Give fewer at a time.")
    return flat


def candidates(name: str, *, download: bool, progress: Progress = silent) -> list[Candidate]:
    if not name:
        raise InputError("A model's name is empty. Give a path, a folder, an ollama: or hf: name, or a URL.")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return [Candidate(_shown(path.name), partial(_open_local, path, path.name))]
    paths = gguf_files(path)
    if not paths:
        raise InputError(f"{name} holds no .gguf files. `ggufprobe list` shows the models on this machine.")
    return [Candidate(_shown(file.name), partial(_open_local, file, file.name), from_folder=True) for file in paths]


def _shown(name: str) -> str:
    """A file name need not be valid text, but a record's names must be."""
    return os.fsencode(shard_names(name)[0]).decode(errors="replace")


def _open_local(path: Path, name: str) -> ModelFile:
    return read_model(LocalFile(path), _shown(name))
