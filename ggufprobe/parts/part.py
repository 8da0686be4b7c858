"""The interface of a measurement of quality. The time budget, reuse and progress are written once, over it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from ggufprobe.parts.setup import Setup

if TYPE_CHECKING:
    from ggufprobe.engine.model import Model

Item = TypeVar("Item")
Result = TypeVar("Result")
Results = Mapping[str, Sequence[Any]]  # one file's, by the name of the part


class Work(NamedTuple):
    """What some items cost, in terms that hold for any file."""

    fed: float = 0  # tokens that are only read
    scored: float = 0  # tokens whose logits are needed too
    steps: float = 0  # passes over the weights that write one token of each sequence
    attended: float = 0  # pairs of a token and an earlier one, where the context is long enough for those to count


class Turn(NamedTuple):
    """Whose items are wanted, and what the reference has given so far."""

    name: str
    is_reference: bool
    reference: Results


@dataclass(frozen=True, kw_only=True)
class Part(ABC, Generic[Item, Result]):
    """Items in a fixed order, of which any beginning is a fair sample. Each item gives one result.

    Items and results are plain data. A batch of items holds all that its results depend on besides the file, the
    engine and the settings, and so serves as their key in the cache.
    """

    name: ClassVar[str]  # its key in a record's `quality`
    title: ClassVar[str]
    unit: ClassVar[str]  # what its items are called
    results_type: ClassVar[type[list[Any]]]  # for reading stored results back
    batch_size: ClassVar[int]  # fixed, since the shape of a batch changes the engine's rounding
    needs_reference: ClassVar[bool] = True  # a candidate's items come from the reference's results, in its tokens
    is_bulky: ClassVar[bool] = False  # the reference's results are too large to hold all at once

    count: int  # of the items that are to be measured
    least: int  # to which the time budget may lower that
    most: int  # to which an undecided file may raise it
    decides: bool = False
    reference_only: bool = False
    notes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by entry

    @classmethod
    @abstractmethod
    def build(cls, setup: Setup) -> Self | None:
        """None if the run does not call for it. Refuses material that cannot be used, before any model loads."""

    @abstractmethod
    def items(self, turn: Turn, span: range) -> list[Item]: ...

    @abstractmethod
    def work(self, count: int) -> Work: ...

    @staticmethod
    @abstractmethod
    def measure(model: "Model", items: Sequence[Item]) -> list[Result]:
        """Runs in the model's worker, on one batch."""

    @abstractmethod
    def summarise(self, name: str, results: Sequence[Result], reference: Sequence[Result] | None, looks: int) -> object:
        """The entry's section of the record, or None. `reference` is None for the reference itself."""

    def scaled(self, share: float) -> Self:
        """With about that share of its work."""
        return replace(self, count=min(self.count, max(self.least, round(self.count * share))))

    def trimmed(self, result: Result) -> Result:
        """What is left of a bulky result once every candidate has been scored against it."""
        return result
