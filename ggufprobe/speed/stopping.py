"""When a test has been repeated enough."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ggufprobe.records.speed import Speed

TIGHT = 0.02
# Stopping at the first narrow interval would favour lucky ones, so precision counts only from this many slices.
TRUSTED_SLICES = 8
DEFAULT_REPETITIONS = {"prefill": 3, "decode": 1, "both": 2}
DEFAULT_SECONDS_EACH = 0.5  # a quick test is repeated for at least this long

Reason = Literal["precision", "time", "count"]


class Rule(NamedTuple):
    """With neither a count nor seconds, a test runs `DEFAULT_REPETITIONS` times, and more often where that is cheap."""

    repetitions: int | None = None
    seconds: float | None = None
    least_samples: int = 0  # in their place: one repetition, after as many runs of its first slice as make so many

    def reason(self, rows: Sequence[Speed], done: int, elapsed_s: float) -> Reason | None:
        """Asked after each whole repetition, since part of one would lean towards the shallower depths."""
        if self.repetitions:
            return "count" if done >= self.repetitions else None
        if all(map(_tight, rows)):
            return "precision"
        if self.seconds:
            return "time" if elapsed_s * (done + 1) / done > self.seconds else None
        least = 1 if self.least_samples else DEFAULT_REPETITIONS[rows[0].phase]
        enough = done >= least and elapsed_s >= DEFAULT_SECONDS_EACH * len(rows)
        return "time" if enough else None


def _tight(row: Speed) -> bool:
    speed = row.tokens_per_s
    if speed is None or speed.high is None or len(row.samples) < TRUSTED_SLICES:
        return False
    return speed.high / speed.value - 1 <= TIGHT
