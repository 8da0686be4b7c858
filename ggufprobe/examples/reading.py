"""The user's own task: prompts or chats, and the answers that they should get."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.examples.asking import asking_for_a_label, chat_of, unnamed_labels
from ggufprobe.examples.assertions import Wanted, read_assertions
from ggufprobe.examples.cells import as_text, structure_in
from ggufprobe.examples.columns import Columns, assign_roles, refuse_misnamed_answers, refuse_misnamed_options
from ggufprobe.examples.conversations import Message, answer_in, is_chat, read_messages, read_tools
from ggufprobe.examples.example import Example
from ggufprobe.examples.expected import answers_in, asks_for_a_list, result_of
from ggufprobe.examples.multiple_choice import Keyed, Options, read_options, right_letters, with_distractors
from ggufprobe.examples.names import read_names
from ggufprobe.examples.rows import Examples, Row, at, read_rows, source_name

__all__ = ["ExampleSet", "Examples", "read_examples"]

_ONE_ANSWER = ("expected", "json", "index0", "index1")


class ExampleSet(NamedTuple):
    examples: list[Example]
    used: dict[str, str]  # the role of each column; for the answers, also how they were read
    left: list[str]


class _Read(NamedTuple):
    """An example whose `expected`, if it has options, is still the file's own key."""

    place: str
    example: Example
    options: Options


def read_examples(
    source: Examples,
    *,
    columns: str | Mapping[str, str] | None = None,
    system: str | None = None,
    most_characters: int | None = None,
    as_json: bool = False,
) -> ExampleSet:
    """The examples of a file, a list or a data frame, and what became of each column.

    With `as_json`, replies are matched as JSON, so an expected list is the one right answer.
    """
    names = read_names(columns)
    rows = read_rows(source, names)
    layout = assign_roles(rows, names, source_name(source))
    read = []
    for row in rows:
        with at(row.place):
            read.append(_read(row, layout, system, as_json))
            _refuse_too_long(read[-1].example, most_characters)
    unanswered = [each.place for each in read if each.example.expected is None]
    if len(unanswered) == len(read):
        refuse_misnamed_answers(layout, rows, names, source_name(source))
    elif unanswered:
        raise InputError(
            f"{unanswered[0]}: there is no expected answer, though other examples have one. "
            "Add it, or remove the example."
        )
    elif all(_lacks_its_options(each.example) for each in read):
        refuse_misnamed_options(layout, rows, names, source_name(source))
    examples, how = _with_letters(read, layout)
    if labels := unnamed_labels(examples, layout):
        examples, how = [asking_for_a_label(each, labels) for each in examples], "labels, which the prompt now lists"
    elif any(example.also_accepted for example in examples):
        how = "any one of a list"
    described = {column: f"expected ({how})" for column in layout.of(*_ONE_ANSWER) if how}
    return ExampleSet(examples, layout.used | described, layout.left)


def _read(row: Row, layout: Columns, system: str | None, as_json: bool) -> _Read:
    key = layout.only(row, *_ONE_ANSWER)
    options = read_options(row.cells, layout.of("options"))
    if key and not options.texts and (distractors := layout.cells(row, "distractor")):
        options = with_distractors(as_text(row.cells[key]), list(map(as_text, distractors.values())))
    messages = chat_of(row, layout, options, system)
    if key and is_chat(structure_in(row.cells[key])):
        messages, key = [*messages, *read_messages(row.cells[key])], None
    reply = messages.pop() if messages[-1]["role"] == "assistant" else None
    if not any(turn["role"] == "user" for turn in messages):
        raise InputError("the messages hold nothing from the user. Add a message with the role 'user'.")
    wants_list = as_json or any(asks_for_a_list(turn["content"]) for turn in messages)
    wanted = _wanted(row, layout, key, reply, wants_list)
    if options.texts and (len(wanted.answers) > 1 or wanted.match):
        raise InputError("a multiple-choice question takes one answer, and no assertions. Give the option's letter.")
    tools, group = layout.only(row, "tools"), layout.only(row, "group")
    example = Example(
        messages,
        wanted.answers[0] if wanted.answers else None,
        tools=read_tools(row.cells[tools]) if tools else None,
        group=as_text(row.cells[group]) if group else None,
        also_accepted=tuple(wanted.answers[1:]),
        options=options.texts,
        match=wanted.match,
    )
    return _Read(row.place, example, options)


def _wanted(row: Row, layout: Columns, key: str | None, reply: Message | None, wants_list: bool) -> Wanted:
    holders = [*([key] if key else []), *layout.cells(row, "accepted")]
    answers = [each for name in holders for each in answers_in(row.cells[name], name, layout.used[name], wants_list)]
    if reply:
        replied = result_of(answer_in(reply))
        if answers and replied not in answers:
            raise InputError(f"both the last assistant message and {holders[0]!r} give the answer. Keep one of them.")
        answers.append(replied)
    asserted = read_assertions(layout.cells(row, "assertions"))
    if asserted.answers and answers:
        raise InputError("there are both assertions and an answer. Leave one out with --columns ignore=NAME.")
    return asserted if asserted.answers else Wanted(list(dict.fromkeys(answers)))


def _lacks_its_options(example: Example) -> bool:
    letter = re.fullmatch(r"\(?([A-Ja-j])\)?", example.expected or "")
    return not example.options and letter is not None and not re.search(rf"(?i)\b{letter[1]}[.):]", example.prompt)


def _with_letters(read: list[_Read], layout: Columns) -> tuple[list[Example], str | None]:
    """The examples with a letter for each key of a multiple-choice question, and how the keys were read."""
    keyed = {
        number: Keyed(each.place, each.options, each.example.expected)
        for number, each in enumerate(read)
        if each.options.texts and each.example.expected is not None
    }
    if not keyed:
        if indexes := layout.of("index0", "index1"):
            raise InputError(f"{indexes[0]!r} counts options, but there are none. Name them: --columns options=NAME.")
        return [each.example for each in read], None
    found, how = right_letters(list(keyed.values()), set(layout.used.values()), layout.of("options"))
    letters = dict(zip(keyed, found, strict=True))
    return [replace(each.example, expected=letters.get(n, each.example.expected)) for n, each in enumerate(read)], how


def _refuse_too_long(example: Example, most_characters: int | None) -> None:
    """Before any template or tokenizer sees it, as those take a thousand times its size."""
    if most_characters is None:
        return
    calls = [as_text(part) for part in [example.tools, *(turn.get("tool_calls") for turn in example.messages)] if part]
    asked = sum(map(len, [*calls, *(turn["content"] for turn in example.messages)]))
    answer = max(map(len, [example.expected or "", *example.also_accepted]))
    for what, length in (("the example", asked), ("the expected answer", answer)):
        if length > most_characters:
            raise InputError(
                f"{what} has {length:,} characters, and the context cannot hold more than {most_characters:,}. "
                "Shorten or remove it, or raise -c if the model was trained for more."
            )
