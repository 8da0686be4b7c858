"""Takes reruns of one setup together, as one run whose speeds know their own spread."""

import statistics
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

from msgspec.structs import replace

from ggufprobe.base.estimate import Estimate
from ggufprobe.lineup import noise
from ggufprobe.lineup.runs import MeasuredSpeed, Run, median_rate

OCCASION_S = 3600  # a machine can stay in one state for many runs in a row


def pooled(baselines: list[Run]) -> Run:
    if len(baselines) == 1:
        return baselines[0]
    alike: dict[object, list[tuple[MeasuredSpeed, str | None]]] = defaultdict(list)
    for run in baselines:
        for speed in run.speeds:
            alike[speed.model_test, speed.threads, frozenset(speed.settings.items())].append(
                (speed, run.source.created)
            )
    speeds = [_mean([speed for speed, _ in group], [created for _, created in group]) for group in alike.values()]
    return Run(replace(baselines[0].source, runs=len(baselines)), speeds, [])


def _mean(speeds: list[MeasuredSpeed], created: list[str | None]) -> MeasuredSpeed:
    if len(speeds) == 1:
        return speeds[0]
    values = [speed.rate.value for speed in speeds]
    return speeds[0]._replace(
        speed=replace(speeds[0].speed, ceiling_share=median_rate(each.speed.ceiling_share for each in speeds)),
        rate=noise.with_interval(statistics.geometric_mean(values), values),
        probe_bytes_per_s=_typical([speed.probe_bytes_per_s for speed in speeds]),
        host_bytes_per_s=_typical([speed.host_bytes_per_s for speed in speeds]),
        reruns=tuple(speed.rate for speed in speeds),
        steadied_reruns=_steadied(speeds),
        occasions=_occasions(created),
    )


def _typical(bandwidths: list[float | None]) -> float | None:
    known = list(filter(None, bandwidths))
    return statistics.geometric_mean(known) if known else None


def _steadied(speeds: list[MeasuredSpeed]) -> tuple[Estimate, ...]:
    """The rates at the typical bandwidth, if that takes away most of their spread.

    A shift among the baselines would otherwise widen the margin, and be allowed for a second time in the new run.
    """
    bandwidths = [known for speed in speeds if (known := speed.probe_bytes_per_s or speed.host_bytes_per_s)]
    if len(bandwidths) < max(len(speeds), noise.RUNS_FOR_SPREAD):
        return ()
    typical = statistics.geometric_mean(bandwidths)
    rates = tuple(speed.rate.scaled(typical / own) for speed, own in zip(speeds, bandwidths, strict=True))
    follow = noise.spread([rate.value for rate in rates]) < noise.spread([speed.rate.value for speed in speeds]) / 2
    return rates if follow else ()


def _occasions(created: list[str | None]) -> int:
    """A run whose time is unknown is taken to belong with another."""
    times = []
    for text in filter(None, created):
        with suppress(ValueError, OverflowError, OSError):
            times.append(datetime.fromisoformat(text).timestamp())
    starts: list[float] = []
    for time in sorted(times):
        if not starts or time - starts[-1] >= OCCASION_S:
            starts.append(time)
    return max(1, len(starts))
