"""Questions through a file's own chat template: how many it gets right, and which changed."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from msgspec.structs import replace as with_fields

from ggufprobe.base import intervals
from ggufprobe.base.errors import InputError
from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.batching import MOST_SEQUENCES, generate
from ggufprobe.engine.model import Model
from ggufprobe.examples.chat import Chats
from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import Judge, Reading, agree, is_loop, judge_for
from ggufprobe.examples.thinking import final_answer, opens_thinking
from ggufprobe.parts.part import Part, Turn, Work
from ggufprobe.parts.setup import Questions, Setup
from ggufprobe.parts.task import Material
from ggufprobe.records.quality import Answer, Answers, LabelCounts
from ggufprobe.running.plan import Asked

BUILTIN_REPLY_TOKENS = 32
EXAMPLE_REPLY_TOKENS = 256
REASONING_TOKENS = 2048
TYPICAL_REPLY_TOKENS = 24
LEAST_QUESTIONS = 6


class ToAnswer(NamedTuple):
    prompt: list[int]
    limit: int
    one_line: bool  # asked raw, so the answer is the rest of the line
    thinking_open: bool


class Reply(NamedTuple):
    text: str
    tokens: list[int]  # with the one that ended it
    cut_off: bool
    thinking_open: bool = False


@dataclass(frozen=True, kw_only=True)
class Answering(Part[ToAnswer, Reply]):
    name, title, unit = "answers", "Answers", "questions"
    results_type = list[Reply]
    batch_size = 120
    needs_reference = False

    material: Material
    judge: Judge
    questions: Mapping[str, Questions]  # by entry
    limits: Mapping[str, list[int]]
    reference_chats: Chats | None

    @classmethod
    def build(cls, setup: Setup) -> Self | None:
        task, material = setup.task, setup.task.material
        if not task.wants("answers", decides=task.basis != "text") or not setup.entries:
            return None
        questions = {entry.name: setup.questions(entry) for entry in setup.entries}
        count = setup.available("answers", len(material.examples))
        return cls(
            count=count,
            least=count if material.own_examples else min(count, LEAST_QUESTIONS),
            most=count,
            decides=task.basis != "text",
            reference_only=task.quick and task.basis == "replies" and not task.limits_lost,
            notes={name: list(_notes(each.chats, setup.reference_chats)) for name, each in questions.items()},
            material=material,
            judge=judge_for(task.match, material.examples),
            questions=questions,
            reference_chats=setup.reference_chats,
            limits={entry.name: _limits(material, entry, questions[entry.name]) for entry in setup.entries},
        )

    def items(self, turn: Turn, span: range) -> list[ToAnswer]:
        (chats, tokens), limits = self.questions[turn.name], self.limits[turn.name]
        return [ToAnswer(tokens[at], limits[at], chats.raw[at], opens_thinking(chats.prompts[at])) for at in span]

    def work(self, count: int) -> Work:
        name, (chats, tokens) = next(iter(self.questions.items()))
        limit = max(self.limits[name])
        written = limit / 2 if chats.thinks else min(limit / 2, TYPICAL_REPLY_TOKENS)
        steps = min(limit, 2 * written) * math.ceil(count / MOST_SEQUENCES)
        return Work(shared_length(*tokens) + count * unshared_tokens(tokens), count * written, steps)

    def scaled(self, share: float) -> Self:
        """In a few large steps, so that a later run is likely to ask the same, and find it in the cache."""
        counts = (count for count in (self.count, self.count // 2, self.count // 4) if count <= self.count * share)
        return replace(self, count=max(self.least, next(counts, 0)))

    @staticmethod
    def measure(model: Model, items: Sequence[ToAnswer]) -> list[Reply]:
        def has_ended_its_line(index: int, text: list[int]) -> bool:
            return items[index].one_line and "\n" in model.text(text).lstrip()

        texts = generate(model, [item.prompt for item in items], [item.limit for item in items], has_ended_its_line)
        replies = []
        for item, written in zip(items, texts, strict=True):
            text = model.text(written.tokens).strip()
            end = [written.last_token] if model.ends_text(written.last_token) else []
            text = text.partition("\n")[0] if item.one_line else text
            replies.append(Reply(text, written.tokens + end, not written.finished, item.thinking_open))
        return replies

    def summarise(self, name: str, results: Sequence[Reply], reference: Sequence[Reply] | None, looks: int) -> Answers:
        material = self.material
        scored = score(material.examples, results, reference, self.judge)
        answers = with_fields(
            scored,
            source="examples" if material.own_examples else "built-in",
            unasked=len(material.examples) - scored.total if material.own_examples else 0,
            columns_used=material.columns_used,
            columns_left=material.columns_left,
        )
        chats = self.questions[name].chats if name in self.questions else self.reference_chats
        assert chats
        return with_fields(
            answers,
            chat_template=not all(chats.raw),
            max_tokens=_reply_limit(material, chats),
            tools_unseen=chats.tools_unseen,
            first_prompt=chats.prompts[0],
        )


def unshared_tokens(prompts: Sequence[list[int]]) -> float:
    """The mean length without the beginning that all share, which is read only once."""
    return sum(map(len, prompts)) / len(prompts) - shared_length(*prompts)


def _notes(chats: Chats, reference: Chats | None) -> Iterator[str]:
    yield from chats.notes
    if not chats.notes and reference and chats.prompts != reference.prompts:
        yield "Its chat template differs from the reference's, which can change answers too."


def _reply_limit(material: Material, chats: Chats) -> int:
    usual = EXAMPLE_REPLY_TOKENS if material.own_examples else BUILTIN_REPLY_TOKENS
    return material.max_tokens or (REASONING_TOKENS if material.reasoning or chats.thinks else usual)


def _limits(material: Material, entry: Asked, questions: Questions) -> list[int]:
    """The longest reply to each example. Refuses one of the user's that the model could not read."""
    limit = _reply_limit(material, questions.chats)
    if not material.own_examples:
        return [max(1, min(limit, entry.file.most_positions - len(tokens))) for tokens in questions.tokens]
    trained, context = entry.file.count("context_length") or 2**31, entry.settings.context or 2**31
    for number, tokens in enumerate(questions.tokens, 1):
        if len(tokens) >= min(trained, context):
            if len(tokens) >= trained:
                cause = f"{entry.file.name} was trained on a context of {trained:,}. Shorten it or leave it out"
            else:
                cause = f"the context is {context:,}. Shorten it, or raise -c to {min(trained, len(tokens) + limit)}"
            raise InputError(f"Example {number} is too long: it has {len(tokens):,} tokens, and {cause}.")
    return [min(limit, trained - len(tokens)) for tokens in questions.tokens]


def score(
    examples: Sequence[Example], replies: Sequence[Reply], reference: Sequence[Reply] | None, judge: Judge
) -> Answers:
    """`reference` is None for the reference itself, and empty when it failed."""
    replies = replies[: len(reference)] if reference else replies
    examples = examples[: len(replies)]
    olds: Sequence[Reply | None] = reference[: len(replies)] if reference else [None] * len(replies)
    if examples[0].expected is None:
        details = [_beside(*each) for each in zip(examples, replies, olds, strict=True)]
        differ = sum(each.right is False for each in details) if reference else None
        return with_fields(
            _counted(details, None if differ is None else len(details) - differ),
            scored_against="reference",
            lost=differ,
            gained=0 if reference else None,
        )
    readings = [_read(judge, *each) for each in zip(examples, replies, strict=True)]
    details = [_judged(judge, *each) for each in zip(examples, replies, readings, olds, strict=True)]
    expected = [judge.label_of(example) for example in examples]
    ((commonest, count),) = Counter(expected).most_common(1)
    answers = with_fields(
        _counted(details, sum(each.right is True for each in details)),
        unclear=sum(each.right is None for each in details),
        commonest=commonest,
        commonest_count=count,
        labels={label: _label_counts(label, expected, readings) for label in judge.labels},
    )
    return _with_changes(answers) if reference else answers


def _read(judge: Judge, example: Example, reply: Reply) -> Reading:
    return judge.read(example, reply.text, cut_off=reply.cut_off, thinking_open=reply.thinking_open)


def _detail(example: Example, reply: Reply, right: bool | None) -> Answer:
    loops = reply.cut_off and is_loop(reply.text)
    return Answer(example.prompt, example.expected, reply.text, right, reply.cut_off, group=example.group, loops=loops)


def _judged(judge: Judge, example: Example, reply: Reply, reading: Reading, old: Reply | None) -> Answer:
    detail = _detail(example, reply, reading.right)
    if old is None or (old.text, old.cut_off) == (reply.text, reply.cut_off):
        return detail
    before, after = _read(judge, example, old).right, reading.right
    changes: dict[object, Literal["lost", "gained"]] = {(True, False): "lost", (False, True): "gained"}
    may_be_lost = None in (before, after) and before is not False and after is not True and old.text != reply.text
    return with_fields(detail, change=changes.get((before, after)), possibly_lost=may_be_lost)


def _beside(example: Example, reply: Reply, old: Reply | None) -> Answer:
    """With no expected answer, all that can be said is whether it agrees with the reference."""
    if old is None:
        return _detail(example, reply, None)
    new_answer, old_answer = (final_answer(each.text, each.thinking_open) for each in (reply, old))
    same = reply.text == old.text or (None not in (new_answer, old_answer) and agree(str(new_answer), str(old_answer)))
    return with_fields(_detail(example, reply, same), change=None if same else "lost")


def _counted(details: list[Answer], right: int | None) -> Answers:
    cut_off, loops = sum(each.cut_off for each in details), sum(each.loops for each in details)
    return Answers(len(details), right, cut_off=cut_off, loops=loops, details=details)


def _label_counts(label: str, expected: Sequence[str], readings: Sequence[Reading]) -> LabelCounts:
    own = [reading for wanted, reading in zip(expected, readings, strict=True) if wanted == label]
    given = sum(reading.label == label for reading in readings)
    return LabelCounts(len(own), given, sum(reading.right is True for reading in own))


def _with_changes(answers: Answers) -> Answers:
    changes = Counter(each.change for each in answers.details)
    lost, gained, possibly_lost = (
        changes["lost"],
        changes["gained"],
        sum(each.possibly_lost for each in answers.details),
    )
    return with_fields(
        answers,
        lost=lost,
        gained=gained,
        possibly_lost=possibly_lost,
        p_value=intervals.sign_test(lost, gained),
        more_examples_needed=intervals.more_examples_needed(lost, gained, answers.total),
        loss_bound=intervals.most_net_loss(lost + possibly_lost, gained, answers.total),
    )
