"""The work that settings are tuned for, and the slices of it that are timed."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ggufprobe.memory.sizer import CONTEXT_STEP
from ggufprobe.records.speed import Phase
from ggufprobe.records.tuning import Goal
from ggufprobe.speed.slices import CHEAP_S, Slice

Costs = Mapping[Phase, float]  # seconds a token

LENGTHS: dict[Goal, tuple[int, int]] = {"chat": (1024, 256), "prompts": (2048, 0), "serving": (1024, 256)}
DECODE_SLICE_S = 0.15
DECODE_SLICE_STEPS = range(6, 25)
FEWEST_PROMPT_TOKENS = 32


class Workload(NamedTuple):
    """Each user's prompt is read, and then all the replies are written together."""

    goal: Goal
    prompt_tokens: int
    written_tokens: int
    users: int

    @property
    def tokens(self) -> dict[Phase, int]:
        """Over all users, for the phases that it has."""
        counts: dict[Phase, int] = {"prefill": self.prompt_tokens, "decode": self.written_tokens}
        return {phase: count * self.users for phase, count in counts.items() if count}

    @property
    def depth(self) -> int:
        """To which the cache is filled before a slice."""
        if not self.written_tokens:
            return self.prompt_tokens // 2
        return self.prompt_tokens + max(0, self.written_tokens - DECODE_SLICE_STEPS[-1]) // 2

    @property
    def context(self) -> int:
        """The least that holds it."""
        return -(-(self.prompt_tokens + self.written_tokens) // CONTEXT_STEP) * CONTEXT_STEP * self.users

    def seconds(self, costs: Costs) -> float:
        """Of the phases in `costs`."""
        return sum(self.tokens[phase] * cost for phase, cost in costs.items())

    def within(self, length: int) -> "Workload":
        """Shortened in proportion, so that a prompt and its reply are at most `length` tokens."""
        share = min(1, length / (self.prompt_tokens + self.written_tokens))
        written = self.written_tokens and max(1, int(share * self.written_tokens))
        return self._replace(prompt_tokens=min(self.prompt_tokens, length - written), written_tokens=written)

    def longest_batch(self, costs: Costs, seconds: float) -> int:
        """The most prompt tokens, over all users, that one slice can read in so many seconds."""
        count = 1 << (self.tokens["prefill"] - 1).bit_length()
        while count > FEWEST_PROMPT_TOKENS and count * costs["prefill"] > seconds:
            count //= 2
        return min(count, self.tokens["prefill"])

    def slices(self, phases: Collection[Phase], batch: int, costs: Costs) -> list[Slice]:
        """One from the middle of each phase: a token's cost grows evenly with depth, so there it is the mean.

        The prompt's holds at least `batch` tokens. It comes last, since it cuts the cache back.
        """
        found = []
        if "decode" in phases:
            steps = round(DECODE_SLICE_S / (costs["decode"] * self.users))
            steps = min(max(steps, DECODE_SLICE_STEPS[0]), DECODE_SLICE_STEPS[-1], self.written_tokens)
            found.append(Slice("decode", self.depth, steps))
        if "prefill" in phases:
            while batch < self.tokens["prefill"] and batch * costs["prefill"] < CHEAP_S:
                batch *= 2
            count = max(1, min(batch // self.users, self.prompt_tokens))
            found.append(Slice("prefill", (self.prompt_tokens - count) // 2, count, count == self.prompt_tokens))
        return found
