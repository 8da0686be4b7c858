"""Sizes a file, as it is or in formats that do not exist yet."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError
from ggufprobe.engine.dry_run import Placed
from ggufprobe.header.facts import describe
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.header.tensor_types import TYPES
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.memory import advice
from ggufprobe.memory.arithmetic import USUAL_FORMATS, bits_of, bytes_of
from ggufprobe.memory.capacity import IMAGINED_GPU, Capacity
from ggufprobe.memory.dry_runs import DryRuns
from ggufprobe.memory.placement import place
from ggufprobe.memory.server_command import SERVED_WITH, server_command, server_flags
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.memory import RAM, Memory, Remedy
from ggufprobe.records.record import Entry, Placement
from ggufprobe.records.settings import Settings
from ggufprobe.speed.excerpt import Layers
from ggufprobe.speed.prediction import TOKENS
from ggufprobe.speed.traffic import traffic_of


class Question(NamedTuple):
    """What is asked of every file."""

    capacity: Capacity
    settings: list[Settings]
    depths: list[int]
    here: bool  # the capacity is this machine's
    suggest_formats: bool


def size_file(
    dry_runs: DryRuns, question: Question, file: ModelFile, recipe: str | None, projector: ModelFile | None
) -> Iterator[Sized]:
    """One row for each of the settings. A row that the engine refuses has its reason."""
    name = f"{file.name.removesuffix('.gguf')}:{recipe}" if recipe else file.name
    model = (file.architecture, Layers(file).count, file.count("embedding_length"), file.count("expert_count"))
    rows = [Sized(Entry(name, settings=asked), asked, model, file, recipe) for asked in question.settings]
    try:
        header, needs_imatrix = dry_runs.in_format(file, recipe) if recipe else (file, False)
    except EngineError as error:
        yield from (_refused(row, file, error, question.capacity) for row in rows)
        return
    facts = replace(describe(header), fingerprint=None, complete=None) if recipe else describe(file)
    notes = [f"Making {recipe} needs an importance matrix."] if needs_imatrix else []
    projector_bytes = projector.tensor_bytes if projector else 0
    for bare in rows:
        row = bare._replace(entry=replace(bare.entry, file=facts, notes=notes))
        try:
            with dry_runs.sizer(header, question.capacity, projector_bytes) as sizer:
                row = _sized(row, sizer, question, projector)
        except EngineError as error:
            yield _refused(row, file, error, question.capacity)
            continue
        memory = row.entry.memory
        if question.suggest_formats and memory and not memory.fits:
            remedies = [*memory.remedies, *_smaller_format(dry_runs, question.capacity, row, file, projector_bytes)]
            row = row._replace(entry=replace(row.entry, memory=replace(memory, remedies=remedies)))
        yield row


def _sized(row: Sized, sizer: Sizer, question: Question, projector: ModelFile | None) -> Sized:
    settings, has_gpu = place(sizer, row.asked), bool(sizer.capacity.devices)
    memory = sizer.describe(settings)
    can_serve = memory.fits and sizer.file.kind in SERVED_WITH
    memory = replace(
        memory,
        projector_bytes=projector.tensor_bytes if projector else None,
        max_context=advice.max_context(sizer, row.asked),
        max_context_on_gpu=advice.max_context_on_gpu(sizer, row.asked),
        server_flags=server_flags(sizer.file, settings, has_gpu=has_gpu) if can_serve else None,
        remedies=[] if memory.fits else list(advice.setting_remedies(sizer, row.asked)),
    )
    command = None
    if can_serve and row.source and not row.recipe:
        to_run = settings if question.here else replace(settings, threads=None)  # another machine has other cores
        command = server_command(row.source, to_run, has_gpu=has_gpu, projector=projector)
    placed = sizer.allocate(settings).tensors
    entry = replace(
        row.entry,
        settings=settings,
        memory=memory,
        placement=_placement(placed),
        server_command=command,
        notes=[*row.entry.notes, *_notes(sizer, settings, projector)],
    )
    if sizer.file.kind != "model":  # it decodes no tokens one by one
        return row._replace(entry=entry)
    middles = {depth: depth + TOKENS["decode"] // 2 for depth in question.depths}
    traffic = traffic_of(sizer, settings, middles.values())
    reads = {depth: traffic.per_token(middle) for depth, middle in middles.items()}
    return row._replace(entry=entry, header=sizer.file, placed=placed, reads=reads)


def _placement(placed: list[Placed]) -> Placement:
    if all(tensor.pool == RAM for tensor in placed):
        return "RAM only"
    # What comes before the layers always stays in RAM, where a token reads one row of it.
    movable = (each for each in placed if each.name.startswith("output") or layer_of(each.name) is not None)
    in_ram = {role_of(tensor.name) for tensor in movable if tensor.pool == RAM} - {"embedding"}
    if not in_ram:
        return "all on the GPU"
    return "experts in RAM" if in_ram == {"experts"} else "split"


def _notes(sizer: Sizer, settings: Settings, projector: ModelFile | None) -> Iterator[str]:
    trained = sizer.file.count("context_length")
    if trained and settings.context and settings.context > trained * settings.parallel:
        yield f"The context is beyond the {trained:,} tokens that it was trained on. It is sized as asked."
    if projector:
        yield from projector.notes
        yield (
            f"The weights of the projector {projector.name} ({units.size(projector.tensor_bytes)}) are counted, and "
            "its buffers for an image come on top. --no-mmproj leaves it out."
        )
    if IMAGINED_GPU in sizer.capacity.devices:
        yield "This engine has no GPU to ask, so the split between RAM and GPU is an estimate."
    elif not sizer.allocate(settings).exact:
        yield "The engine does not tell each buffer's exact size here, so these figures are estimates."


def _refused(row: Sized, file: ModelFile, error: EngineError, capacity: Capacity) -> Sized:
    """With only what the header says for certain: the weights."""
    reason = str(error).replace(str(file.path), file.name) if file.path else str(error)
    reason = re.sub(r"\S*standin[-\w]*\.gguf", lambda _: file.name, reason)
    is_newer = "unknown model architecture" in reason or any(each.type_id not in TYPES for each in file.tensors)
    memory = None
    if row.entry.file and (weights := row.entry.file.tensor_bytes):
        too_large = weights > capacity.ram + sum(capacity.devices.values())
        memory = Memory(weights, available_bytes=capacity.ram, fits=False if too_large else None)
    return row._replace(entry=replace(row.entry, error=reason, memory=memory), failed=not is_newer)


def _smaller_format(
    dry_runs: DryRuns, capacity: Capacity, row: Sized, file: ModelFile, projector_bytes: int
) -> list[Remedy]:
    """The most precise usual format that fits, sized exactly. Typical bits only say where to start looking."""
    memory, header = row.entry.memory, row.header or file
    assert memory and memory.weights_bytes is not None and memory.margin_bytes is not None
    for recipe in USUAL_FORMATS:
        bits = bits_of(recipe)[1]
        too_large = bytes_of(header.weights, bits) > 1.05 * (memory.weights_bytes + memory.margin_bytes)
        if too_large or bits > 0.97 * header.bits_per_weight:
            continue
        try:
            with dry_runs.sizer(dry_runs.in_format(file, recipe)[0], capacity, projector_bytes) as sizer:
                needed = advice.needed_if_it_fits(sizer, row.asked)
        except EngineError:
            break
        if needed:
            return [Remedy(f"a smaller format: {recipe}", needed)]
    return []
