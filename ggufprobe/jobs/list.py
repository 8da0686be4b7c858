"""`list`: the GGUF files on this machine."""

import os
from pathlib import Path

from ggufprobe.base.errors import InputError, ProbeError
from ggufprobe.base.progress import Progress, Step, silent
from ggufprobe.header.facts import outline
from ggufprobe.records.contents import StoredFile
from ggufprobe.records.record import Entry, Record
from ggufprobe.sources.locate import ModelNames, flattened
from ggufprobe.sources.located import as_text
from ggufprobe.sources.stores import Stored, in_folder, in_stores


def list_models(*folders: ModelNames, stores: bool = True, progress: Progress = silent) -> Record:
    """Lists the files under `folders` and, with `stores`, those of Ollama, LM Studio, llama.cpp and Hugging Face.

    Each entry's name is one that the other commands accept.
    """
    found: list[Stored] = []
    for name in flattened(folders):
        if not os.path.isdir(folder := os.path.expanduser(name)):  # noqa: PTH111, PTH112 (these never raise)
            raise InputError(f"{name} is not a folder. Give a folder to search, or use `ggufprobe inspect` on a file.")
        if not os.access(folder, os.R_OK | os.X_OK):
            raise InputError(f"Cannot read the folder {name}. Check its permissions.")
        found += in_folder(Path(folder), "folder")
    if stores:
        found += in_stores()
    elif not folders:
        raise InputError("There is nowhere to look. Name a folder, or leave the stores in.")
    unique: dict[Path, Stored] = {}
    for each in found:  # the stores and folders may overlap
        unique.setdefault(each.path.parent.resolve() / each.path.name, each)

    record = Record(command="list")
    for index, each in enumerate(unique.values()):
        name, path = as_text(each.name), each.path
        progress(Step(f"Reading {name}", index / len(unique)))
        try:
            file = each.open()
            entry, path = Entry(name, file=outline(file)), file.path or path
        except ProbeError as error:
            entry = Entry(name, error=as_text(str(error)))
        record.models.append(entry)
        record.stored.append(StoredFile(name, each.store, as_text(str(path.absolute()))))
    return record
