"""`compare`'s options, checked and turned into files, entries and a task."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import expanded
from ggufprobe.base.options import MAX_TOKENS, Numbers, Words
from ggufprobe.base.progress import Progress, silent
from ggufprobe.base.result_cache import ResultCache
from ggufprobe.engine.flags import CACHE_TYPES, DEFAULT_CONTEXT, EngineFlags, combinations
from ggufprobe.examples.matching import Scorer
from ggufprobe.examples.reading import Examples
from ggufprobe.header.tensor_types import type_named
from ggufprobe.jobs.compare.comparison import Request, run_comparison
from ggufprobe.jobs.compare.entries import find_files, named_entries
from ggufprobe.jobs.compare.request import File, read_task
from ggufprobe.jobs.compare.saved_reference import (
    SavedReference,
    check_reference_target,
    is_saved_reference,
    read_reference,
)
from ggufprobe.jobs.quantizing.stock import made_formats, read_formats
from ggufprobe.parts.task import LEAST_DEPTH, MOST_DEPTHS
from ggufprobe.parts.verdicts import budget_for
from ggufprobe.records.record import Record
from ggufprobe.records.settings import Settings
from ggufprobe.sources.locate import Found, ModelName, ModelNames, flattened
from ggufprobe.sources.runnable import require_language_model


def compare(
    *models: ModelNames,
    reference: ModelName | None = None,
    formats: Words = None,
    imatrix: File | None = None,
    calibration: File | None = None,
    save_imatrix: File | None = None,
    out: File | None = None,
    cache_formats: Words = None,
    only: Words = None,
    quick: bool = False,
    time: float = 600,
    examples: Examples | None = None,
    columns: str | Mapping[str, str] | None = None,
    system: File | None = None,
    match: str | Scorer | None = None,
    max_tokens: int | None = None,
    reasoning: bool | str | None = None,
    prompts: File | Sequence[str] | None = None,
    text: File | None = None,
    tokens: int | str | None = None,
    protocol: str | None = None,
    depth: Numbers = None,
    max_kld: float | None = None,
    max_lost: int | None = None,
    margin: float | None = None,
    min_speed: float | None = None,
    memory: int | str | None = None,
    fresh: bool = False,
    save_reference: File | None = None,
    force: bool = False,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """Measures each model against the most precise, and recommends one.

    `match` may be a function of an answer and the expected text.
    """
    options.within(time, "--time", 0.01, 10**7)
    depths = sorted(set(options.numbers(depth, "-d", LEAST_DEPTH, MAX_TOKENS)))
    options.within(len(depths), "The number of depths", 0, MOST_DEPTHS)
    settings = _settings(flags, depths)
    caches = options.choices(cache_formats, "--cache-formats", CACHE_TYPES)
    names, named_reference, saved = _apart_from_saved(flattened(models), flattened(reference or []))
    target = None if save_reference is None else expanded(save_reference)
    task = read_task(
        only=only,
        quick=quick,
        examples=examples,
        columns=columns,
        system=system,
        match=match,
        max_tokens=max_tokens,
        reasoning=reasoning,
        prompts=prompts,
        text=text,
        tokens=tokens,
        protocol=protocol,
        depths=depths,
        min_speed=min_speed,
        max_lost=max_lost,
        context=max(each.context or MAX_TOKENS for each in settings),
        saved=saved,
        saves_reference=target is not None,
    )
    if max_kld is not None and "kld" not in task.parts and task.basis != "replies":
        raise InputError("--max-kld needs kld, which --only or the saved reference leaves out. Add it there.")
    to_make = read_formats(formats, imatrix, calibration, save_imatrix, out, task.text)
    budget = budget_for(task.basis, max_kld, max_lost, margin, min_speed, memory)
    if target:
        if saved or task.parts == {"speed"}:
            raise InputError("--save-reference needs the reference's GGUF file, and some part besides speed.")
        check_reference_target(target)

    files, notes = find_files(names, named_reference, settings[0], progress, saved=saved is not None, force=force)
    for file in files if task.parts != {"speed"} else []:
        require_language_model(file)
    if to_make:
        made = made_formats(to_make, files[0], settings[0], progress, force=force)
        files, notes = files + made.models, notes + made.notes
    reference_name, entries = named_entries(Found(files, notes), settings, caches, saved, least=1 if target else 2)
    request = Request(task, budget, entries, reference_name, saved, target, time, force, notes)
    return run_comparison(request, ResultCache(fresh=fresh), progress)


def _settings(flags: EngineFlags, depths: list[int]) -> list[Settings]:
    """The first is the reference's, so it has the most precise cache."""
    settings = combinations(flags, default_context=max([DEFAULT_CONTEXT, *depths]))
    if depths and any(0 < (each.context or 0) < depths[-1] for each in settings):
        raise InputError(f"-d {depths[-1]} needs a context of that length. Raise -c, or leave it out.")
    if any(each.parallel > 1 for each in settings):
        raise InputError("compare times one sequence. Use `bench --parallel` for several.")
    best = max(settings, key=_cache_bits)
    return [best, *(each for each in settings if each is not best)]


def _cache_bits(settings: Settings) -> float:
    return sum(kind.bits for name in settings.cache_types if (kind := type_named(name)))


def _apart_from_saved(names: list[str], reference: list[str]) -> tuple[list[str], str | None, SavedReference | None]:
    """The models, the GGUF file that `--reference` names, and the saved reference that may stand for either."""
    saved = list(dict.fromkeys(name for name in [*reference, *names] if is_saved_reference(name)))
    if len({*saved, *reference}) > 1:
        raise InputError(f"There can be only one reference, and {' and '.join({*saved, *reference})} are given.")
    models = [name for name in names if name not in saved]
    if saved and not models:
        raise InputError(f"{saved[0]} is a saved reference. Name the GGUF files to score against it too.")
    if saved:
        return models, None, read_reference(expanded(saved[0]))
    return models, reference[0] if reference else None, None
