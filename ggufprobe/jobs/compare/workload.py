"""How much of each part `compare` runs, so that the whole fits the time budget."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.batching import MOST_SEQUENCES
from ggufprobe.header.roles import role_of
from ggufprobe.jobs.compare.task import Task
from ggufprobe.parts.drift import CONTROL_TEXTS
from ggufprobe.running.stage import Subject
from ggufprobe.running.timing import Test
from ggufprobe.speed.stopping import Rule

CHARACTERS_PER_TOKEN = 3
TYPICAL_ANSWER_TOKENS = 24
SCALES = [0.95**step for step in range(90)]


class Workload(NamedTuple):
    prompt_tokens: int = 1024
    prompt_repetitions: int = 2
    decode_tokens: int = 128
    windows: int = 0
    questions: int = 0
    prompts: int = 0
    texts: int = 0
    text_tokens: int = 64

    @property
    def tests(self) -> list[Test]:
        return [
            Test("prefill", self.prompt_tokens, 0, Rule(self.prompt_repetitions)),
            Test("decode", self.decode_tokens, self.prompt_tokens, Rule(1)),
        ]

    def within_context(self, context: int) -> "Workload":
        decode = max(1, min(self.decode_tokens, context // 4))
        return self._replace(decode_tokens=decode, prompt_tokens=max(1, min(self.prompt_tokens, context - decode)))

    def scaled(self, scale: float, fixed: Collection[str]) -> "Workload":
        """Each part keeps a floor below which it would say nothing."""

        def part(name: str, full: int, floor: int, step: int = 1, power: float = 1) -> int:
            return full if name in fixed else min(full, max(floor, round(full * scale**power / step) * step))

        prompt = part("speed", self.prompt_tokens, 32, 32)
        repetitions = self.prompt_repetitions
        if prompt <= 512 < self.prompt_tokens:  # one micro-batch is one sample, and two would be too few
            prompt, repetitions = max(32, prompt * 2 // 3 // 32 * 32), 3
        return Workload(
            prompt_tokens=prompt,
            prompt_repetitions=repetitions,
            decode_tokens=part("speed", self.decode_tokens, 16, 8),
            windows=part("kld", self.windows, 3),
            questions=part("answers", self.questions, 6, 3),
            prompts=part("odds", self.prompts, 6, 2, power=0.5),
            texts=part("drift", self.texts, 2, power=0.5),
            text_tokens=part("drift", self.text_tokens, 16, 8, power=0.5),
        )

    def shrunk_from(self, full: "Workload", part: str, task: Task) -> Iterator[str]:
        scored = task.protocol.scored
        amounts = {
            "speed": [
                ("prompt tokens", self.prompt_tokens, full.prompt_tokens),
                ("decoded tokens", self.decode_tokens, full.decode_tokens),
            ],
            "kld": [("KL tokens", self.windows * scored, full.windows * scored)],
            "answers": [("questions", self.questions, full.questions)],
            "odds": [("odds prompts", self.prompts, full.prompts)],
            "drift": [("drift texts", self.texts, full.texts), ("tokens a text", self.text_tokens, full.text_tokens)],
        }
        yield from (f"{now:,} of {whole:,} {what}" for what, now, whole in amounts[part] if now < whole)


class Costs:
    """Rough seconds for each part, from each file's warm-up."""

    def __init__(self, task: Task, chats: Sequence[str], reloading: bool) -> None:
        self._task, self._reloading = task, reloading
        shared = shared_length(*chats)
        self._shared_tokens = shared / CHARACTERS_PER_TOKEN
        self._chat_tokens = sum(len(chat) - shared for chat in chats) / max(1, len(chats)) / CHARACTERS_PER_TOKEN
        self._prompt_tokens = sum(len(each.text) for each in task.prompts) / len(task.prompts) / CHARACTERS_PER_TOKEN
        self._output_factors: dict[Subject, float] = {}

    def of(self, part: str, subject: Subject, work: Workload) -> float:
        token_s, step_s = subject.rates
        scored_s = token_s * self._output_factor(subject)
        task = self._task
        if part == "speed":
            timed_s = sum(test.cost_s([subject]) * (test.rule.repetitions or 1) for test in work.tests)
            return 0 if subject.paged else timed_s + self._load_s(subject) * work.prompt_repetitions
        if part == "kld":
            unscored = task.protocol.stride - task.protocol.scored
            return work.windows * (task.protocol.scored * scored_s + unscored * token_s) + self._load_s(subject)
        if part == "odds":
            return work.prompts * self._prompt_tokens * token_s + step_s
        if part == "drift":
            fed = work.texts * self._prompt_tokens + (work.texts + min(work.texts, CONTROL_TEXTS)) * work.text_tokens
            return fed * scored_s + work.text_tokens * step_s * math.ceil(work.texts / MOST_SEQUENCES)
        written = task.max_tokens / 2 if task.reasoning else min(task.max_tokens, TYPICAL_ANSWER_TOKENS)
        steps = written * math.ceil(work.questions / MOST_SEQUENCES)
        fed_s = (self._shared_tokens + work.questions * self._chat_tokens) * token_s
        return fed_s + work.questions * written * scored_s + steps * step_s + self._load_s(subject)

    def _load_s(self, subject: Subject) -> float:
        return (subject.entry.load_s or 0) + 0.5 if self._reloading else 0

    def _output_factor(self, subject: Subject) -> float:
        """A token whose logits are read also goes through the output matrix, which a prompt's tokens skip."""
        if subject not in self._output_factors:
            file = subject.file
            layers = sum(t.weights for t in file.tensors if role_of(t.name) not in ("embedding", "output"))
            output = (file.vocabulary or 0) * (file.count("embedding_length") or 0)
            self._output_factors[subject] = 1 + output / max(1, layers)
        return self._output_factors[subject]

    def total(self, parts: Collection[str], subjects: Sequence[Subject], work: Workload) -> float:
        return sum(self.of(part, subject, work) for part in parts for subject in subjects)

    def largest_within(
        self, seconds: float, parts: Collection[str], subjects: Sequence[Subject], full: Workload
    ) -> Workload:
        """The same for every file. The smallest there is, when none fits."""
        for scale in SCALES:
            work = full.scaled(scale, self._task.fixed)
            if self.total(parts, subjects, work) <= seconds:
                break
        return work
