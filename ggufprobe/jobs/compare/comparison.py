"""One `compare` from start to end: place the entries, build the parts, run them, and judge the record."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, InputError, Interrupted, NotWritten, ResourceError
from ggufprobe.base.progress import Note, Progress
from ggufprobe.base.result_cache import ResultCache
from ggufprobe.engine.batching import STEP_LOGITS_BYTES
from ggufprobe.examples.chat import Chats
from ggufprobe.header.identity import Relation, identity_of, relation
from ggufprobe.host.facts import describe_machine
from ggufprobe.jobs.compare.measuring import AnyPart, Measurer
from ggufprobe.jobs.compare.recording import Assembly
from ggufprobe.jobs.compare.run import Run
from ggufprobe.jobs.compare.saved_reference import SavedReference, write_reference
from ggufprobe.jobs.compare.workload import SpeedTests, Workload
from ggufprobe.parts.listing import PART_TYPES
from ggufprobe.parts.part import Results
from ggufprobe.parts.recommendation import judged
from ggufprobe.parts.setup import Saved, Setup
from ggufprobe.parts.task import Task
from ggufprobe.parts.verdicts import more_kld_could_decide
from ggufprobe.records.record import Budget, Record
from ggufprobe.running.checksum import checksum
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import Asked, Demand, Plan, make_plan, without_folders
from ggufprobe.running.pool import Pool
from ggufprobe.running.recorder import Recorder
from ggufprobe.running.reuse import file_key, weight_files
from ggufprobe.running.tokenizers import Tokenizers
from ggufprobe.running.workers import Workers
from ggufprobe.speed.slices import WARM_UP_TOKENS

WORKING_BYTES = 4 * STEP_LOGITS_BYTES  # the bandwidth probe, and later the logits
TOKEN_PARTS = [kind.name for kind in PART_TYPES if kind.needs_reference]


class Request(NamedTuple):
    task: Task
    budget: Budget
    entries: list[Asked]  # the reference first, unless it is a saved one
    reference: str
    saved: SavedReference | None
    save_to: Path | None
    seconds: float
    force: bool
    notes: list[str]
    speed: SpeedTests = SpeedTests()


class _Prepared(NamedTuple):
    plan: Plan
    parts: list[AnyPart]
    relations: dict[str, Relation]  # each entry's to the reference
    file_keys: dict[str, str]  # of the entries whose quality can be measured
    unreadable: dict[str, str]  # the error of each entry whose tokenizer failed
    reference_chats: Chats | None


def run_comparison(request: Request, cache: ResultCache, progress: Progress, *, keep: bool = True) -> Record:
    """Without `keep` the run is not saved, since it is a step of another command."""
    pace, speed = Pace(progress), _speed_tests(request)
    with Workers() as workers:
        with Tokenizers() as tokenizers, pace.work("Sizing"):
            prepared = _prepared(request, speed, workers, tokenizers)
        pool = Pool(prepared.plan, workers, pace)
        measurer = Measurer(
            pool,
            cache,
            file_keys=prepared.file_keys,
            reference=request.reference,
            saved=request.saved.results if request.saved else None,
            same_tokens={name for name, each in prepared.relations.items() if each.same_tokens},
            keep_all=request.save_to is not None,
        )
        run = Run(pool, measurer, Workload(speed, prepared.parts), request.seconds, request.reference)
        assembly = Assembly(
            pool=pool,
            run=run,
            measurer=measurer,
            parts=prepared.parts,
            reference=request.reference,
            saved=request.saved,
            checksum=_reference_checksum(request, cache, pace) if prepared.parts and keep else None,
            relations=prepared.relations,
            unreadable=prepared.unreadable,
            task=request.task,
            budget=request.budget,
            notes=[*request.notes, *_speed_notes(speed, request.speed)],
        )
        run.load()
        with Recorder(assembly.record, workers, progress, pace.start, keep=keep) as recorder:
            run.measure(recorder, lambda: _undecided(assembly.record(), request.budget))
            record = recorder.finish(judged(assembly.record(), request.budget))
    if request.save_to:
        results = {part.name: measurer.results(request.reference, part)[: part.count] for part in run.begun.parts}
        progress(_save_reference(record, request, prepared.reference_chats, results))
    return record


def _prepared(request: Request, speed: SpeedTests | None, workers: Workers, tokenizers: Tokenizers) -> _Prepared:
    """All that is settled, or refused, before a model loads."""
    task, saved, relations = request.task, request.saved, _relations(request)
    only_speed = task.parts == {"speed"}
    keys = {entry.name: file_key(entry.file, entry.settings) for entry in request.entries}
    prompt, decode = speed or SpeedTests(WARM_UP_TOKENS, 1)
    decode_depths = [prompt + decode // 2] if speed else []
    demand = Demand(prompt, prompt + decode, decode_depths, WORKING_BYTES, fills_batches=not only_speed)
    may_page = None if only_speed else request.reference
    plan = make_plan(request.entries, describe_machine(), demand, workers, force=request.force, may_page=may_page)

    placed = [Asked(model.name, model.file, model.settings) for model in plan.models]
    unreadable = {} if only_speed else _unreadable(placed, tokenizers)
    readable = [entry for entry in placed if entry.name not in unreadable]
    held = Saved(saved.results, saved.settings, saved.chats) if saved else None
    setup = Setup(task, readable, request.reference, held, tokenizers)
    parts = _parts(request, setup, relations)
    chats = setup.reference_chats if any(part.name == "answers" for part in parts) else None
    return _Prepared(plan, parts, relations, {entry.name: keys[entry.name] for entry in readable}, unreadable, chats)


def _reference_checksum(request: Request, cache: ResultCache, pace: Pace) -> str | None:
    """What `report` tells references apart by, when it joins runs."""
    if request.saved:
        return request.saved.facts.checksum
    name, file, settings = request.entries[0]
    with pace.work(f"Reading {name}"):
        return checksum(weight_files(file, settings), cache)


def _speed_tests(request: Request) -> SpeedTests | None:
    """Speed decides under `--min-speed`, and between entries of one size."""
    sizes = {(each.file.size, each.settings.cache_types) for each in request.entries}
    if not request.task.wants("speed", decides=len(sizes) < len(request.entries)):
        return None
    return request.speed.within_context(min(map(_longest_sequence, request.entries)))


def _speed_notes(speed: SpeedTests | None, asked: SpeedTests) -> list[str]:
    if speed is None or speed == asked:
        return []
    return [f"To fit the context, speed is timed on {speed.prompt_tokens} + {speed.decode_tokens} tokens."]


def _longest_sequence(entry: Asked) -> int:
    return min(entry.settings.context or entry.file.count("context_length") or 2**31, entry.file.most_positions)


def _relations(request: Request) -> dict[str, Relation]:
    """Refuses to compare tokens where that was asked for by name, and cannot be done."""
    identities = {file: identity_of(file) for file in dict.fromkeys(entry.file for entry in request.entries)}
    reference = request.saved.identity if request.saved else identities[request.entries[0].file]
    asked = [name for name in TOKEN_PARTS if name in request.task.named]
    if request.budget.max_kld is not None and request.task.basis == "examples":
        asked.append("kld")
    relations = {}
    for entry in request.entries:
        found = relation(reference, identities[entry.file])
        if not found.same_tokens and asked:
            raise InputError(
                f"The token lists of {entry.file.name} and {request.reference} differ, so {asked[0]} cannot be "
                "compared. Give files of one model, or use --only speed,answers."
            )
        if not found.same_tokens and request.task.parts.intersection(TOKEN_PARTS):
            note = "Its token list differs from the reference's, so it has no KL, odds or drift."
            found = found._replace(notes=[*found.notes, note])
        relations[entry.name] = found
    return relations


def _unreadable(entries: Sequence[Asked], tokenizers: Tokenizers) -> dict[str, str]:
    """The engine aborts on a tokenizer that lacks a character, which must cost only that file."""
    errors = {}
    for entry in entries:
        try:
            tokenizers.tokenize(entry.file, ["A trial: 1, é, 字, 🙂.\n"])
        except EngineError as error:
            errors[entry.name] = without_folders(str(error), entry.file)
    return errors


def _parts(request: Request, setup: Setup, relations: Mapping[str, Relation]) -> list[AnyPart]:
    names = [entry.name for entry in setup.entries]
    has_candidate = any(relations[name].same_tokens for name in names if name != request.reference)
    comparable = setup.has_reference and (has_candidate or request.save_to is not None)
    built = (kind.build(setup) for kind in PART_TYPES if names and (comparable or not kind.needs_reference))
    return [part for part in built if part and part.count]


def _undecided(record: Record, budget: Budget) -> list[str]:
    reference = record.models[0]
    if reference.error:
        return []
    return [entry.name for entry in record.models[1:] if more_kld_could_decide(entry, reference, budget)]


def _save_reference(record: Record, request: Request, chats: Chats | None, results: Results) -> Note:
    task, file, entry = request.task, request.entries[0].file, record.models[0]
    if entry.error:
        return Note(f"{request.save_to} was not written, since the engine failed on the reference.")
    assert request.save_to and entry.file and entry.settings
    reference = SavedReference(
        name=file.name,
        facts=entry.file,
        settings=entry.settings,
        identity=identity_of(file),
        material=task.material,
        match=task.match if isinstance(task.match, str) else "auto",
        chats=chats,
        results=results,
    )
    try:
        write_reference(reference, request.save_to)
    except ResourceError as error:
        raise NotWritten(str(error), record) from error
    except KeyboardInterrupt:
        raise Interrupted(record) from None
    return Note(f"Wrote the reference to {request.save_to} ({units.size(request.save_to.stat().st_size)}).")
