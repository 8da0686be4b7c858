"""Where each model of a run sits, decided from dry runs before anything is loaded."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.dry_run import DryRun
from ggufprobe.header.facts import describe
from ggufprobe.header.model_file import ModelFile
from ggufprobe.memory.capacity import Capacity, capacity_of
from ggufprobe.memory.placement import place
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.machine import Engine, Machine
from ggufprobe.records.memory import RAM, Memory
from ggufprobe.records.settings import Settings
from ggufprobe.running.workers import Workers, side_by_side
from ggufprobe.speed.traffic import Traffic, traffic_of

MOST_TOGETHER = 32
IDLE_WORKER_BYTES = 200 * 2**20
SPARE_SHARE = 0.1  # of the available memory, kept free when files are loaded together


class Asked(NamedTuple):
    """One file under the settings that the user gave. Its name is unique in the run."""

    name: str
    file: ModelFile
    settings: Settings


class Demand(NamedTuple):
    """What the run will ask of each model, as far as that takes memory."""

    prompt_tokens: int
    deepest: int
    decode_depths: Sequence[int]
    working_bytes: int  # of RAM, beside the models: the bandwidth probe, or logits


@dataclass(frozen=True, eq=False)
class PlacedModel:
    """One file with its settings filled in, and what it will need under them."""

    name: str
    file: ModelFile
    facts: FileFacts
    settings: Settings
    memory: Memory
    backend: str
    needed: dict[str, int]  # bytes, by pool
    mapped_bytes: int
    traffic: Traffic
    paged: bool = False  # too large for memory: it serves for quality, and is not timed


class Refused(NamedTuple):
    """A file on which the engine's dry run failed."""

    name: str
    facts: FileFacts
    settings: Settings
    error: str


@dataclass(frozen=True)
class Plan:
    machine: Machine
    entries: tuple[PlacedModel | Refused, ...]
    together: bool  # or else they take turns, one loaded at a time
    spare_bytes: int  # of RAM, while they are loaded
    notes: tuple[str, ...]

    @property
    def models(self) -> list[PlacedModel]:
        return [entry for entry in self.entries if isinstance(entry, PlacedModel)]


def make_plan(
    asked: Sequence[Asked],
    machine: Machine,
    demand: Demand,
    workers: Workers,
    *,
    force: bool,
    may_page: str | None = None,
) -> Plan:
    """Refuses what cannot fit, unless forced. The entry named `may_page` is paged from disk instead."""
    roomy = len(asked) <= MOST_TOGETHER and 2 * len(asked) * IDLE_WORKER_BYTES < (machine.available_bytes or 0)
    for each in asked if roomy else []:
        workers.of(each.name)  # they start side by side
    machine = msgspec.structs.replace(
        machine, engine=workers.of(asked[0].name).run(describe_engine, asked[0].settings.rpc)
    )
    assert machine.engine
    engine, capacity = machine.engine, capacity_of(machine)

    def sized(each: Asked) -> PlacedModel | Refused:
        entry = _size(each, workers, engine, capacity, demand)
        if not roomy or isinstance(entry, Refused):
            workers.end(each.name)
        return entry

    entries = side_by_side(sized, asked) if roomy else [sized(each) for each in asked]
    if not force:
        entries = [
            _within(capacity, entry, entry.name == may_page) if isinstance(entry, PlacedModel) else entry
            for entry in entries
        ]
    models = [entry for entry in entries if isinstance(entry, PlacedModel)]
    total = _total_needed(models)
    with_headroom = {**total, RAM: total[RAM] + demand.working_bytes + int(SPARE_SHARE * capacity.ram)}
    together = len(models) <= 1 or (len(models) <= MOST_TOGETHER and capacity.margin(with_headroom) >= 0)
    held = [total] if together else [model.needed for model in models if not model.paged]
    notes = [unused_gpu_note(machine)] if machine.gpus and not engine.devices else []
    if not together:
        many = len(models) > MOST_TOGETHER
        why = f"There are over {MOST_TOGETHER} entries" if many else "They do not all fit in memory"
        notes.append(f"{why}, so the files took turns, one loaded at a time.")
    spare_bytes = capacity.ram - max(map(capacity.in_ram, held), default=0) - IDLE_WORKER_BYTES // 2
    return Plan(machine, tuple(entries), together, spare_bytes, tuple(notes))


def _size(asked: Asked, workers: Workers, engine: Engine, capacity: Capacity, demand: Demand) -> PlacedModel | Refused:
    name, file, facts = asked.name, asked.file, describe(asked.file)
    try:
        worker = workers.of(name)
        sizer = Sizer(worker, file, file.paths[0], capacity)
        settings = place(sizer, asked.settings)
        needed = sizer.needed(settings)
        placed = PlacedModel(
            name=name,
            file=file,
            facts=facts,
            settings=settings,
            memory=sizer.describe(settings, demand.prompt_tokens, demand.deepest),
            backend=",".join(sorted({each.backend for each in engine.devices if needed.get(each.name)})) or "CPU",
            needed=needed,
            mapped_bytes=sizer.mapped_bytes(settings),
            traffic=traffic_of(sizer, settings, demand.decode_depths),
        )
        worker.call(DryRun.close)
    except EngineError as error:
        return Refused(name, facts, asked.settings, without_folders(str(error), file))
    return placed


def _within(capacity: Capacity, model: PlacedModel, may_page: bool) -> PlacedModel:
    short = -capacity.margin(model.needed)
    if short <= 0:
        return model
    device_margin = capacity.device_margin(model.needed)
    if not may_page or short > model.memory.pools[0].weights_bytes or (device_margin is not None and device_margin < 0):
        raise ResourceError(
            f"{model.name} needs {units.size(sum(model.needed.values()))} at -c {model.settings.context}, which is "
            f"{units.size(short)} more than is available. Lower -c, take a smaller file (`ggufprobe fit` shows what "
            "fits), or add --force to run it anyway."
        )
    return replace(model, paged=True, settings=msgspec.structs.replace(model.settings, mmap=True, repack=False))


def _total_needed(models: Sequence[PlacedModel]) -> Counter[str]:
    """Bytes by pool, with all of them loaded. Workers on one file share its pages."""
    total: Counter[str] = Counter()
    mapped: dict[Path | None, int] = {}
    for model in models:
        total.update({**model.needed, RAM: model.needed[RAM] - model.mapped_bytes})
        mapped[model.file.path] = max(mapped.get(model.file.path, 0), model.mapped_bytes)
    total[RAM] += sum(mapped.values())
    return total


def without_folders(message: str, file: ModelFile) -> str:
    """The engine quotes paths, and a record must hold none."""
    for path in file.paths:
        message = message.replace(os.fspath(path), path.name)
    return message


def unused_gpu_note(machine: Machine) -> str:
    return (
        f"This machine has a GPU ({', '.join(machine.gpus)}) that this build of the engine cannot use. "
        "docs/installing.md says how to install a GPU build."
    )
