"""`mix`: the best file for a size, shown to be so on text that played no part in the choice."""

import time as clock
from typing import Unpack

from msgspec.structs import replace

from ggufprobe.base import options
from ggufprobe.base.folders import expanded
from ggufprobe.base.overwriting import refuse_overwriting
from ggufprobe.base.progress import Progress, silent
from ggufprobe.base.result_cache import ResultCache
from ggufprobe.engine.devices import device_names
from ggufprobe.engine.flags import DEFAULT_CONTEXT, EngineFlags
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.compare.comparison import Request, run_comparison
from ggufprobe.jobs.compare.entries import named_entries
from ggufprobe.jobs.compare.request import read_task
from ggufprobe.jobs.compare.workload import SpeedTests
from ggufprobe.jobs.quantizing.choosing import Chooser
from ggufprobe.jobs.quantizing.importance import File, obtain_imatrix, read_request
from ggufprobe.jobs.quantizing.limits import Room, limit_of, read_wanted
from ggufprobe.jobs.quantizing.outcome import Outcome
from ggufprobe.jobs.quantizing.probing import COLLECTING_SHARE, DEFAULT_SECONDS, Probes, rounding_changes
from ggufprobe.jobs.quantizing.reference import Reference, one_model, one_setting
from ggufprobe.jobs.quantizing.workshop import Workshop, require_free_name
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.parts.task import Task
from ggufprobe.parts.verdicts import budget_for
from ggufprobe.parts.windows import FEWEST_WINDOWS, WINDOWINGS, require_length
from ggufprobe.quantize.calibration import require_unseen, tokenized
from ggufprobe.quantize.forecast import checks_for
from ggufprobe.quantize.layouts import shapes_of
from ggufprobe.records.mixing import Probing
from ggufprobe.records.record import Record
from ggufprobe.running.recorder import Recorder
from ggufprobe.running.tokenizers import Tokenizers
from ggufprobe.running.workers import Workers
from ggufprobe.sources.locate import Found, ModelName

NO_TIME_LIMIT_S = 10**7  # the scoring is never cut short: thin evidence would throw a good mix away
ANY_KLD = 1000  # no limit is being tested, so no file may draw more tokens than another
SPEED = SpeedTests(256, 64)  # the files differ only in their matrix products, which a short context shows best
RESUME_NOTE = "Nothing was written. The same command goes on from here."


def mix(
    model: ModelName,
    *,
    out: File,
    size: int | str | None = None,
    bits: float | None = None,
    like: ModelName | None = None,
    fit: bool = False,
    ram: int | str | None = None,
    vram: int | str | None = None,
    imatrix: File | None = None,
    calibration: File | None = None,
    save_imatrix: File | None = None,
    text: File | None = None,
    tokens: int | str | None = None,
    time: float = DEFAULT_SECONDS,
    fresh: bool = False,
    force: bool = False,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """Writes `out`. `time` is for measuring the sensitivity; making and scoring the files come on top."""
    start, settings, target = clock.monotonic(), one_setting(flags), expanded(out)
    options.within(time, "--time", 0.01, 10**7)
    wanted = read_wanted(size, bits, like, fit, ram, vram)
    request = read_request(imatrix, calibration, save_imatrix, fresh=fresh)
    refuse_overwriting([("--out", target), *([("--save-imatrix", request.save_to)] if request.save_to else [])], [])
    require_free_name(target)
    # With --fit, -c may be meant for another machine, and the reference would not fit at it anyway.
    scoring = replace(settings, context=DEFAULT_CONTEXT) if wanted.fit else settings
    task = read_task(only="speed,kld", text=text, tokens=tokens, context=scoring.context or options.MAX_TOKENS)
    require_unseen(request.text, task.text or "")
    file = one_model(model, progress)
    with Worker() as worker:
        shapes = shapes_of(file, worker)
        used = worker.run(device_names, settings) if wanted.vram else []
    _require_enough_text(task, file)
    calibrated, cache = tokenized(request.text, file), ResultCache(fresh=fresh)

    with Workers() as workers:
        reference = Reference(file, settings, workers, progress, force=force)
        capacity = capacity_of(reference.machine, wanted.ram, wanted.vram, used)
        room = Room(shapes, capacity, settings) if wanted.fit else None
        limit, workshop = limit_of(wanted, shapes, room, progress), Workshop(reference, target)
        workshop.require_room(limit)
        record = Record(command="mix", machine=reference.machine, models=[reference.entry], notes=[RESUME_NOTE])
        with Recorder(lambda: record, workers, progress, start) as recorder, workshop.locked():
            with recorder.step("imatrix"):
                found, guide = obtain_imatrix(request, reference, calibrated, progress)
            with recorder.step("probes"):
                probes = Probes(reference, calibrated, rounding_changes(shapes, found), cache, progress)
                probes.measure(time if request.given else (1 - COLLECTING_SHARE) * time)
                checked = probes.klds_in(checks_for(shapes, probes.rows()))
                reference.unload()
            probing = Probing(calibrated.name, probes.tokens, guide, probes.reused)
            record = replace(record, sensitivity=probes.rows(), probing=probing)
            with recorder.step("choosing"):
                chooser = Chooser(shapes, reference, found, record.sensitivity, checked, cache, progress)
                choices = chooser.choose(limit, room)
            with recorder.step("making"):
                files = [file, *workshop.make(choices, found, progress)]
            with recorder.step("scoring"):
                name, entries = named_entries(Found(files, []), [scoring], [], None, least=2)
                budget, notes = budget_for(task.basis, ANY_KLD, None, None, None, None), [*file.notes, *probes.notes]
                comparing = Request(task, budget, entries, name, None, None, NO_TIME_LIMIT_S, force, notes, SPEED)
                compared = run_comparison(comparing, cache, progress, keep=False)
            outcome = Outcome(compared, choices, target)
            written = None if outcome.kept is None else workshop.deliver(files[outcome.kept])
            return recorder.finish(outcome.recorded(record, file, found, written, room))


def _require_enough_text(task: Task, file: ModelFile) -> None:
    windowing = WINDOWINGS[task.material.protocol]
    windows = windowing.windows_for(task.tokens) if isinstance(task.tokens, int) else 0
    with Tokenizers() as tokenizers:
        require_length(len(tokenizers.tokenize(file, [task.text or ""])[0]), windowing, max(FEWEST_WINDOWS, windows))
