"""Where each model of a run sits, decided from dry runs before anything is loaded."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.engine import rpc
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.dry_run import DryRun
from ggufprobe.header.facts import describe
from ggufprobe.header.model_file import ModelFile
from ggufprobe.memory.capacity import Capacity, capacity_of
from ggufprobe.memory.placement import place, step_down
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.machine import Device, Engine, Machine
from ggufprobe.records.memory import RAM, Memory
from ggufprobe.records.settings import NO_DEVICES, Settings
from ggufprobe.running.workers import Workers, side_by_side
from ggufprobe.speed.ceilings import with_device_speeds
from ggufprobe.speed.traffic import Traffic, traffic_of

MOST_TOGETHER = 32
IDLE_WORKER_BYTES = 200 * 2**20
SPARE_SHARE = 0.1  # of the available memory, kept free when files are loaded together
TURNS = "so the files took turns, one loaded at a time."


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
    fills_batches: bool = False  # it has work in whole micro-batches, however short its prompt is


@dataclass(frozen=True, eq=False)
class PlacedModel:
    """One file with its settings filled in, and what it will need under them."""

    name: str
    file: ModelFile
    facts: FileFacts
    settings: Settings
    given: Settings  # those that must stay as they are. If they leave the offload open, it may be lessened.
    memory: Memory
    devices: tuple[Device, ...]
    needed: dict[str, int]  # bytes, by pool
    mapped_bytes: int
    traffic: Traffic
    paged: bool = False  # too large for memory: it serves for quality, and is not timed
    notes: tuple[str, ...] = ()

    @property
    def automatic(self) -> bool:
        return self.given.gpu_layers is None

    @property
    def backend(self) -> str:
        return ",".join(sorted({each.backend for each in self.devices if self.needed.get(each.name)})) or "CPU"

    @property
    def uses_servers(self) -> bool:
        return bool(self.settings.rpc) and self.settings.devices != NO_DEVICES

    @property
    def uses_local_gpu(self) -> bool:
        return any(each.backend != rpc.BACKEND for each in self.devices)


class Refused(NamedTuple):
    """A file on which the engine's dry run failed."""

    name: str
    facts: FileFacts
    settings: Settings
    error: str


@dataclass(frozen=True)
class Plan:
    machine: Machine
    demand: Demand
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
    """Refuses what cannot fit, unless forced. The entry named `may_page` leaves the devices or is paged instead."""
    roomy = len(asked) <= MOST_TOGETHER and 2 * len(asked) * IDLE_WORKER_BYTES < (machine.available_bytes or 0)
    for each in asked if roomy else []:
        workers.of(each.name)  # they start side by side
    servers = asked[0].settings.rpc
    offloads = any(each.settings.gpu_layers != 0 and each.settings.devices != NO_DEVICES for each in asked)
    timed = bool(demand.decode_depths) and offloads
    try:
        engine = surveyed(workers, asked[0].name, asked[0].settings, probe=timed)
    except EngineError:  # a worker that has died costs only its own file, at the dry run
        engine = surveyed(workers, asked[-1].name, asked[-1].settings, probe=timed)
    machine = msgspec.structs.replace(machine, engine=engine)
    capacity = capacity_of(machine)
    # Even a dry run holds a process's share of each GPU.
    roomy = roomy and all(len(asked) * each <= capacity.devices[name] for name, each in capacity.process_bytes.items())

    def sized(each: Asked) -> PlacedModel | Refused:
        entry = _placed(each, machine, demand, workers, may_leave=each.name == may_page and not force)
        if not roomy or isinstance(entry, Refused):
            workers.end(each.name)
        return entry

    entries = side_by_side(sized, asked) if roomy and not servers else [sized(each) for each in asked]
    if not force:
        entries = [
            _within(capacity, entry, entry.name == may_page) if isinstance(entry, PlacedModel) else entry
            for entry in entries
        ]
    models = [entry for entry in entries if isinstance(entry, PlacedModel)]
    obstacle = _obstacle(models, capacity, demand)
    held = [model.needed for model in models if not model.paged] if obstacle else [_total_needed(models)]
    spare_bytes = capacity.ram - max(map(capacity.in_ram, held), default=0) - IDLE_WORKER_BYTES // 2
    notes = [*unused_gpu_notes(machine), *([f"{obstacle}, {TURNS}"] if obstacle else [])]
    return Plan(machine, demand, tuple(entries), not obstacle, spare_bytes, tuple(notes))


def surveyed(workers: Workers, name: str, settings: Settings, *, probe: bool = False) -> Engine:
    """The engine and its devices, from an entry's own worker: another would take its share of each GPU."""
    worker = workers.of(name)
    engine = worker.run(describe_engine, settings.rpc)
    if probe:
        engine = with_device_speeds(engine, settings.rpc, worker)
    raised_peak_rss = probe and any(each.shares_ram for each in engine.devices)
    holds_unused_gpu = settings.devices == NO_DEVICES and any(each.process_bytes for each in engine.devices)
    if worker.ended or raised_peak_rss or holds_unused_gpu:
        workers.end(name)
    return engine


def stepped_down(model: PlacedModel, plan: Plan, workers: Workers) -> PlacedModel | None:
    """The model with less on the devices, or None if that cannot be. No model may be loaded on a server meanwhile."""
    asked = Asked(model.name, model.file, model.given)
    smaller = _sized(
        asked, plan.machine, plan.demand, workers, lambda sizer, given: step_down(sizer, model.settings, given)
    )
    return smaller and replace(smaller, paged=model.paged, notes=model.notes)


def _placed(
    asked: Asked, machine: Machine, demand: Demand, workers: Workers, *, may_leave: bool
) -> PlacedModel | Refused:
    try:
        model = _sized(asked, machine, demand, workers, place)
        assert model
        if model.settings.devices == NO_DEVICES != asked.settings.devices:
            return replace(model, notes=("No device has room for any of it, so it ran on the processor alone.",))
        if not may_leave or model.automatic:
            return model
        left_open = asked._replace(settings=msgspec.structs.replace(asked.settings, gpu_layers=None))
        if (capacity_of(machine).device_margin(model.needed) or 0) >= 0:
            return replace(model, given=left_open.settings)  # the device may yet run out
        model = _sized(left_open, machine, demand, workers, place)
        assert model
        note = f"It does not fit at {asked.settings.flag('gpu_layers')}, so it ran at {model.settings.offload()}."
        return replace(model, notes=(note,))
    except EngineError as error:
        return Refused(asked.name, describe(asked.file), asked.settings, without_folders(str(error), asked.file))


def _sized(
    asked: Asked,
    machine: Machine,
    demand: Demand,
    workers: Workers,
    choose: Callable[[Sizer, Settings], Settings | None],
) -> PlacedModel | None:
    assert machine.engine
    name, file, worker = asked.name, asked.file, workers.of(asked.name)
    sizer = Sizer(worker, file, file.paths[0], capacity_of(machine))
    if (settings := choose(sizer, asked.settings)) is None:
        return None
    used = sizer.devices(settings)
    placed = PlacedModel(
        name=name,
        file=file,
        facts=describe(file),
        settings=settings,
        given=asked.settings,
        memory=sizer.describe(settings, demand.prompt_tokens, demand.deepest),
        devices=tuple(each for each in machine.engine.devices if each.name in used),
        needed=sizer.needed(settings),
        mapped_bytes=sizer.mapped_bytes(settings),
        traffic=traffic_of(sizer, settings, demand.decode_depths),
    )
    worker.call(DryRun.close)
    return placed


def _within(capacity: Capacity, model: PlacedModel, may_page: bool) -> PlacedModel:
    for name, room in capacity.devices.items():
        if (needed := model.needed.get(name, 0)) > room:
            raise ResourceError(
                f"{model.name} needs {units.size(needed)} on {name} at {model.settings.offload()}, which is "
                f"{units.size(needed - room)} more than is available. Leave out -ngl to have as much placed there as "
                "fits, lower -c, or add --force to run it anyway."
            )
    short = -capacity.margin(model.needed)
    if short <= 0:
        return model
    if not may_page or short > model.memory.pools[0].weights_bytes:
        raise ResourceError(
            f"{model.name} needs {units.size(capacity.in_ram(model.needed))} at -c {model.settings.context}, which is "
            f"{units.size(short)} more than is available. Lower -c, take a smaller file (`ggufprobe fit` shows what "
            "fits), or add --force to run it anyway."
        )
    return replace(
        model,
        paged=True,
        settings=msgspec.structs.replace(model.settings, mmap=True, repack=False),
        notes=(*model.notes, "Too large for memory: it is paged from disk for quality, and is not timed."),
    )


def _obstacle(models: Sequence[PlacedModel], capacity: Capacity, demand: Demand) -> str | None:
    """Why they cannot all be loaded at once."""
    if len(models) <= 1:
        return None
    if len(models) > MOST_TOGETHER:
        return f"There are over {MOST_TOGETHER} entries"
    if sum(model.uses_servers for model in models) > 1:
        return "An RPC server takes one client at a time"
    total = _total_needed(models)
    total[RAM] += demand.working_bytes + int(SPARE_SHARE * capacity.ram)
    return None if capacity.margin(total) >= 0 else "They do not all fit in memory"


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


def unused_gpu_notes(machine: Machine) -> list[str]:
    if not machine.gpus or not machine.engine or any(each.backend != rpc.BACKEND for each in machine.engine.devices):
        return []
    return [
        f"This machine has a GPU ({', '.join(machine.gpus)}) that this build of the engine cannot use. "
        "docs/installing.md says how to install a GPU build."
    ]
