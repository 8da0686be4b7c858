"""The order of a `compare` run: check, load, plan, then each part, planning again with the time that is left."""

import itertools
from typing import IO

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.engine.batching import STEP_LOGITS_BYTES, check_logits
from ggufprobe.engine.model import Model
from ggufprobe.examples.chat import Chats, chats_for, template_of
from ggufprobe.jobs.compare.entries import same_model
from ggufprobe.jobs.compare.measuring import Measuring, paired_quality, quality_of
from ggufprobe.jobs.compare.task import PARTS, TOKEN_PARTS, Task
from ggufprobe.jobs.compare.workload import Costs, Workload
from ggufprobe.parts.windows import DEFAULT_TOKENS, FEWEST_WINDOWS, Tokenized, require_length, tokenize_text
from ggufprobe.running.recording import Recording
from ggufprobe.running.stage import Stage, Subject
from ggufprobe.running.timing import Timing
from ggufprobe.speed.slices import WARM_UP_TOKENS

WORKING_BYTES = 4 * STEP_LOGITS_BYTES  # the bandwidth probe, and later the logits
PLANNED_SHARE = 0.92  # of the time left; costs are rough
WRITTEN_PARTS = ["odds", "answers", "drift"]


class Comparing:
    def __init__(self, stage: Stage, recording: Recording, task: Task, budget_s: float) -> None:
        self._stage, self._recording, self._task, self._budget_s = stage, recording, task, budget_s
        self._record, self._reference = stage.record, stage.subjects[0]
        self._alike = self._with_the_references_tokens()
        self._ahead = task.parts - (TOKEN_PARTS if len(self._alike) == 1 else set())
        self._text: Tokenized | None = None
        self._shrunk: list[str] = []

    def run(self, scratch: IO[bytes], *, force: bool) -> None:
        stage, part = self._stage, self._recording.part
        with part("load"):
            chats = self._render_chats() if "answers" in self._ahead else {}
            self._load(force)
            self._costs = Costs(self._task, chats[self._reference].prompts if chats else [], not stage.together)
            self._announce()
        if "speed" in self._ahead:
            with part("speed"):
                timing = Timing(stage, self._plan("speed").tests)
                timing.run(self._recording.save, retry=False)
                pairs = itertools.combinations(stage.subjects, 2)
                self._record.comparisons += [each for first, second in pairs for each in timing.compared(second, first)]
        stage.stop_counting_memory()
        for subject in (subject for subject in stage.working if subject.loaded):
            stage.call(subject, Model.release)

        measuring = Measuring(stage, self._task, self._costs, chats, self._alike)
        written = [name for name in WRITTEN_PARTS if name in self._ahead]
        work = self._plan(*written)
        for subject, name in itertools.product(stage.working, written):
            with part(name):
                getattr(measuring, name)(subject, work)
        if "kld" in self._ahead and self._text:  # last, since its cost is the surest: it takes up the slack
            with part("kld"):
                measuring.kld(self._text, self._plan("kld"), scratch)
        self._conclude()

    def _with_the_references_tokens(self) -> list[Subject]:
        reference, alike = self._reference, []
        digest = reference.file.token_list_digest()
        for subject in self._stage.subjects:
            if subject.file.token_list_digest() == digest:
                alike.append(subject)
            elif asked := [part for part in PARTS if part in TOKEN_PARTS & self._task.named]:
                raise InputError(
                    f"The token lists of {subject.file.name} and {reference.file.name} differ, so {asked[0]} cannot be "
                    "compared. Give files of one model, or use --only speed,answers."
                )
            elif TOKEN_PARTS & self._task.parts:
                subject.entry.notes.append(
                    "Its token list differs from the reference's, so it has no KL, odds or drift."
                )
            if not same_model(subject.file, reference.file):
                quality_of(subject).different_model = True
        return alike

    def _render_chats(self) -> dict[Subject, Chats]:
        task = self._task
        templates = {subject: template_of(subject.file, task.examples) for subject in self._stage.subjects}
        chats = {template: chats_for(template, task.examples, task.reasoning) for template in set(templates.values())}
        for subject, template in templates.items():
            subject.entry.notes += chats[template].notes
            if not all(chats[template].raw) and template.text != templates[self._reference].text:
                subject.entry.notes.append(
                    "Its chat template differs from the reference's, which can change answers too."
                )
        return {subject: chats[template] for subject, template in templates.items()}

    def _load(self, force: bool) -> None:
        stage, task = self._stage, self._task
        full = Workload(questions=len(task.examples), prompts=len(task.prompts), texts=len(task.drift_prompts))
        self._full = full.within_context(min(map(_longest_sequence, stage.subjects)))
        timed = "speed" in task.parts
        if timed and self._full != full:
            prefill, decode = self._full.prompt_tokens, self._full.decode_tokens
            self._record.notes.append(f"To fit the context, speed is timed on {prefill} + {decode} tokens.")
        prompt = self._full.prompt_tokens if timed else WARM_UP_TOKENS
        stage.size_up(prompt, prompt + self._full.decode_tokens, [prompt + self._full.decode_tokens // 2])
        stage.seat(WORKING_BYTES, force=force, may_page=self._reference if task.parts != {"speed"} else None)
        for subject in stage.working:
            stage.load(subject)
            stage.call(subject, check_logits)
            if subject is self._reference and "kld" in self._ahead:
                self._read_text()

    def _read_text(self) -> None:
        task = self._task
        self._text = self._stage.call(self._reference, tokenize_text, task.text)
        if self._text:
            require_length(self._text, task.protocol, task.windows or FEWEST_WINDOWS)
            there = task.protocol.windows_in(len(self._text.tokens))
            usual = there if "kld" in task.fixed else min(there, task.protocol.windows_for(DEFAULT_TOKENS))
            self._full = self._full._replace(windows=task.windows or usual)

    def _fitting(self) -> Workload:
        pace = self._stage.pace
        left_s = (self._budget_s - pace.elapsed_s) * PLANNED_SHARE / pace.slowness
        return self._costs.largest_within(left_s, self._ahead, self._stage.working, self._full)

    def _cost_s(self, work: Workload) -> float:
        return self._costs.total(self._ahead, self._stage.working, work)

    def _announce(self) -> None:
        pace, work = self._stage.pace, self._fitting()
        if not self._stage.working:
            return
        full_s, planned_s = (pace.elapsed_s + self._cost_s(each) for each in (self._full, work))
        budget = f"--time {self._budget_s:g}"
        if work == self._full:
            message = f"This should take about {units.duration(full_s)}."
        else:
            message = (
                f"The full run would take about {units.duration(full_s)}. For {budget}, the built-in workloads are "
                f"shrunk alike for all files, to about {units.duration(planned_s)}."
            )
        if planned_s > self._budget_s:
            message += f" That is over {budget}: what you asked for by name is kept, and each part has a least size."
        pace.note(message)

    def _plan(self, *parts: str) -> Workload:
        work = self._fitting()
        self._stage.pace.expect(self._cost_s(work))
        self._shrunk += [amount for part in parts for amount in work.shrunk_from(self._full, part, self._task)]
        self._ahead -= set(parts)
        return work

    def _conclude(self) -> None:
        record = self._record
        pairs = itertools.combinations(record.models, 2)
        record.comparisons += [each for first, second in pairs for each in paired_quality(second, first)]
        if self._shrunk:
            record.notes.append(
                f"Shrunk for --time {self._budget_s:g}, alike for all files: {', '.join(self._shrunk)}. "
                "More time would narrow the intervals."
            )


def _longest_sequence(subject: Subject) -> int:
    """A model with a table of positions cannot go past its end."""
    file, settings = subject.file, subject.settings
    trained = file.count("context_length") or 2**31
    has_table = any(tensor.name == "position_embd.weight" for tensor in file.tensors)
    return min(settings.context or trained, trained if has_table else 2**31)
