"""Turns what the user typed into models."""

import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, silent
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.search import MAX_FILES, gguf_files

MAX_NAME_LENGTH = 8192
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
    """A folder gives one for each model in it, and any other name gives one."""
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(
            f"A model's name must have 1 to {MAX_NAME_LENGTH:,} characters. "
            "Give a path, a folder, an ollama: or hf: name, or a URL."
        )
    if name.startswith("ollama:"):
        from ggufprobe.sources.ollama import open_ollama

        return [Candidate(as_text(name), partial(open_ollama, as_text(name)))]
    if name.startswith("hf:"):
        return [Candidate(as_text(name), partial(_open_remote, as_text(name), download, progress))]
    if name.lower().startswith(("http://", "https://")):
        return [Candidate(shown_name(name), partial(_open_remote, as_text(name), download, progress))]
    if scheme := re.match(r"([a-z0-9]{2,})://", name, re.IGNORECASE):
        raise InputError(f"ggufprobe cannot read {scheme[1]} URLs. Give a path, an ollama: or hf: name, or http(s).")
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return [_local(path, from_folder=False)]
    if paths := gguf_files(path):
        return [_local(file, from_folder=True) for file in paths]
    if any(path.glob("*.safetensors")):
        raise InputError(f"{name} holds safetensors, not GGUF. Convert it with llama.cpp's convert_hf_to_gguf.py.")
    raise InputError(f"{name} holds no .gguf files. `ggufprobe list` shows the models on this machine.")


def shown_name(name: str) -> str:
    """The last part of a path or URL, without credentials or a query."""
    if "://" in name:
        name = re.sub(r"[?#].*|(?<=://)[^/]*@", "", name)
    return as_text(Path(name).name[:255])


def as_text(name: str) -> str:
    """A file name or a message about one need not be valid Unicode, but a record's text must be."""
    return name.encode(errors="backslashreplace").decode()


def _local(path: Path, from_folder: bool) -> Candidate:
    def open_local() -> ModelFile:
        file = read_model(LocalFile(path))
        file.name = as_text(file.name)
        return file

    return Candidate(as_text(path.name), open_local, from_folder)


def _open_remote(name: str, download: bool, progress: Progress) -> ModelFile:
    # Imported here: the HTTP libraries take longer to load than a local file takes to inspect.
    from ggufprobe.sources.download import open_url
    from ggufprobe.sources.hub import hub_name, open_hub

    on_hub = hub_name(name)
    return open_hub(on_hub, download, progress) if on_hub else open_url(name, download, progress)
