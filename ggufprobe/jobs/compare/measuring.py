"""Runs `compare`'s quality parts on the staged files. The reference's work is done once, for all candidates."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import IO, cast

import numpy as np

from ggufprobe.base import intervals
from ggufprobe.base.folders import CACHE_REMEDY, cache_folder, writing
from ggufprobe.examples.chat import Chats
from ggufprobe.examples.matching import Judge
from ggufprobe.jobs.compare.task import Task
from ggufprobe.jobs.compare.workload import Costs, Workload
from ggufprobe.parts import answers, drift, kld, odds
from ggufprobe.parts.windows import Tokenized, cut_windows
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Comparison, Entry
from ggufprobe.running.stage import Stage, Subject

BLOCK_BYTES = 512 * 2**20
TURN_BLOCK_BYTES = 4 * 2**30  # each block costs a load of every file when they take turns


def scratch_file() -> IO[bytes]:
    """Unlinked, so that nothing is left whatever happens. On disk if possible: /tmp is often memory."""
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    with writing(cache_folder(), CACHE_REMEDY):
        return tempfile.TemporaryFile()


def quality_of(subject: Subject) -> Quality:
    quality = subject.entry.quality = subject.entry.quality or Quality()
    return quality


class Measuring:
    def __init__(
        self, stage: Stage, task: Task, costs: Costs, chats: dict[Subject, Chats], alike: list[Subject]
    ) -> None:
        """`alike` are the subjects with the reference's token list, the reference first."""
        self._stage, self._task, self._costs, self._chats, self._alike = stage, task, costs, chats, alike
        self._reference = stage.subjects[0]
        self._rankings: list[odds.Ranking] | None = None
        self._replies: list[answers.Reply] | None = None
        self._writing: drift.Writing | None = None

    def _working_on(self, part: str, subject: Subject, work: Workload) -> AbstractContextManager[None]:
        label = "KL divergence" if part == "kld" else part.capitalize()
        return self._stage.pace.work(f"{label}: {subject.entry.name}", self._costs.of(part, subject, work))

    def odds(self, subject: Subject, work: Workload) -> None:
        if subject not in self._alike or (subject is not self._reference and not self._rankings):
            return
        prompts, watched = self._task.prompts[: work.prompts], [each.top for each in self._rankings or []]
        with self._working_on("odds", subject, work):
            rankings = self._stage.call(subject, odds.rank, [prompt.text for prompt in prompts], watched)
        if rankings:
            quality_of(subject).odds = odds.compare_odds(prompts, rankings, self._rankings)
            self._rankings = self._rankings or rankings

    def drift(self, subject: Subject, work: Workload) -> None:
        if subject not in self._alike or (subject is not self._reference and not self._writing):
            return
        prompts = self._task.drift_prompts[: work.texts]
        with self._working_on("drift", subject, work):
            writing = self._stage.call(subject, drift.write, prompts, work.text_tokens)
        if writing:
            quality_of(subject).drift = drift.compare_drift(prompts, work.text_tokens, writing, self._writing)
            self._writing = self._writing or writing

    def answers(self, subject: Subject, work: Workload) -> None:
        task, chats = self._task, self._chats[subject]
        with self._working_on("answers", subject, work):
            prompts = chats.prompts[: work.questions]
            replies = self._stage.call(subject, answers.reply, prompts, task.max_tokens, not all(chats.raw))
        if replies:
            examples, built_in = task.examples[: work.questions], "answers" not in task.fixed
            scored = quality_of(subject).answers = answers.score(
                examples, replies, self._replies, cast(Judge, task.scorer), built_in=built_in
            )
            scored.chat_template = not all(chats.raw)
            if subject is self._reference:
                self._replies = replies

    def kld(self, text: Tokenized, work: Workload, scratch: IO[bytes]) -> None:
        stage, protocol = self._stage, self._task.protocol
        windows = cut_windows(text, protocol, work.windows)
        blocks: dict[Subject, list[kld.Scores]] = {subject: [] for subject in self._alike}
        size = self._windows_per_block()
        for start, subject in itertools.product(range(0, len(windows), size), self._alike):
            if self._reference.failed or all(each.failed for each in self._alike[1:]):
                return
            job = kld.Job(windows[start : start + size], protocol, scratch.name, subject is self._reference)
            with self._working_on("kld", subject, work._replace(windows=len(job.windows))):
                if (scores := stage.call(subject, kld.score_block, job)) is not None:
                    blocks[subject].append(scores)
        scratch.truncate(0)
        reference = np.concatenate(blocks[self._reference])
        finished = [subject for subject in self._alike[1:] if not subject.failed]
        for subject in finished:
            scores = np.concatenate(blocks[subject])
            summary = quality_of(subject).kld = kld.summarise(scores, reference, protocol, len(text.tokens))
            spots = kld.worst_spots(scores, reference, windows, protocol)
            summary.worst = stage.call(finished[-1], kld.spell_out, spots) or []  # the last one is still loaded

    def _windows_per_block(self) -> int:
        """Whole steps, so that the batch shapes, and with them the figures, do not depend on the block's size."""
        protocol, vocabulary = self._task.protocol, self._reference.file.vocabulary or 1
        limit = BLOCK_BYTES if self._stage.together else TURN_BLOCK_BYTES
        with suppress(OSError):
            limit = min(limit, shutil.disk_usage(cache_folder()).free // 2)
        step = kld.windows_per_step(protocol, vocabulary, self._reference.settings.ubatch)
        return max(1, limit // (4 * vocabulary * protocol.scored * step)) * step


def paired_quality(entry: Entry, baseline: Entry) -> Iterator[Comparison]:
    """Two files on the same windows and the same questions."""
    new, old = entry.quality or Quality(), baseline.quality or Quality()
    if new.kld and old.kld:
        difference = intervals.mean_of(np.subtract(new.kld.window_means, old.kld.window_means).tolist())
        yield Comparison(
            entry.name, baseline.name, "kld", difference=difference, distinguishable=difference.excludes(0)
        )
    if new.answers and old.answers and None not in (new.answers.right, old.answers.right):
        pairs = zip(new.answers.details, old.answers.details, strict=True)
        changes = [bool(mine.right) - bool(theirs.right) for mine, theirs in pairs]
        p_value = intervals.sign_test(changes.count(-1), changes.count(1))
        share = intervals.mean_of(changes, -1, 1)
        yield Comparison(entry.name, baseline.name, "answers", None, share, p_value, p_value < intervals.SIGNIFICANCE)
