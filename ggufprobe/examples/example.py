"""One prompt or chat, and the answer that it should get."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Example:
    messages: list[dict[str, Any]]
    expected: str | None
    tools: list[dict[str, Any]] | None = None
    group: str | None = None
    also_accepted: tuple[str, ...] = ()  # other answers that are as right as `expected`
    options: tuple[str, ...] = ()  # of a multiple-choice question, lettered from A; `expected` is then a letter
    match: str | None = None  # a mode of --match that the example itself asks for

    @property
    def prompt(self) -> str:
        """The last thing that the user said."""
        return next((str(turn["content"]) for turn in reversed(self.messages) if turn["role"] == "user"), "")
