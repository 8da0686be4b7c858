"""What a part is built from: the task, the entries, and each file's tokenizer and chat template."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
    def __init__(self, task: Task, entries: Sequence[Asked], saved: Saved | None, tokenizers: Tokenizers) -> None:
        """Without a saved reference, the first entry is the reference."""
        self.task, self.entries, self.saved, self.tokenizers = task, entries, saved, tokenizers
        self._chats: dict[Template, Chats] = {}

    def reference_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Empty for a saved reference, whose results hold their tokens."""
        return [] if self.saved is not None else self.tokenizers.tokenize(self.entries[0].file, texts)

    def available(self, part: str, count: int) -> int:
        """How many of a part's `count` items the reference can give."""
        return count if self.saved is None else len(self.saved.results.get(part, []))

    @property
    def reference_chats(self) -> Chats | None:
        return self.saved.chats if self.saved else self.questions(self.entries[0]).chats

    def questions(self, entry: Asked) -> Questions:
        material = self.task.material
        template = template_of(entry.file, material.examples)
        if template not in self._chats:
            self._chats[template] = chats_for(template, material.examples, material.reasoning)
        chats = self._chats[template]
        special = [not raw for raw in chats.raw]
        return Questions(chats, self.tokenizers.tokenize(entry.file, chats.prompts, special))
