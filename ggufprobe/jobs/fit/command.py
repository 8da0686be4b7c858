"""`fit` from its options to its record: find, size, predict, choose."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.options import Numbers, Words
from ggufprobe.base.progress import Progress, Step, silent
from ggufprobe.engine.flags import EngineFlags, combinations
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.tensor_types import recipe_named
from ggufprobe.host.facts import describe_machine
from ggufprobe.jobs.fit import speeds
from ggufprobe.jobs.fit.choice import recommend
from ggufprobe.jobs.fit.counts import count_notes, size_count
from ggufprobe.jobs.fit.files import Question, size_file
from ggufprobe.jobs.fit.request import Request, parse
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.memory.capacity import Capacity, capacity_of
from ggufprobe.memory.dry_runs import DryRuns
from ggufprobe.memory.sizer import scratch_folder
from ggufprobe.records.contents import KIND_NAMES
from ggufprobe.records.machine import Machine
from ggufprobe.records.names import entry_names
from ggufprobe.records.record import Record
from ggufprobe.records.settings import NO_DEVICES
from ggufprobe.records.speed import Phase
from ggufprobe.sources.locate import Found, ModelName, ModelNames, find_models, flattened, open_models
from ggufprobe.speed.noise import LoadWatch
from ggufprobe.speed.prediction import QUICK, THOROUGH, Predictor

MOST_THOROUGH_ROWS = 6


def fit(
    *models: ModelNames,
    formats: Words = None,
    memory: int | str | None = None,
    ram: int | str | None = None,
    vram: int | str | None = None,
    bandwidth: Numbers = None,
    mmproj: ModelName | None = None,
    no_mmproj: bool = False,
    speed: bool | None = None,
    depth: Numbers = None,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """A model may also be a folder, a repository, or a number of weights such as "7B".

    `formats` is the command's `--as`, and `memory` another name for `ram`.
    By default, speed is predicted for a folder or a repository on this machine.
    """
    request = parse(
        flattened(models),
        combinations(flags),
        formats=formats,
        memory=memory,
        ram=ram,
        vram=vram,
        bandwidth=bandwidth,
        mmproj=mmproj,
        no_mmproj=no_mmproj,
        speed=speed,
        depth=depth,
    )
    machine, rows, found, warnings = describe_machine(), [], Found([], []), []
    capacity = capacity_of(machine, request.ram_bytes, request.vram_bytes)
    with ExitStack() as stack:
        if request.names:
            scratch = stack.enter_context(scratch_folder())
            with DryRuns(scratch, request.settings[0]) as dry_runs:
                dry_runs.start()
                found = find_models(request.names, download=False, whole_repos=True, progress=progress)
                machine = replace(machine, engine=dry_runs.engine)
                used = dry_runs.device_names(request.settings) if request.vram_bytes else []
                capacity = capacity_of(machine, request.ram_bytes, request.vram_bytes, used)
                rows = _size_files(dry_runs, request, capacity, found.models, progress)
            if _predicts(request, found.models):
                watch = LoadWatch()
                rows = _predicted(rows, request, machine, scratch, progress)
                warnings = list(watch.warnings(max(each.threads or 1 for each in request.settings), machine))
    if request.depths and not (request.bandwidths or _predicts(request, found.models)):
        raise InputError("-d is the depth at which speed is predicted. Add --speed, or size a context with -c.")

    has_gpu = bool(capacity.devices) and request.settings[0].devices != NO_DEVICES
    card = capacity_of(Machine(), capacity.ram, request.vram_bytes)  # for a number of weights, no engine is asked
    for name, count in request.counts.items():
        for asked in request.settings if card.devices else request.settings[:1]:  # only a card keeps room for a cache
            rows += size_count(name, count, request.formats, card, asked)
    if request.bandwidths:
        bandwidths = speeds.bandwidths_of(request.bandwidths, has_gpu=has_gpu)
        rows = [speeds.with_ceilings(row, bandwidths) for row in rows]
    names = entry_names([(row.entry.name, row.asked) for row in rows])
    rows = [row._replace(entry=replace(row.entry, name=name)) for row, name in zip(rows, names, strict=True)]
    chooses = request.names_a_collection or len(found.models) > 1 or bool(request.counts and request.vram_bytes)
    return Record(
        command="fit",
        status="partial" if any(row.failed for row in rows) else "done",
        machine=machine,
        models=[row.entry for row in rows],
        recommendation=recommend(rows, has_gpu=has_gpu) if chooses else None,
        passed=all(row.entry.memory and row.entry.memory.fits for row in rows),
        notes=[
            *found.notes,
            *warnings,
            *(count_notes(request.counts, card, request.settings) if request.counts else []),
            *_reserve_notes(request, capacity),
            *speeds.speed_notes(rows, request, has_gpu=has_gpu, chooses=chooses),
        ],
    )


def _reserve_notes(request: Request, capacity: Capacity) -> Iterator[str]:
    if request.vram_bytes:
        reserve = units.size(request.vram_bytes - sum(capacity.devices.values()))
        yield f"Of --vram {units.size(request.vram_bytes)}, {reserve} is left free for the driver and the desktop."


def _size_files(
    dry_runs: DryRuns,
    request: Request,
    capacity: Capacity,
    files: list[ModelFile],
    progress: Progress,
) -> list[Sized]:
    recipes: list[str | None] = [recipe_named(name) for name in request.formats]
    given = None if request.mmproj is None else _projector(request.mmproj, progress)
    question = Question(
        capacity, request.settings, request.depths or [0], request.is_for_this_machine, suggest_formats=len(files) == 1
    )
    rows: list[Sized] = []
    for done, file in enumerate(files):
        progress(Step(f"Sizing {file.name}" if len(files) == 1 else f"Sizing {len(files)} files", done / len(files)))
        projector = None if request.no_mmproj else given or _own_projector(file)
        for recipe in recipes or [None]:
            rows += size_file(dry_runs, question, file, recipe, projector)
    return rows


def _own_projector(file: ModelFile) -> ModelFile | None:
    """llama.cpp would load it, so without its size a file could be said to fit that does not."""
    if file.projector_error:
        raise ResourceError(
            f"{file.name} cannot be sized without its projector, unless you add --no-mmproj. {file.projector_error}"
        )
    return file.projector


def _projector(name: ModelName, progress: Progress) -> ModelFile:
    files = open_models(name, download=False, progress=progress)
    if len(files) > 1:
        raise InputError(f"--mmproj takes one file, and that name leads to {len(files)}. Name the projector itself.")
    if files[0].kind != "projector":
        raise InputError(f"--mmproj takes a projector, and {files[0].name} is {KIND_NAMES[files[0].kind]}.")
    return files[0]


def _predicts(request: Request, files: list[ModelFile]) -> bool:
    if request.speed is not None:
        return request.speed
    return request.is_for_this_machine and (request.names_a_collection or len(files) > len(request.names))


def _predicted(rows: list[Sized], request: Request, machine: Machine, scratch: Path, progress: Progress) -> list[Sized]:
    """Unasked, it predicts only what the choice needs: the decoding of the files that fit."""
    phases: list[Phase] = ["prefill", "decode"] if request.speed else ["decode"]
    predicted = []
    with Predictor(machine, scratch, THOROUGH if request.speed and len(rows) <= MOST_THOROUGH_ROWS else QUICK) as timer:
        for done, row in enumerate(rows):
            progress(Step("Timing a few layers of each file", done / len(rows)))
            is_wanted = request.speed or (row.entry.memory and row.entry.memory.fits)
            predicted.append(speeds.with_predictions(row, timer, phases, bool(request.speed)) if is_wanted else row)
    return predicted
