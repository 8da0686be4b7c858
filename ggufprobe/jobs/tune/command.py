"""`tune`'s options, checked and turned into a run."""

import os
from collections.abc import Sequence
from typing import Any, Unpack, cast

from msgspec.structs import replace

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.options import MAX_TOKENS, Words
from ggufprobe.base.progress import Progress, silent
from ggufprobe.engine.flags import CACHE_TYPES, DEFAULT_CONTEXT, EngineFlags, combinations
from ggufprobe.examples.user_text import read_prompts
from ggufprobe.header.model_file import ModelFile
from ggufprobe.host.facts import describe_machine
from ggufprobe.jobs.tune import drafting
from ggufprobe.jobs.tune.defaults import default_threads
from ggufprobe.jobs.tune.recording import record_of
from ggufprobe.jobs.tune.run import Request, Run
from ggufprobe.jobs.tune.space import PLAIN_CACHES, Given
from ggufprobe.jobs.tune.trials import WORKER, Trials
from ggufprobe.jobs.tune.workload import LENGTHS, Workload
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.records.record import Record
from ggufprobe.records.settings import FLAGS, Settings
from ggufprobe.records.tuning import Goal
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import surveyed
from ggufprobe.running.recorder import Recorder
from ggufprobe.running.workers import Workers
from ggufprobe.sources.locate import ModelName
from ggufprobe.sources.runnable import find_runnable, require_language_model
from ggufprobe.speed.noise import LoadWatch

DEFAULT_USERS = 4  # llama-server's own number of slots
LONGEST_SLICE_SHARE = 0.03  # of --time
NOT_SEARCHED = ["context", "parallel", "cache_type_k", "cache_type_v"]


def tune(
    model: ModelName,
    *,
    goal: str = "chat",
    prompt: int | str | None = None,
    generate: int | str | None = None,
    time: float = 300,
    memory: int | str | None = None,
    cache_formats: Words = None,
    draft: ModelName | None = None,
    prompts: str | os.PathLike[str] | Sequence[str] | None = None,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """Finds the fastest settings for `goal`, which is `--for`. A flag with one value is fixed, and a list is tried."""
    options.within(time, "--time", 0.01, 10**6)
    memory_bytes = options.byte_count(memory, "--memory")
    given = _given(flags)
    workload = _workload(goal, prompt, generate, given)
    formats = options.choices(cache_formats, "--cache-formats", [t for t in CACHE_TYPES if t not in PLAIN_CACHES])
    if formats and (given.keys() & {"cache_type_k", "cache_type_v"} or given.get("flash_attn") == ["off"]):
        raise InputError("--cache-formats cannot be tried with -ctk, -ctv or -fa off. Leave one of them out.")
    if draft is not None and (workload.users > 1 or not workload.written_tokens):
        raise InputError("--draft is measured for one user's replies. Use it with --for chat.")
    if prompts is not None and draft is None:
        raise InputError("--prompts gives the texts on which a draft is measured. Add --draft MODEL, or leave it out.")
    texts = drafting.PROMPTS if prompts is None else read_prompts(prompts)

    file = _one_file(model, "tune", progress)
    if formats:
        require_language_model(file)
    draft_request = None if draft is None else drafting.DraftRequest(_one_file(draft, "--draft", progress), texts)
    if draft_request:
        drafting.require_suitable(file, draft_request.file)
    stand_ins = _stand_ins(given)
    fixed = _fixed(given, stand_ins, workload, file)
    fitted, notes = _within_context(workload, fixed, file, lengths_given=(prompt, generate) != (None, None))
    notes += [*file.notes, *(draft_request.file.notes if draft_request else [])]
    if stand_ins:
        held = " ".join(map(fixed.flag, stand_ins))
        notes.append(f"Your lists leave out a default value, so the defaults are taken with {held}.")
    return _run(Request(file, fitted, fixed, given, formats, draft_request, memory_bytes, time, notes), progress)


def _run(request: Request, progress: Progress) -> Record:
    pace = Pace(progress)
    with Workers() as workers:
        with pace.work("Sizing"):
            machine = replace(describe_machine(), engine=surveyed(workers, WORKER, request.fixed))
        trials = Trials(
            request.file,
            request.workload,
            capacity_of(machine),
            workers,
            pace,
            memory_bytes=request.memory_bytes,
            longest_slice_s=LONGEST_SLICE_SHARE * request.seconds,
        )
        run, watch = Run(request, machine, trials, progress), LoadWatch()
        with Recorder(lambda: record_of(run), workers, progress, pace.start) as recorder:
            with recorder.step("search"):
                for _ in run.find_fastest():
                    recorder.save()
            with recorder.step("confirm"):
                run.choose()
            # A server on this machine works for the run.
            run.notes += watch.warnings(machine.usable_cores or 1, machine, judge_load=not request.fixed.rpc)
            if request.draft:
                with recorder.step("draft"):
                    run.try_draft()
            with recorder.step("caches"):
                run.try_caches()
            return recorder.finish(record_of(run))


def _given(flags: EngineFlags) -> Given:
    """As in llama.cpp, -t also holds for prompts unless -tb is given."""
    given: dict[str, list[Any]] = {}
    for name, value in flags.items():
        values = [getattr(each, name) for each in combinations(cast(EngineFlags, {name: value}))]
        if options.words(value):
            given[name] = list(dict.fromkeys(values))
        if name in NOT_SEARCHED and len(values) > 1:
            other = " To try quantized caches, use --cache-formats." if name.startswith("cache") else ""
            raise InputError(f"tune takes one value for {FLAGS[name]}.{other}")
    if "threads" in given:
        given.setdefault("threads_batch", given["threads"])
    return given


def _workload(goal: str, prompt: object, generate: object, given: Given) -> Workload:
    names = options.choices(goal, "--for", list(LENGTHS))
    lengths = options.numbers(prompt, "-p", 1, MAX_TOKENS), options.numbers(generate, "-n", 0, MAX_TOKENS)
    if len(names) != 1 or max(map(len, lengths)) > 1:
        raise InputError("tune takes one value each for --for, -p and -n.")
    chosen = cast(Goal, names[0])
    (users,) = given.get("parallel", [DEFAULT_USERS if chosen == "serving" else 1])
    if users > 1 and chosen != "serving":
        raise InputError(f"--for {chosen} is for one user. Add --for serving, or leave out --parallel.")
    read, written = ((values or [usual])[0] for values, usual in zip(lengths, LENGTHS[chosen], strict=True))
    return Workload(chosen, read, written, users)


def _one_file(name: ModelName, taker: str, progress: Progress) -> ModelFile:
    files = find_runnable(name, progress).models
    if len(files) > 1:
        raise InputError(f"{taker} takes one file, and {name} holds {len(files)}. `ggufprobe compare` picks one.")
    return files[0]


def _stand_ins(given: Given) -> dict[str, Any]:
    """For each list that lacks llama.cpp's default, the value that takes its place."""
    threads = min(given.get("threads", [default_threads()]), key=lambda count: abs(count - default_threads()))
    usual, found = Settings(threads=default_threads(), threads_batch=threads), {}
    for name, values in given.items():
        if len(values) > 1 and (default := getattr(usual, name)) not in values:
            if isinstance(default, int):
                found[name] = min((abs(value - default), value) for value in values)[1]
            else:
                found[name] = max(values) if name == "gpu_layers" else values[0]
    return found


def _fixed(given: Given, stand_ins: dict[str, Any], workload: Workload, file: ModelFile) -> Settings:
    single = {name: values[0] for name, values in given.items() if len(values) == 1}
    settings = replace(
        Settings(context=max(DEFAULT_CONTEXT, workload.context), parallel=workload.users), **single, **stand_ins
    )
    if single.get("cpu_moe") == 0 and "gpu_layers" not in given:  # an automatic placement would move experts
        settings = replace(settings, gpu_layers=combinations({"cpu_moe": 0})[0].gpu_layers)
    if settings.threads_batch == settings.threads:
        settings = replace(settings, threads_batch=None)
    return replace(settings, context=settings.context or file.count("context_length") or DEFAULT_CONTEXT)


def _within_context(
    workload: Workload, settings: Settings, file: ModelFile, *, lengths_given: bool
) -> tuple[Workload, list[str]]:
    assert settings.context
    room = min(settings.context // workload.users, file.count("context_length") or MAX_TOKENS)
    length = workload.prompt_tokens + workload.written_tokens
    if length <= room:
        return workload, []
    if lengths_given or room < 2:
        raise InputError(
            f"Each user needs {length:,} tokens, and -c or the model allows {room:,}. Raise -c, or lower -p and -n."
        )
    short = workload.within(room)
    return short, [f"The work was shortened to fit a context of {room:,} tokens for each user."]
