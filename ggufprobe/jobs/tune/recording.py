"""`tune`'s record: an entry for each setting tried, and the recommendation."""

from msgspec.structs import replace

from ggufprobe.base import intervals
from ggufprobe.header.facts import describe
from ggufprobe.jobs.tune.race import CLEAR_GAIN
from ggufprobe.jobs.tune.run import Run
from ggufprobe.jobs.tune.trials import Tried
from ggufprobe.jobs.tune.workload import Workload
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.record import Budget, Entry, Recommendation, Record
from ggufprobe.records.speed import Speed
from ggufprobe.records.tuning import Trial, Tuning, changed_flags
from ggufprobe.running.plan import unused_gpu_notes


def record_of(run: Run) -> Record:
    request, workload, facts = run.request, run.trials.workload, describe(run.request.file)
    tried = dict.fromkeys([run.defaults, *run.trials.tried])
    return Record(
        command="tune",
        machine=run.machine,
        models=[_entry(run, each, facts) for each in tried],
        recommendation=_recommendation(run) if run.chosen else None,
        budget=Budget(memory_bytes=request.memory_bytes),
        notes=[*request.notes, *unused_gpu_notes(run.machine), *run.notes],
        tuning=Tuning(*workload, run.speedup, keep_defaults=run.chosen is run.defaults, drafting=run.drafting),
        drafts=run.drafts,
    )


def _name(run: Run, tried: Tried) -> str:
    return f"{run.request.file.name} {changed_flags(tried.settings, run.defaults.settings)}".rstrip()


def _entry(run: Run, tried: Tried, facts: FileFacts) -> Entry:
    judged = run.cache_quality.get(tried)
    unjudged_cache = tried.settings.cache_type_k != run.request.fixed.cache_type_k and not judged
    return Entry(
        name=_name(run, tried),
        settings=tried.settings,
        file=facts,
        memory=tried.memory,
        speed=_speeds(run.trials.workload, tried),
        quality=judged.quality if judged else None,
        verdict=judged.verdict if judged else None,
        server_command=run.command(tried) if tried.usable and not unjudged_cache else None,
        trial=replace(_trial(run, tried), is_default=tried is run.defaults),
    )


def _speeds(workload: Workload, tried: Tried) -> list[Speed]:
    """Named after the whole phase, for which the samples from its middle stand."""
    rows = []
    for phase, total in workload.tokens.items():
        if samples := tried.samples.get(phase):
            speed = intervals.median_of_series([each.tokens / each.seconds for each in samples])
            depth = workload.prompt_tokens if phase == "decode" else 0
            threads = tried.settings.threads_for("prefill" if workload.users > 1 else phase)
            row = Speed(phase, total // workload.users, depth, threads, speed, samples=list(samples))
            rows.append(replace(row, first_token_s=total / speed.value) if phase == "prefill" else row)
    return rows


def _trial(run: Run, tried: Tried) -> Trial:
    if not tried.usable:
        return Trial("no room", tried.no_room) if tried.no_room else Trial("failed", tried.error)
    workload, best, costs = run.trials.workload, run.search.leader.costs, tried.measured()
    trial = Trial("timed", cache_speedup=run.cache_speedups.get(tried))
    if best and tried.costs:
        trial = replace(trial, relative_speed=workload.seconds(best) / workload.seconds(tried.costs))
    if costs.keys() != workload.tokens.keys():
        return trial
    total_s = workload.seconds(costs)
    return replace(
        trial,
        total_s=total_s,
        first_token_s=workload.tokens["prefill"] * costs["prefill"],
        user_tokens_per_s=1 / (costs["decode"] * workload.users) if "decode" in costs else None,
        tokens_per_s=workload.tokens.get("decode", workload.tokens["prefill"]) / total_s,
    )


def _recommendation(run: Run) -> Recommendation:
    assert run.chosen
    chosen, defaults, winner, speedup = run.chosen, run.defaults, run.search.leader, run.speedup
    name, flags = _name(run, chosen), changed_flags(winner.settings, defaults.settings)
    if run.needs_cache_format:
        return _with_needed_cache(run, name, flags)
    if not defaults.usable:
        why = f"The defaults do not fit: the model {defaults.no_room}" if defaults.no_room else "The defaults failed"
        return Recommendation(name, f"Run it with {flags}, the fastest that was found. {why}.")
    if speedup is None:
        others = any(each.samples for each in run.trials.tried if each is not defaults)
        why = "no faster setting was found" if others else "nothing else was timed"
        return Recommendation(name, f"Keep llama.cpp's defaults: {why}.")
    figure = f"{speedup.value:.2f}x ({speedup.low:.2f}-{speedup.high:.2f}) as fast"
    if chosen is winner:
        return Recommendation(name, f"Run it with {flags}: {figure} as llama.cpp's defaults.", _name(run, defaults))
    reason = f"Keep llama.cpp's defaults: no gain was shown. Timed again, the search's best ({flags}) was {figure}."
    if speedup.value >= CLEAR_GAIN:
        reason += " A quieter machine or a longer --time could decide it."
    return Recommendation(name, reason, _name(run, winner))


def _with_needed_cache(run: Run, name: str, flags: str) -> Recommendation:
    assert run.chosen
    judged = run.cache_quality.get(run.chosen)
    if judged and judged.verdict and judged.verdict.outcome == "pass":
        return Recommendation(name, f"Run it with {flags}. Only a quantized cache fits, and it passes at this depth.")
    return Recommendation(None, "Only a quantized cache fits, and it was not shown to keep the answers. Lower -c.")
