"""Questions through a file's own chat template: how many it gets right, and which changed."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufprobe.base import intervals
from ggufprobe.engine.batching import generate
from ggufprobe.engine.model import Model
from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import Judge, agree
from ggufprobe.examples.thinking import final_answer, opens_thinking
from ggufprobe.records.quality import Answer, Answers


class Reply(NamedTuple):
    text: str
    final: str | None  # without the reasoning; None when that never ended
    cut_off: bool
    thinking_open: bool


def reply(model: Model, prompts: Sequence[str], max_tokens: int, chat: bool) -> list[Reply]:
    tokenized = [model.tokenize(prompt, special=chat) for prompt in prompts]
    replies = []
    for prompt, written in zip(prompts, generate(model, tokenized, max_tokens, one_line=not chat), strict=True):
        text = model.text(written.tokens).strip()
        text = text if chat else text.partition("\n")[0]
        replies.append(
            Reply(text, final_answer(text, opens_thinking(prompt)), not written.finished, opens_thinking(prompt))
        )
    return replies


def score(
    examples: Sequence[Example], replies: list[Reply], reference: list[Reply] | None, scorer: Judge, *, built_in: bool
) -> Answers:
    """`reference` is None for the reference itself, and when it failed."""
    answers = Answers(len(examples), None, cut_off=sum(each.cut_off for each in replies))
    answers.source = "built-in" if built_in else "examples"
    answers.scored_against = "reference" if examples[0].expected is None else "expected"
    for index, (example, new) in enumerate(zip(examples, replies, strict=True)):
        old = reference[index] if reference else None
        right = _right(example, new, old, scorer)
        detail = Answer(example.prompt, example.expected, new.text, right, new.cut_off, group=example.group)
        if old and {right, example.expected is None or _right(example, old, None, scorer)} == {True, False}:
            detail.change = "gained" if right else "lost"
        answers.details.append(detail)
    if reference or examples[0].expected is not None:
        answers.right = sum(bool(detail.right) for detail in answers.details)
    if reference:
        lost = answers.lost = sum(detail.change == "lost" for detail in answers.details)
        gained = answers.gained = sum(detail.change == "gained" for detail in answers.details)
        if answers.scored_against == "expected":  # against the reference nothing can be gained, so there is no test
            answers.p_value = intervals.sign_test(lost, gained)
            answers.more_examples_needed = intervals.more_examples_needed(lost, gained, answers.total)
    return answers


def _right(example: Example, new: Reply, old: Reply | None, scorer: Judge) -> bool | None:
    if example.expected is not None:
        return scorer.read(example, new.text, cut_off=new.cut_off, thinking_open=new.thinking_open).right
    if old is None:
        return None
    return new.text == old.text or (new.final is not None and old.final is not None and agree(new.final, old.final))
