"""Which files and settings `compare` puts side by side, and which of them is the reference."""

import itertools
import os
from collections.abc import Sequence

from msgspec.structs import replace

from ggufprobe.base import options
from ggufprobe.base.errors import EngineError, InputError
from ggufprobe.base.progress import Progress
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.worker import Worker
from ggufprobe.header.identity import identity_of, relation
from ggufprobe.header.model_file import ModelFile
from ggufprobe.host.facts import describe_machine
from ggufprobe.jobs.compare.saved_reference import SavedReference
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.memory.placement import place
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.names import entry_names
from ggufprobe.records.settings import Settings
from ggufprobe.running.plan import Asked
from ggufprobe.sources.locate import Found
from ggufprobe.sources.runnable import find_runnable

MOST_ENTRIES = 64


def find_files(
    names: Sequence[str], reference: str | None, settings: Settings, progress: Progress, *, saved: bool, force: bool
) -> Found:
    """The reference comes first, unless it is a saved one."""
    files, notes = find_runnable([*filter(None, [reference]), *names], progress)
    if reference is not None:
        if _is_folder(reference):
            raise InputError("--reference names one file, not a folder. Give the folder among the models.")
        others = [file for file in files[1:] if not file.paths[0].samefile(files[0].paths[0])]
        return Found([files[0], *others], [*notes, f"The reference is {files[0].name}, as --reference asks."])
    if len(names) == 1 and _is_folder(names[0]):
        files, left_out = _that_fit(sorted(files, key=_precision, reverse=True), settings, force=force)
        chosen = [] if saved else [f"The reference is {files[0].name}, the most precise file in the folder that fits."]
        return Found(files, [*notes, *left_out, *chosen])
    if saved or len(files) == 1:
        return Found(files, notes)
    first = identity_of(files[0])
    best = max((file for file in files if relation(first, identity_of(file)).same_model), key=_precision)
    ordered = [best, *(file for file in files if file is not best)]
    return Found(ordered, [*notes, f"The reference is {best.name}, the most precise file of its model."])


def _is_folder(name: str) -> bool:
    return os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112 (these never raise)


def _precision(file: ModelFile) -> float:
    """Rounded, so that among F16 and BF16 files the first one given stays first."""
    return round(file.bits_per_weight or 0, 1)


def _that_fit(files: list[ModelFile], settings: Settings, *, force: bool) -> Found:
    kept: list[ModelFile] = []
    notes = []
    with Worker() as worker:
        capacity = capacity_of(replace(describe_machine(), engine=worker.run(describe_engine, settings.rpc)))
    for file in files:
        # Twice the file leaves room for any usual cache, and saves a dry run for most of a folder.
        if force or (kept and 2 * file.size < capacity.ram):
            kept.append(file)
            continue
        try:
            with Worker() as worker:
                sizer = Sizer(worker, file, file.paths[0], capacity)
                problem = "does not fit in memory" if sizer.margin(place(sizer, settings)) < 0 else None
        except EngineError:
            problem = "cannot be loaded with these settings (`ggufprobe fit` gives the reason)"
        if problem:
            notes.append(f"{file.name} {problem}, and was left out.")
        else:
            kept.append(file)
    if not kept:
        raise InputError("No file in the folder can run in the memory available. See `ggufprobe fit FOLDER` for why.")
    return Found(kept, notes)


def named_entries(
    found: Found, settings: list[Settings], cache_formats: list[str], saved: SavedReference | None, least: int
) -> tuple[str, list[Asked]]:
    """The reference's name, and the entries that are to be run. There must be `least`, the reference included."""
    files = found.models
    pairs = list(itertools.product(files, settings))
    pairs += [(files[0], replace(settings[0], cache_type_k=kind, cache_type_v=kind)) for kind in cache_formats]
    absent = [(saved.name, settings[0])] if saved else []
    if len(absent) + len(pairs) < least:
        remedy = "Name more files, or add --formats Q8_0,Q4_K_M or --cache-formats q8_0,q4_0."
        raise InputError(" ".join([f"There is nothing to compare {files[0].name} with.", *found.notes, remedy]))
    options.within(len(absent) + len(pairs), "The number of files and settings to compare", least, MOST_ENTRIES)
    names = entry_names([*absent, *((file.name, each) for file, each in pairs)])
    return names[0], [Asked(name, *pair) for name, pair in zip(names[len(absent) :], pairs, strict=True)]
