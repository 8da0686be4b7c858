"""Turns what the user typed into models."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, silent
from ggufprobe.header.model_file import ModelFile
from ggufprobe.sources.local import on_disk
from ggufprobe.sources.located import Located, as_text, told_apart, without_secrets
from ggufprobe.sources.search import MAX_FILES
from ggufprobe.sources.selection import select

MAX_NAME_LENGTH = 8192
ModelName = str | os.PathLike[str]
ModelNames = ModelName | Iterable["ModelNames"]


class Found(NamedTuple):
    models: list[ModelFile]
    notes: list[str]  # for the record: what was left out, and any copy that may be out of date


def find_models(
    names: ModelNames,
    *,
    download: bool,
    whole_repos: bool = False,
    progress: Progress = silent,
    require: Callable[[ModelFile], None] = ModelFile.require_sizeable,
) -> Found:
    """The models that the names lead to, without the companions that lie among them.

    With `download`, remote files are fetched; without, only their headers are read. With `whole_repos`,
    `hf:OWNER/REPO` is taken as a folder is. A model that fails `require` is refused if it was named, and is
    left out with a note if it was found in a folder or a repository.
    """
    groups = [
        (name, locate(name, download=download, whole_repos=whole_repos, progress=progress)) for name in flattened(names)
    ]
    kept, notes = select(groups, require)
    models = _named(kept)
    return Found(models, list(dict.fromkeys([*(note for file in models for note in file.notes), *notes])))


def open_models(
    names: ModelNames, *, download: bool, models_only: bool = False, progress: Progress = silent
) -> list[ModelFile]:
    """Every file that the names lead to, of whatever kind. With `models_only`, those that `find_models` keeps."""
    if models_only:
        return find_models(names, download=download, progress=progress).models
    found = [each for name in flattened(names) for each in locate(name, download=download, progress=progress)]
    return _named([(each, each.open_with_projector()) for each in found])


def _named(files: list[tuple[Located, ModelFile]]) -> list[ModelFile]:
    names = told_apart([(file.name, located.folders) for located, file in files])
    return [replace(file, name=name) for (_, file), name in zip(files, names, strict=True)]


def flattened(names: ModelNames) -> list[str]:
    if isinstance(names, str | bytes | os.PathLike):
        return [os.fsdecode(names)]
    if not isinstance(names, Iterable):
        raise InputError(f"{names!r} does not name a model. Give a path, a name such as hf:OWNER/REPO, or a list.")
    flat = [name for item in names for name in flattened(item)]
    if len(flat) > MAX_FILES:
        raise InputError(f"{len(flat):,} models pass the limit of {MAX_FILES:,}. Give fewer at a time.")
    return flat


def locate(name: str, *, download: bool, whole_repos: bool = False, progress: Progress = silent) -> list[Located]:
    """A folder or a whole repository gives each GGUF file in it, and any other name gives one."""
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(
            f"A model's name must have 1 to {MAX_NAME_LENGTH:,} characters. "
            "Give a path, a folder, an ollama: or hf: name, or a URL."
        )
    if name.startswith("ollama:"):
        from ggufprobe.sources.ollama import open_ollama

        return [Located(as_text(name), partial(open_ollama, as_text(name)))]
    if name.startswith("hf:") or name.lower().startswith(("http://", "https://")):
        return _remote(as_text(name), download, whole_repos, progress)
    if re.match(r"(?:hf|(?:www\.)?huggingface)\.co/", name) and not os.path.lexists(name):
        return _remote(f"https://{as_text(name)}", download, whole_repos, progress)
    if scheme := re.match(r"([a-z0-9]{2,})://", name, re.IGNORECASE):
        raise InputError(f"ggufprobe cannot read {scheme[1]} URLs. Give a path, an ollama: or hf: name, or http(s).")
    return on_disk(name)


def shown_name(name: str) -> str:
    """An hf: name in full, or the last part of a path or URL without credentials or a query."""
    if name.startswith("hf:"):
        return as_text(name[:255])
    return as_text(PurePath(without_secrets(name) if "://" in name else name).name[:255])


def _remote(name: str, download: bool, whole_repos: bool, progress: Progress) -> list[Located]:
    # Imported here: the HTTP libraries take longer to load than a local file takes to inspect.
    from ggufprobe.sources.download import open_url
    from ggufprobe.sources.hub import on_hub
    from ggufprobe.sources.hub_names import hub_name

    if found := hub_name(name):
        return on_hub(found, download=download, whole_repo=whole_repos, progress=progress)
    folders = tuple(without_secrets(name).split("/")[2:-1])
    return [Located(shown_name(name), partial(open_url, name, download, progress), folders)]
