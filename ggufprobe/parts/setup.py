"""What a part is built from: the task, the entries, and each file's tokenizer and chat template."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.examples.chat import Chats, Template, chats_for, template_of
from ggufprobe.parts.task import Task
from ggufprobe.records.settings import Settings
from ggufprobe.running.plan import Asked
from ggufprobe.running.tokenizers import Tokenizers


class Questions(NamedTuple):
    """The examples as one file reads them."""

    chats: Chats
    tokens: list[list[int]]


class Saved(NamedTuple):
    """What a saved reference holds."""

    results: Mapping[str, Sequence[Any]]  # by part
    settings: Settings
    chats: Chats | None


class Setup:
    def __init__(
        self, task: Task, entries: Sequence[Asked], reference: str, saved: Saved | None, tokenizers: Tokenizers
    ) -> None:
        """The reference is the first entry, unless it is a saved one, or the engine has failed on it."""
        self.has_reference = saved is not None or any(entry.name == reference for entry in entries)
        self.task, self.entries, self.saved, self.tokenizers = task, entries, saved, tokenizers
        self._chats: dict[Template, Chats] = {}

    def reference_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Empty for a saved reference, whose results hold their tokens."""
        return [] if self.saved is not None else self.tokenizers.tokenize(self.entries[0].file, texts)

    def require_positions(self, tokens: int, what: str, remedy: str) -> None:
        """Refuses work of this length if the engine would abort on it."""
        for entry in self.entries:
            if tokens > (most := entry.file.most_positions):
                raise InputError(
                    f"{entry.file.name} can read only {most:,} tokens, and {what} takes {tokens:,}. {remedy}."
                )

    def available(self, part: str, count: int) -> int:
        """How many of a part's `count` items the reference can give."""
        return count if self.saved is None else len(self.saved.results.get(part, []))

    @property
    def reference_chats(self) -> Chats | None:
        if self.saved:
            return self.saved.chats
        return self.questions(self.entries[0]).chats if self.has_reference else None

    def questions(self, entry: Asked) -> Questions:
        material = self.task.material
        template = template_of(entry.file, material.examples)
        if template not in self._chats:
            self._chats[template] = chats_for(template, material.examples, material.reasoning)
        chats = self._chats[template]
        special = [not raw for raw in chats.raw]
        return Questions(chats, self.tokenizers.tokenize(entry.file, chats.prompts, special))
