"""From a path to the files that it means."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import expanded
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.choosing import gguf_sets, projectors_of
from ggufprobe.sources.located import Located, as_text
from ggufprobe.sources.search import gguf_files

_LIKE_A_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.gguf)(?::[\w.-]+)?", re.ASCII)


def on_disk(name: str) -> list[Located]:
    path = expanded(name)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        return _in_folder(path, name)
    if _LIKE_A_REPO.fullmatch(name) and not os.path.lexists(path):
        raise InputError(f"{name} does not exist. If it is a repository on Hugging Face, write hf:{name}.")
    LocalFile(path)  # a mistyped path is refused now, before any other name's download
    return [_located(path)._replace(projectors=partial(_projectors_beside, path))]


def _in_folder(folder: Path, name: str) -> list[Located]:
    found = {path.relative_to(folder).as_posix(): _located(path) for path in gguf_files(folder)}
    if not found:
        if any(folder.glob("*.safetensors")):
            raise InputError(f"{name} holds safetensors, not GGUF. Convert it with llama.cpp's convert_hf_to_gguf.py.")
        raise InputError(f"{name} holds no .gguf files. `ggufprobe list` shows the models on this machine.")

    def projectors(model: str) -> list[Located]:
        return [found[each] for each in projectors_of(model, list(found))]

    return [each._replace(in_group=True, projectors=partial(projectors, file)) for file, each in found.items()]


def _projectors_beside(path: Path) -> list[Located]:
    with suppress(OSError):
        names = [each.name for each in path.parent.iterdir()]
        return [_located(path.with_name(name)) for name in projectors_of(path.name, gguf_sets(names))]
    return []


def _located(path: Path) -> Located:
    return Located(as_text(path.name), partial(_open, path), _folders(path))


def _open(path: Path) -> ModelFile:
    file = read_model(LocalFile(path))
    return replace(file, name=as_text(file.name), source_name=as_text(str(file.path)))


def _folders(path: Path) -> tuple[str, ...]:
    """They may become part of a name in a record, where the user's own name must not be."""
    folder, home = Path(os.path.abspath(path.parent)), os.path.expanduser("~")  # noqa: PTH100, PTH111 (links stay)
    parts = ("~", *folder.relative_to(home).parts) if folder.is_relative_to(home) else folder.parts
    return tuple(as_text(part).rstrip("/\\") for part in parts)
