"""What `compare` asks of each file: the built-in material or the user's own, and how much of it."""

from typing import Literal, NamedTuple

import msgspec

from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import Scorer
from ggufprobe.records.record import Basis

LEAST_DEPTH = 128
MOST_DEPTHS = 32


class Prompt(NamedTuple):
    text: str
    kind: Literal["clear", "open", "user"]

    @property
    def rough_tokens(self) -> float:
        return len(self.text) / 4


class Material(msgspec.Struct, frozen=True, kw_only=True):
    """All that the files are given to read. Results on the same material can be set side by side."""

    examples: list[Example]
    own_examples: bool
    columns_used: dict[str, str] = {}
    columns_left: list[str] = []
    max_tokens: int | None
    reasoning: bool | None
    prompts: list[Prompt]
    text_digest: str
    protocol: str
    depths: list[int] = []

    @property
    def has_answers(self) -> bool:
        return self.examples[0].expected is not None


class Task(NamedTuple):
    material: Material
    text: str | None  # None with a saved reference, which holds its windows
    own_text: bool
    tokens: int | Literal["all"] | None  # to score for KL; None leaves it to the time budget and the evidence
    match: str | Scorer
    parts: frozenset[str]  # as --only names them, and "depths"
    named: frozenset[str]  # those that the user asked for, by name or by giving their material
    quick: bool
    saves_reference: bool
    limits_lost: bool  # --max-lost was given, so the files' replies count even without expected answers

    @property
    def starts_small(self) -> bool:
        """Not when the reference is saved: later files could get no more than it holds."""
        return self.quick and not self.saves_reference

    @property
    def basis(self) -> Basis:
        if self.material.own_examples and "answers" in self.parts:
            return "examples" if self.material.has_answers else "replies"
        return "questions" if "answers" in self.parts and "kld" not in self.parts else "text"

    def wants(self, part: str, *, decides: bool = False) -> bool:
        """`--quick` leaves out what neither decides nor was asked for."""
        return part in self.parts and (decides or not self.quick or part in self.named)
