"""From one pass of the draft over the model's replies to the speed-up at every draft length."""

import math
import statistics
from collections.abc import Sequence

from ggufprobe.base import intervals
from ggufprobe.jobs.tune.draft_steps import Evidence
from ggufprobe.records.tuning import Draft


def rounds_for(agreement: Sequence[bool], length: int) -> tuple[int, int]:
    """The rounds that greedy decoding needs for one reply, and the drafted tokens that it accepts in them.

    Until its first miss a draft has seen the model's own text, so one pass over that text says where each would miss.
    """
    rounds = accepted = at = 0
    while at < len(agreement):
        run = [*agreement[at : at + length], False].index(False)
        rounds, accepted, at = rounds + 1, accepted + run, at + run + 1  # the model adds a token of its own
    return rounds, accepted


def draft_at(length: int, evidence: Evidence) -> Draft:
    """The interval joins the spread between replies and that of the timing."""
    rounds, accepted = zip(*(rounds_for(each, length) for each in evidence.agreement), strict=True)
    tokens = list(map(len, evidence.agreement))
    per_round = sum(tokens) / sum(rounds)
    timing = intervals.median_of_series([each.plain_s / sum(each.rounds[length]) for each in evidence.repetitions])
    assert timing.high
    misses = [
        (count - per_round * spent) / statistics.fmean(tokens) for count, spent in zip(tokens, rounds, strict=True)
    ]
    margin = math.hypot(math.log(timing.high / timing.value), intervals.mean_of(misses).high or 0)
    costs = [each.rounds[length] for each in evidence.repetitions]
    return Draft(
        tokens=length,
        accepted_share=sum(accepted) / (length * sum(rounds)),
        speedup=intervals.around(per_round * timing.value, margin),
        tokens_per_round=per_round,
        draft_s=statistics.median(each.draft_s for each in costs),
        verify_s=statistics.median(each.verify_s for each in costs),
    )
