"""The best row of a sweep."""

from collections.abc import Sequence

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.names import short_names
from ggufprobe.records.record import Entry, Recommendation


def fastest(entries: Sequence[Entry]) -> Recommendation | None:
    """The entry that gets through all the tests soonest, among those that finished them all."""
    timed = [(seconds, entry) for entry in entries if (seconds := _seconds(entry))]
    if len(timed) < 2:
        return None
    (best_s, best), (next_s, runner_up), *_ = sorted(timed, key=lambda pair: pair[0].value)
    names = short_names([entry.name for entry in entries])
    speeds = [f"{row.test} at {units.figure(row.tokens_per_s.value)}" for row in best.speed if row.tokens_per_s]
    lead = f"{next_s.value / best_s.value:.2f}x as fast as the next, {names[runner_up.name]}"
    if best_s.high is None or next_s.low is None or best_s.high >= next_s.low:
        lead += ", which is within the noise"
    over = " over all the tests" if len(speeds) > 1 else ""
    return Recommendation(
        best.name, f"Fastest{over}: {names[best.name]}, with {', '.join(speeds)} tokens/s. It is {lead}."
    )


def _seconds(entry: Entry) -> Estimate | None:
    tests = [(row.prompt_tokens + row.tokens, row.tokens_per_s) for row in entry.speed if row.tokens_per_s]
    if not tests or len(tests) < len(entry.speed):
        return None
    value = sum(tokens / speed.value for tokens, speed in tests)
    ends = [(tokens / speed.high, tokens / speed.low) for tokens, speed in tests if speed.low and speed.high]
    return Estimate(value, *map(sum, zip(*ends, strict=True))) if len(ends) == len(tests) else Estimate(value)
