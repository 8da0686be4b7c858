"""`compare`: what each smaller file gains and loses on this machine, and which to run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.options import Words
from ggufprobe.base.progress import Progress, silent
from ggufprobe.engine.flags import CACHE_TYPES, EngineFlags, combinations
from ggufprobe.examples.matching import Scorer
from ggufprobe.examples.reading import Examples
from ggufprobe.header.tensor_types import recipe_named
from ggufprobe.host.facts import describe_machine
from ggufprobe.jobs.compare.entries import by_precision, is_one_folder, paired_with_settings
from ggufprobe.jobs.compare.measuring import scratch_file
from ggufprobe.jobs.compare.sequence import Comparing
from ggufprobe.jobs.compare.task import File, read_task
from ggufprobe.parts.verdicts import DEFAULT_MAX_KLD, decide
from ggufprobe.quantize.ladder import make_formats
from ggufprobe.records.record import Budget, Record
from ggufprobe.running.pace import Pace
from ggufprobe.running.recording import Recording
from ggufprobe.running.stage import Stage
from ggufprobe.sources.locate import ModelNames
from ggufprobe.sources.runnable import open_runnable, require_language_model


def compare(
    *models: ModelNames,
    formats: Words = None,
    imatrix: File | None = None,
    cache_formats: Words = None,
    only: Words = None,
    time: float = 600,
    examples: Examples | None = None,
    match: str | Scorer = "auto",
    max_tokens: int | None = None,
    reasoning: bool | str | None = None,
    prompts: File | Sequence[str] | None = None,
    text: File | None = None,
    tokens: int | str | None = None,
    protocol: str = "windows",
    max_kld: float | None = None,
    max_lost: int | None = None,
    min_speed: float | None = None,
    memory: int | str | None = None,
    force: bool = False,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """Measures each model against the first. `match` may be a function of an answer and the expected text."""
    options.within(time, "--time", 0.01, 10**7)
    budget = _budget(max_kld, max_lost, min_speed, memory, has_examples=examples is not None)
    settings = combinations(flags)
    if any(each.parallel > 1 for each in settings):
        raise InputError("compare times one sequence. Use `bench --parallel` for several.")
    recipes = list(dict.fromkeys(map(recipe_named, options.words(formats))))
    if imatrix and not recipes:
        raise InputError("--imatrix guides the making of formats. Add --formats, or leave it out.")
    caches = options.choices(cache_formats, "--cache-formats", CACHE_TYPES)
    task = read_task(
        only=only,
        examples=examples,
        match=match,
        max_tokens=max_tokens,
        reasoning=reasoning,
        prompts=prompts,
        text=text,
        tokens=tokens,
        protocol=protocol,
        max_kld=max_kld,
        min_speed=min_speed,
    )

    files = open_runnable(models, progress)
    for file in files if task.parts != {"speed"} else []:
        require_language_model(file)
    record = Record(command="compare", machine=describe_machine(), budget=budget)
    if is_one_folder(models):
        files = by_precision(files, settings[0], record, force=force)
    if recipes:
        files += make_formats(files[0], recipes, Path(imatrix).expanduser() if imatrix else None, progress)
    entries = paired_with_settings(files, settings, caches)

    with (
        Recording(record, progress) as recording,
        scratch_file() as scratch,
        Stage(record, entries, Pace(progress), scratch) as stage,
    ):
        Comparing(stage, recording, task, time).run(scratch, force=force)
        record.recommendation, verdicts = decide(record.models, record.comparisons, budget)
        for entry, verdict in zip(record.models, verdicts, strict=True):
            entry.verdict = verdict
        record.passed = all(verdict.outcome == "pass" for verdict in verdicts[1:])
    return record


def _budget(
    max_kld: float | None, max_lost: int | None, min_speed: float | None, memory: int | str | None, has_examples: bool
) -> Budget:
    """With examples the user's task decides, and KL gates only if asked. Without them KL decides."""
    options.within(max_kld, "--max-kld", 0, 1000)
    options.within(max_lost, "--max-lost", 0, 10**6)
    options.within(min_speed, "--min-speed", 0, 10**12)
    if max_lost is not None and not has_examples:
        raise InputError("--max-lost counts answers lost on your own examples. Add --examples FILE, or use --max-kld.")
    return Budget(
        max_kld=DEFAULT_MAX_KLD if max_kld is None and not has_examples else max_kld,
        max_lost=(max_lost or 0) if has_examples else None,
        min_tokens_per_s=min_speed,
        memory_bytes=options.byte_count(memory, "--memory"),
    )
