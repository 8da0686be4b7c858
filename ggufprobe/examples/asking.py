"""What the model is told: a row's columns put together as a chat."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from ggufprobe.base.errors import InputError
from ggufprobe.examples.answer_text import bare
from ggufprobe.examples.cells import as_text, structure_in
from ggufprobe.examples.columns import Columns
from ggufprobe.examples.conversations import Message, is_chat, read_messages
from ggufprobe.examples.example import Example
from ggufprobe.examples.multiple_choice import Options
from ggufprobe.examples.names import LABELS, plain_name, usual_role
from ggufprobe.examples.rows import Row

_MOST_LABELS = 200
_LONGEST_LABEL = 60


def chat_of(row: Row, columns: Columns, options: Options, system: str | None) -> list[Message]:
    """The row's own chat, or one message of its instruction, passages, question and options, in that order."""
    _refuse_a_format(columns.cells(row, "format"))
    chat, prompt = columns.only(row, "messages"), columns.only(row, "prompt")
    if prompt and not chat and is_chat(structure_in(row.cells[prompt])):
        chat, prompt = prompt, None
    if prompt and isinstance(row.cells[prompt], list):
        raise InputError(f"{prompt!r} is a list. Give the prompt as text, or a chat as messages with roles.")
    parts = [
        *map(as_text, columns.cells(row, "instruction").values()),
        *_passages(columns.cells(row, "context"), named=len(columns.of("context", "assertions")) > 1),
        *([as_text(row.cells[prompt])] if prompt else []),
        *map(as_text, columns.cells(row, "suffix").values()),
    ]
    if not chat and not (parts and (prompt or columns.cells(row, "instruction") or not columns.of("prompt"))):
        raise InputError("there is no prompt. Give it under 'prompt', 'question' or 'input', or give 'messages'.")
    parts += [options.question] if options.texts else []
    messages = read_messages(row.cells[chat]) if chat else [{"role": "user", "content": "\n\n".join(parts)}]
    if chat and not all(any(part in turn["content"] for turn in messages) for part in parts):
        raise InputError(
            "there are both messages and a prompt, context or options. Leave one out with --columns ignore=NAME."
        )
    return _with_system(messages, [row.cells[name] for name in [columns.only(row, "system")] if name], system)


def unnamed_labels(examples: list[Example], columns: Columns) -> list[str]:
    """The labels of texts to classify, if nothing tells the model what they are."""
    told = any(each.options or each.match or each.also_accepted or len(each.messages) > 1 for each in examples)
    if told or columns.of("instruction", "messages", "json"):
        return []
    spellings = Counter(each.expected for each in examples if each.expected)
    # "Spam" and "spam." are one label, which is listed as it is most often written.
    labels = sorted({bare(each): each for each, _ in reversed(spellings.most_common())}.values(), key=_natural_order)
    if not 1 < len(labels) <= _MOST_LABELS or any(len(each) > _LONGEST_LABEL or each[0] in "[{" for each in labels):
        return []
    named_as_labels = any(plain_name(column) in LABELS for column in columns.of("expected"))
    are_questions = any(usual_role(column) == "prompt" for column in columns.of("prompt"))
    are_classes = (named_as_labels and not are_questions) or (
        (named_as_labels or not are_questions) and len(labels) <= len(examples) / 2
    )
    named = all(label.casefold() in each.prompt.casefold() for each in examples for label in labels)
    return labels if are_classes and not named else []


def asking_for_a_label(example: Example, labels: list[str]) -> Example:
    listed = ("; " if any("," in label for label in labels) else ", ").join(labels[:-1])
    # As a question: told to classify, a small model gives the first label every time.
    content = f'"{example.prompt}"\n\nIs this text {listed} or {labels[-1]}? Answer with one of those labels only.'
    return replace(example, messages=[{"role": "user", "content": content}])


def _natural_order(label: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), label.casefold()), label


def _passages(cells: dict[str, Any], *, named: bool) -> list[str]:
    def text(cell: Any) -> str:
        are_texts = isinstance(cell, list) and all(isinstance(each, str) for each in cell)
        return "\n\n".join(map(as_text, cell)) if are_texts else as_text(cell)

    return [f"{column}: {text(cell)}" if named else text(cell) for column, cell in cells.items() if cell != []]


def _with_system(messages: list[Message], own: list[Any], for_all: str | None) -> list[Message]:
    """The system prompt for all goes before an example's own, so that neither is lost."""
    if messages[0]["role"] == "system":
        if own:
            raise InputError("both the first message and 'system' give a system prompt. Keep one of them.")
        if not for_all:
            return messages
        own, messages = [messages[0]["content"]], messages[1:]
    text = "\n\n".join(dict.fromkeys(as_text(part) for part in [for_all, *own] if part))
    return [{"role": "system", "content": text}, *messages] if text else messages


def _refuse_a_format(cells: dict[str, Any]) -> None:
    for cell in map(structure_in, cells.values()):
        if (cell.get("type") if isinstance(cell, dict) else cell) != "text":
            raise InputError(
                "response_format asks for replies that a grammar holds to a form, and these replies are written "
                "freely. Ask for the form in the prompt, and add --columns ignore=response_format."
            )
