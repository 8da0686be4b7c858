"""Joules a decoded token. The counters move too slowly for a timed slice, so the model decodes for a while alone."""

import itertools
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from ggufprobe.engine.gauges import Meter, energy_meters
from ggufprobe.speed.slices import seek, timed_step

if TYPE_CHECKING:
    from ggufprobe.engine.model import Model

SETTLING_S = 0.1  # while the power rises
METERED_S = 0.3
POLL_S = 0.005

Reading = tuple[float, float]  # a time, and the joules until then


def joules_per_token(model: "Model", pools: Collection[str], depth: int, tokens: int) -> float | None:
    """Drawn by the pools that a token reads. None unless all of them have a counter."""
    meters = energy_meters(model.settings)
    if not set(pools) <= set(meters):
        return None
    seek(model, depth)
    start = time.monotonic()
    end, decoding_s = start + SETTLING_S + METERED_S, 0.0
    with ThreadPoolExecutor(len(pools)) as threads:
        watches = [threads.submit(_ticks, meters[pool], start + SETTLING_S, end) for pool in pools]
        for steps in itertools.count(1):
            at = depth + (steps - 1) % tokens
            seek(model, at)  # a recurrent model may read its whole prompt again here, which is not a token's cost
            began = time.monotonic()
            timed_step(model, at, 1, True)
            decoding_s += (now := time.monotonic()) - began
            if now >= end:
                break
    model.rest()
    powers = [watts(watch.result()) for watch in watches]
    known = [each for each in powers if each is not None]
    return sum(known) * decoding_s / (steps * model.settings.parallel) if known == powers else None


def _ticks(meter: Meter, start: float, end: float) -> list[Reading]:
    """The moments at which the counter moved."""
    time.sleep(max(0, start - time.monotonic()))
    ticks, last = [], meter()
    while time.monotonic() < end:
        time.sleep(POLL_S)
        if (joules := meter()) is not None and joules != last:
            ticks.append((time.monotonic(), joules))
            last = joules
    return ticks


def watts(ticks: Sequence[Reading]) -> float | None:
    """None if the counter moved too seldom, or started again."""
    if len(ticks) < 2 or any(later[1] < earlier[1] for earlier, later in itertools.pairwise(ticks)):
        return None
    return (ticks[-1][1] - ticks[0][1]) / (ticks[-1][0] - ticks[0][0])
