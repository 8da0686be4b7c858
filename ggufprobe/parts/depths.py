"""Quality with the context filled: KL divergence at each depth, and whether facts from far back are recalled."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ggufprobe.base.errors import InputError
from ggufprobe.base.prefixes import shared_length
from ggufprobe.engine.batching import Passage, best_tokens, shaped
from ggufprobe.engine.model import Logits, Model
from ggufprobe.examples.long_text import long_text, made_up_name
from ggufprobe.parts.divergence import Scored, ToScore, kld_of, score_passages
from ggufprobe.parts.part import Part, Turn, Work
from ggufprobe.parts.setup import Setup
from ggufprobe.parts.task import LEAST_DEPTH, MOST_DEPTHS
from ggufprobe.records.quality import AtDepth

SCORED_TOKENS = 512  # just before each depth
SECTIONS = 16  # into which those are cut, for the interval
FACTS = 8  # planted before each depth, and asked at it
QUESTION_TOKENS = 80  # room for one, after the text
SHALLOWEST_STEP = 1024  # of the depths that lead up to -c
CHARACTERS_A_TOKEN = 6


class Stretch(NamedTuple):
    """The text from one depth to the next. Each section begins with the last token of the one before."""

    depth: int
    sections: list[ToScore]
    questions: list[Passage]  # a planted fact again, of which the answer is scored


class Reached(NamedTuple):
    depth: int
    sections: list[Scored]
    questions: list[Passage]
    recalled: int


@dataclass(frozen=True, kw_only=True)
class Depths(Part[Stretch, Reached]):
    name, title, unit = "depths", "Quality at depth", "depths"
    results_type = list[Reached]
    batch_size = 2 * MOST_DEPTHS  # all in one pass

    depths: Sequence[int]
    stretches: Sequence[Stretch]  # the reference's

    @classmethod
    def build(cls, setup: Setup) -> Self | None:
        task, asked = setup.task, setup.task.material.depths
        caches = {entry.settings.cache_types for entry in setup.entries}
        decides = len(caches | ({setup.saved.settings.cache_types} if setup.saved else set())) > 1
        if not (asked and task.wants("depths")) and not (decides and task.parts & {"kld", "answers"}):
            return None
        saved = setup.saved
        depths = [each.depth for each in saved.results.get("depths", [])] if saved else _depths(setup, decides)
        stretches, notes = ([], []) if saved else _stretches(setup, depths)
        least = len([depth for depth in depths if depth <= max(asked, default=0)]) or 1
        return cls(
            count=len(depths),
            least=least,
            most=len(depths),
            decides=decides,
            notes={setup.entries[0].name: notes},
            depths=depths,
            stretches=stretches,
        )

    def items(self, turn: Turn, span: range) -> list[Stretch]:
        if turn.is_reference:
            return list(self.stretches[span.start : span.stop])
        return [
            Stretch(each.depth, [ToScore(part.passage, part.sample) for part in each.sections], each.questions)
            for each in turn.reference["depths"][span.start : span.stop]
        ]

    def work(self, count: int) -> Work:
        depth = self.depths[count - 1]
        return Work(fed=depth, scored=count * SCORED_TOKENS / 2, steps=count * FACTS, attended=depth**2 / 2)

    @staticmethod
    def measure(model: Model, items: Sequence[Stretch]) -> list[Reached]:
        found, position = [], 0
        with shaped(model, items[-1].depth + QUESTION_TOKENS, 2, SCORED_TOKENS):
            for depth, sections, questions in items:
                scored = score_passages(model, sections, partial(_read_on, position))
                position += sum(len(each.passage.tokens) - 1 for each in sections)
                found.append(
                    Reached(depth, scored, questions, sum(_recalls(model, each, position) for each in questions))
                )
        return found

    def summarise(
        self, name: str, results: Sequence[Reached], reference: Sequence[Reached] | None, looks: int
    ) -> list[AtDepth]:
        return [
            AtDepth(
                depth=each.depth,
                kld=kld_of(each.sections, "depth", each.depth, each.depth) if reference else None,
                asked=len(each.questions),
                recalled=each.recalled,
            )
            for each in results
        ]


def _read_on(position: int, model: Model, passages: Sequence[Passage]) -> Iterator[Logits]:
    """Sequence 0 goes on with the passages, one after another."""
    tokens = np.concatenate([each.tokens[:-1] for each in passages])
    wanted = np.concatenate([np.arange(len(each.tokens) - 1) >= each.first_scored for each in passages])
    return model.evaluate(tokens, 0, position + np.arange(len(tokens)), wanted)


def _recalls(model: Model, question: Passage, position: int) -> bool:
    """Whether greedy decoding would give the answer. A second sequence asks, so that the text stays as it is."""
    model.check(question.tokens)
    model.share(0, 1)
    places = np.arange(len(question.tokens) - 1)
    blocks = model.evaluate(question.tokens[:-1], 1, position + places, places >= question.first_scored)
    chosen = [token for block in blocks for token in best_tokens(block).tolist()]
    model.forget(1)
    return chosen == question.tokens[question.first_scored + 1 :]


def _trained(setup: Setup) -> int:
    return setup.entries[0].file.count("context_length") or 2**31


def _depths(setup: Setup, up_to_context: bool) -> list[int]:
    """A cache type is judged at -c. The halves of that show where it begins to cost, and serve when time is short."""
    asked, trained = setup.task.material.depths, _trained(setup)
    if max(asked, default=0) > trained:
        name = setup.entries[0].file.name
        raise InputError(f"-d {max(asked)} is beyond the {trained:,} tokens that {name} was trained on. Lower it.")
    if not up_to_context:
        return sorted(asked)
    contexts = {max(LEAST_DEPTH, min(entry.settings.context or trained, trained)) for entry in setup.entries}
    halves = [depth for step in (1, 2, 3) if (depth := max(contexts) >> step) >= SHALLOWEST_STEP]
    return sorted({*contexts, *(asked or halves)})


def _stretches(setup: Setup, depths: Sequence[int]) -> tuple[list[Stretch], list[str]]:
    """With llama-perplexity's positions, the second half of the context is scored and no fact is planted."""
    tokens, notes = _text(setup, depths[-1])
    as_perplexity, draw = setup.task.material.protocol == "llama-perplexity", random.Random(0)
    ends = [depth - 1 if as_perplexity else min(depth - 1, _trained(setup) - QUESTION_TOKENS) for depth in depths]
    word, sentence = setup.reference_tokens(["0", "0.\n"])
    full_stop = sentence[shared_length(word, sentence) :]
    stretches, planted = [], []
    for depth, (start, end) in zip(depths, pairwise([0, *ends]), strict=True):
        if end - start < 2 * SECTIONS:
            raise InputError(f"-d {depth} is too near the depth before it, or the model's limit. Leave one out.")
        first = max(start, depth // 2) if as_perplexity else end - min(SCORED_TOKENS, (end - start) // 2)
        count = 0 if as_perplexity else min(FACTS, (first - start - 1) // QUESTION_TOKENS)
        room = (first - start - 1) // max(1, count)
        for number, fact in enumerate(_facts(setup, draw, count)):
            at = start + 1 + number * room + draw.randint(0, room - len(fact.tokens) - len(full_stop))
            tokens[at : at + len(fact.tokens) + len(full_stop)] = fact.tokens + full_stop
            planted.append(fact)
        edges = np.linspace(first, end, min(SECTIONS, end - first) + 1).astype(int).tolist()
        sections = [Passage(tokens[start : edges[1] + 1], first - start)]
        sections += [Passage(tokens[a : b + 1], 0) for a, b in pairwise(edges[1:])]
        questions = draw.sample(planted, min(FACTS, len(planted)))
        stretches.append(Stretch(depth, [ToScore(section) for section in sections], questions))
    return stretches, notes


def _text(setup: Setup, length: int) -> tuple[list[int], list[str]]:
    task = setup.task
    notes: list[str] = []
    if task.own_text and task.text:
        (tokens,) = setup.reference_tokens([task.text.removesuffix("\n")])
        if len(tokens) >= length:
            return tokens[:length], notes
        notes.append(
            f"--text has {len(tokens):,} tokens, too few for a depth of {length:,}: a generated text is used there."
        )
    characters = length * CHARACTERS_A_TOKEN
    while len(tokens := setup.reference_tokens([long_text(characters)])[0]) < length:
        characters *= 2
    return tokens[:length], notes


def _facts(setup: Setup, draw: random.Random, count: int) -> Iterator[Passage]:
    """Each as tokens, of which those of its number are to be scored."""
    for _ in range(count):
        lead = f"\nThe lock on the {made_up_name(draw)} gate opens with the number"
        start, asked, whole = setup.reference_tokens(["", lead, f"{lead} {draw.randint(1000, 9999)}"])
        yield Passage(whole[len(start) :], shared_length(asked, whole) - len(start) - 1)
