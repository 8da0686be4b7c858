"""Which files and settings `compare` puts side by side. The reference comes first."""

import itertools
import os
from pathlib import Path

from msgspec.structs import replace

from ggufprobe.base import options
from ggufprobe.base.errors import EngineError, InputError
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import layer_of
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.record import Record
from ggufprobe.records.settings import Settings
from ggufprobe.sources.locate import ModelNames, flattened

MOST_ENTRIES = 64


def is_one_folder(models: ModelNames) -> bool:
    names = flattened(models)
    return len(names) == 1 and Path(os.path.expanduser(names[0])).is_dir()  # noqa: PTH111


def by_precision(files: list[ModelFile], settings: Settings, record: Record, *, force: bool) -> list[ModelFile]:
    """A folder's files from the most precise that fits downward. Larger ones are left out, and the record says so."""
    assert record.machine
    files = sorted(files, key=lambda f: (-sum(t.bytes for t in f.tensors) / sum(t.weights for t in f.tensors), -f.size))
    kept: list[ModelFile] = []
    with Worker() as worker:
        record.machine.engine = worker.run(describe_engine)
        room = capacity_of(record.machine)
        for file in files:
            # Twice the file leaves room for any usual cache, and saves a dry run for most of a folder.
            if force or (kept and 2 * file.size < room.ram):
                kept.append(file)
                continue
            try:
                sizer = Sizer(worker, file, file.paths[0], room)
                problem = "does not fit in memory" if sizer.margin(sizer.resolve(settings)) < 0 else None
            except EngineError:
                problem = "cannot be loaded with these settings (`ggufprobe fit` gives the reason)"
            if problem:
                record.notes.append(f"{file.name} {problem}, and was left out.")
            else:
                kept.append(file)
    if not kept:
        raise InputError("No file in the folder can run in the memory available. See `ggufprobe fit FOLDER` for why.")
    record.notes.append(f"The reference is {kept[0].name}, the most precise file in the folder that fits.")
    return kept


def paired_with_settings(
    files: list[ModelFile], settings: list[Settings], cache_formats: list[str]
) -> list[tuple[ModelFile, Settings]]:
    entries = list(itertools.product(files, settings))
    entries += [(files[0], replace(settings[0], cache_type_k=kind, cache_type_v=kind)) for kind in cache_formats]
    if len(entries) < 2:
        raise InputError(
            f"There is nothing to compare {files[0].name} with. Name more files, or add --formats Q8_0,Q4_K_M "
            "or --cache-formats q8_0,q4_0."
        )
    options.within(len(entries), "The number of files and settings to compare", 2, MOST_ENTRIES)
    return entries


def same_model(first: ModelFile, second: ModelFile) -> bool:
    """By the layers' size, since some converters also store a tied output matrix and others do not."""

    def outline(file: ModelFile) -> tuple[object, ...]:
        layers = sum(t.weights for t in file.tensors if len(t.shape) > 1 and layer_of(t.name) is not None)
        return file.architecture, file.count("block_count"), layers, file.token_list_digest()

    return outline(first) == outline(second)
