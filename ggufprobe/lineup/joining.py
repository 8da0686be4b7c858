"""Lines runs up by model and workload, takes their ratios, and applies the gate."""

import math
import statistics
from collections import defaultdict
from typing import NamedTuple

import msgspec

from ggufprobe.base.errors import InputError
from ggufprobe.base.estimate import Estimate
from ggufprobe.base.intervals import around
from ggufprobe.lineup import noise
from ggufprobe.lineup.matching import Models
from ggufprobe.lineup.timings import Run, Timing, is_rate
from ggufprobe.records.lineup import Lineup, Standing

FALSE_ALARMS = 0.05  # the most that the gate allows, over all its comparisons together


class Workload(NamedTuple):
    model: str
    test: str
    parallel: int


class Pair(NamedTuple):
    standing: Standing
    timing: Timing
    reference: Timing


def line_up(runs: list[Run], baselines: list[Run], fail_slower: float | None) -> tuple[Lineup, list[str]]:
    """The lineup and its notes. The baselines, if any, are taken together and come first."""
    notes = [f"{run.source.source}: {note}" for run in baselines + runs for note in run.notes]
    models = Models([timing for run in baselines + runs for timing in run.timings])
    notes += [
        f"{name} has no fingerprint, and several files have its size, so it matches none." for name in models.ambiguous
    ]
    if baselines:
        runs = [_pooled(baselines, models), *runs]
        if len({run.source.machine.processor for run in baselines if run.source.machine}) > 1:
            notes.append("The baselines come from different processors, so their spread is more than noise.")
    workloads: dict[Workload, dict[str, list[Timing]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for timing in run.timings:
            workloads[_workload(timing, models)][run.source.source].append(timing)

    lineup = Lineup([run.source for run in runs], fail_slower_percent=fail_slower)
    gated: list[Pair] = []
    for workload, by_source in workloads.items():
        (first, references), *others = by_source.items()
        lineup.standings += [_standing(first, workload, timing) for timing in references]
        for label, timings in others:
            pairs = [_pair(_standing(label, workload, timing), timing, first, references) for timing in timings]
            lineup.standings += [pair.standing for pair in pairs]
            if first == runs[0].source.source:
                gated += _likest(pairs)
    if fail_slower is not None:
        _require_comparisons(runs, gated)
        _apply_gate(gated, fail_slower)
    for run in runs:
        lacking = sum(run.source.source not in by_source for by_source in workloads.values())
        if not run.timings:
            notes.append(f"{run.source.source}: holds no measured speed.")
        elif lacking:
            notes.append(f"{run.source.source}: did not run {lacking} of the {len(workloads)} workloads.")
    return lineup, notes


def _workload(timing: Timing, models: Models) -> Workload:
    return Workload(models.name(timing), timing.speed.test, timing.parallel)


def _pooled(baselines: list[Run], models: Models) -> Run:
    if len(baselines) == 1:
        return baselines[0]
    alike: dict[object, list[Timing]] = defaultdict(list)
    for run in baselines:
        for timing in run.timings:
            alike[_workload(timing, models), timing.threads, frozenset(timing.settings.items())].append(timing)
    source = msgspec.structs.replace(baselines[0].source, runs=len(baselines))
    return Run(source, [_mean(timings) for timings in alike.values()], [])


def _mean(timings: list[Timing]) -> Timing:
    if len(timings) == 1:
        return timings[0]
    values = [timing.rate.value for timing in timings]
    ceilings = [ceiling for timing in timings if (ceiling := timing.speed.ceiling_bytes_per_s)]
    ceiling = statistics.median(ceilings) if ceilings else None
    return timings[0]._replace(
        speed=msgspec.structs.replace(timings[0].speed, ceiling_bytes_per_s=ceiling),
        rate=noise.with_interval(statistics.geometric_mean(values), values),
        reruns=tuple(timing.rate for timing in timings),
    )


def _rates(timing: Timing) -> tuple[Estimate, ...]:
    return timing.reruns or (timing.rate,)


def _standing(label: str, workload: Workload, timing: Timing) -> Standing:
    return Standing(
        source=label,
        model=workload.model,
        test=workload.test,
        phase=timing.speed.phase,
        tokens_per_s=timing.rate,
        parallel=workload.parallel,
        threads=timing.threads,
        settings=timing.settings,
        runs=len(_rates(timing)),
    )


def _differences(one: Timing, other: Timing) -> int:
    """How many settings are known to differ."""
    unlike = sum(other.settings.get(key, value) != value for key, value in one.settings.items())
    return unlike + (one.threads != other.threads)


def _pair(standing: Standing, timing: Timing, first: str, references: list[Timing]) -> Pair:
    """Fills in the ratio over the reference with the likest settings, and of those the fastest."""
    reference = min(references, key=lambda other: (_differences(timing, other), -other.rate.value))
    ratio = around(timing.rate.value / reference.rate.value, noise.margin(timing.rate, _rates(reference)))
    standing.against, standing.against_tokens_per_s, standing.ratio = first, reference.rate.value, ratio
    standing.matched_by = "fingerprint" if timing.file.fingerprint and reference.file.fingerprint else "size"
    standing.bandwidth_ratio = _bandwidth_ratio(timing, reference)
    if standing.bandwidth_ratio and ratio.excludes(1):
        standing.explained = min(1.0, max(0.0, math.log(standing.bandwidth_ratio) / math.log(ratio.value)))
    return Pair(standing, timing, reference)


def _bandwidth_ratio(timing: Timing, reference: Timing) -> float | None:
    """Of the ceilings measured beside the tests, or else of the machines'. Bandwidth does not limit prefill."""
    if timing.speed.phase == "decode":
        for ours, theirs in [
            (timing.speed.ceiling_bytes_per_s, reference.speed.ceiling_bytes_per_s),
            (timing.host_bytes_per_s, reference.host_bytes_per_s),
        ]:
            if ours and theirs and is_rate(ours) and is_rate(theirs):
                return ours / theirs
    return None


def _likest(pairs: list[Pair]) -> list[Pair]:
    """The pairs that the gate judges: a sweep's slow end is no regression from a setting that it never had."""
    fewest = min(_differences(pair.timing, pair.reference) for pair in pairs)
    slowest_first = sorted(pairs, key=lambda pair: pair.timing.rate.value)
    fastest = {
        id(pair.reference): pair for pair in slowest_first if _differences(pair.timing, pair.reference) == fewest
    }
    return list(fastest.values())


def _require_comparisons(runs: list[Run], gated: list[Pair]) -> None:
    judged = {pair.standing.source for pair in gated}
    for run in runs[1:]:
        if run.source.source not in judged:
            raise InputError(
                f"Nothing to compare: {run.source.source} and {runs[0].source.source} have no measured test of one "
                "model in common. Run `ggufprobe bench` on the same file with the same -p, -n and -d for each."
            )


def _apply_gate(gated: list[Pair], fail_slower: float) -> None:
    allowed = 1 - fail_slower / 100
    tail = min(noise.TAIL, FALSE_ALARMS / len(gated))
    for standing, timing, reference in gated:
        ratio = timing.rate.value / reference.rate.value
        standing.fails_below = allowed * math.exp(-noise.margin(timing.rate, _rates(reference), tail))
        standing.gate = "slower" if ratio < standing.fails_below else "unclear" if ratio < allowed else "ok"
