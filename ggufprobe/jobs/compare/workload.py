"""How much of each part `compare` runs, so that the whole fits the time budget. What decides shrinks last."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ggufprobe.jobs.compare.costs import rates_of
from ggufprobe.jobs.compare.measuring import AnyPart
from ggufprobe.running.plan import PlacedModel
from ggufprobe.running.pool import Pool
from ggufprobe.running.timer import FEWEST_TURNS, Test
from ggufprobe.speed.stopping import DEFAULT_SECONDS_EACH, Rule

SHARES = [0.9**step for step in range(45)]
MICRO_BATCH = 512
PREFILL_SAMPLES = 3


class SpeedTests(NamedTuple):
    """A prompt, then decode at its depth."""

    prompt_tokens: int = 1024
    decode_tokens: int = 128

    def within_context(self, context: int) -> "SpeedTests":
        decode = max(1, min(self.decode_tokens, context // 4))
        return SpeedTests(max(1, min(self.prompt_tokens, context - decode)), decode)

    def scaled(self, share: float) -> "SpeedTests":
        prompt, decode = round(self.prompt_tokens * share / 32) * 32, round(self.decode_tokens * share / 8) * 8
        return SpeedTests(min(self.prompt_tokens, max(32, prompt)), min(self.decode_tokens, max(16, decode)))

    def tests(self, together: bool) -> list[Test]:
        turns = Rule(FEWEST_TURNS)
        return [
            Test("prefill", self.prompt_tokens, 0, Rule(least_samples=PREFILL_SAMPLES) if together else turns),
            Test("decode", self.decode_tokens, self.prompt_tokens, Rule(least_samples=1) if together else turns),
        ]

    def cost_s(self, pool: Pool) -> float:
        return sum(self._model_s(pool, model) for model in pool.working if not model.paged)

    def _model_s(self, pool: Pool, model: PlacedModel) -> float:
        rates = rates_of(pool, model)
        decode_s = self.decode_tokens * rates.decode_s
        if not pool.together:
            return FEWEST_TURNS * (pool.reload_s(model) + self.prompt_tokens * rates.prefill_s + decode_s)
        prompt = max(self.prompt_tokens, PREFILL_SAMPLES * min(self.prompt_tokens, MICRO_BATCH))
        return sum(max(test_s, DEFAULT_SECONDS_EACH) for test_s in (prompt * rates.prefill_s, decode_s))


class Workload(NamedTuple):
    speed: SpeedTests | None
    parts: list[AnyPart]

    def scaled(self, others: float, deciding: float = 1) -> "Workload":
        parts = [part.scaled(deciding if part.decides else others) for part in self.parts]
        return Workload(self.speed.scaled(others) if self.speed else None, parts)

    def largest_within(self, seconds: float, cost_s: Callable[["Workload"], float]) -> "Workload":
        """The same for every file. The smallest there is, when none fits."""
        shares = [*((share, 1.0) for share in SHARES), *((0.0, share) for share in SHARES)]
        smaller = (self.scaled(*pair) for pair in shares)
        return next((each for each in smaller if cost_s(each) <= seconds), self.scaled(0, 0))

    def shrunk_from(self, full: "Workload") -> Iterator[str]:
        """What is smaller here than there."""
        counts = {part.name: part.count for part in full.parts}
        amounts = [(part.count, counts[part.name], part.unit) for part in self.parts]
        if self.speed and full.speed:
            amounts += zip(self.speed, full.speed, ["prompt tokens", "decoded tokens"], strict=True)
        return (f"{now:,} of {whole:,} {what}" for now, whole, what in amounts if now < whole)
