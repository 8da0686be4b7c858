"""`sensitivity`: the KL that rounding each group of tensors causes."""

import time as clock
from typing import Unpack

from msgspec.structs import replace

from ggufprobe.base import intervals, options
from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, Step, silent
from ggufprobe.base.ratios import ratio_of_means
from ggufprobe.base.result_cache import ResultCache, key_of
from ggufprobe.engine.flags import EngineFlags
from ggufprobe.engine.worker import Worker
from ggufprobe.header.identity import identity_of, relation
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.tensor_types import TYPES
from ggufprobe.jobs.quantizing.importance import File, obtain_imatrix, read_request
from ggufprobe.jobs.quantizing.probing import COLLECTING_SHARE, DEFAULT_SECONDS, Changes, Probes, rounding_changes
from ggufprobe.jobs.quantizing.reference import Reference, one_model, one_setting
from ggufprobe.quantize.calibration import tokenized
from ggufprobe.quantize.layouts import shapes_of
from ggufprobe.quantize.prober import Change, window_means
from ggufprobe.records.mixing import Probing
from ggufprobe.records.record import Record
from ggufprobe.running.recorder import Recorder
from ggufprobe.running.workers import Workers
from ggufprobe.sources.locate import ModelName


def sensitivity(
    model: ModelName,
    *,
    explain: ModelName | None = None,
    imatrix: File | None = None,
    calibration: File | None = None,
    save_imatrix: File | None = None,
    time: float = DEFAULT_SECONDS,
    fresh: bool = False,
    force: bool = False,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """`explain` is the command's `--for`: a quantized file of the model, whose own tensors are put in."""
    start, settings = clock.monotonic(), one_setting(flags)
    options.within(time, "--time", 0.01, 10**7)
    if explain is not None and (imatrix or save_imatrix):
        raise InputError("--for uses that file's tensors as they are, so it needs no importance matrix. Leave it out.")
    request = read_request(imatrix, calibration, save_imatrix, fresh=fresh)
    file = one_model(model, progress)
    other = None if explain is None else one_model(explain, progress)
    with Worker() as worker:
        shapes = shapes_of(file, worker)
    text, cache = tokenized(request.text, file), ResultCache(fresh=fresh)
    with Workers() as workers:
        reference = Reference(file, settings, workers, progress, force=force)
        whole = None if other is None else Reference(other, settings, workers, progress, force=force)
        if whole:
            changes, guide = _changes_of(whole, file), None
        else:
            collecting_s = 0 if request.given else COLLECTING_SHARE * time
            found, guide = obtain_imatrix(request, reference, text, progress, collecting_s)
            changes, time = rounding_changes(shapes, found), time - collecting_s
        probes = Probes(reference, text, changes, cache, progress)

        def assemble() -> Record:
            return Record(
                command="sensitivity",
                machine=reference.machine,
                models=[each.entry for each in (reference, whole) if each],
                sensitivity=probes.rows(),
                probing=Probing(text.name, probes.tokens, guide, probes.reused, other.name if other else None),
                notes=[*file.notes, *(other.notes if other else []), *probes.notes],
            )

        with Recorder(assemble, workers, progress, start) as recorder:
            with recorder.step("probes"):
                probes.measure(time, recorder.save)
            if not whole:
                return recorder.finish(assemble())
            with recorder.step("whole"):
                progress(Step(f"Scoring the whole of {whole.file.name}"))
                means = _whole_means(whole, reference, probes, cache)
            return recorder.finish(_with_whole(assemble(), means))


def _changes_of(whole: Reference, reference: ModelFile) -> Changes:
    other, own = whole.file, {tensor.name: tensor for tensor in reference.tensors}
    shared = [tensor for tensor in other.tensors if tensor.name in own]
    same = relation(identity_of(reference), identity_of(other))
    if not (same.same_model and same.same_tokens) or any(each.weights != own[each.name].weights for each in shared):
        raise InputError(f"{other.name} is not the same model as {reference.name}. Give a quantized file of that one.")
    changed = [each for each in shared if each.type_id != own[each.name].type_id and len(each.shape) > 1]
    return Changes(other, {each.name: Change(each, TYPES[each.type_id], None) for each in changed}, whole.file_key)


def _whole_means(whole: Reference, reference: Reference, probes: Probes, cache: ResultCache) -> list[float]:
    """The file's KL on the probes' windows. It is loaded after the reference has gone."""
    rounds = probes.rounds()
    key = key_of("whole", reference.key, whole.key, rounds)
    if (means := cache.get(key, list[float])) is None:
        samples = [probes.samples(number) for number in range(len(rounds))]
        reference.unload()
        means = [mean for pair in zip(rounds, samples, strict=True) for mean in whole.call(window_means, *pair)]
        cache.put(key, means)
    return means


def _with_whole(record: Record, means: list[float]) -> Record:
    assert record.probing
    sums = [sum(window) for window in zip(*(row.window_means for row in record.sensitivity), strict=True)]
    share = ratio_of_means(sums, means)
    return replace(
        record, probing=replace(record.probing, whole_kld=intervals.mean_of_skewed(means), parts_share=share)
    )
