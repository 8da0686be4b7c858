"""The user's own task: prompts or chats, and the answers that they should get."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ggufprobe.base.errors import InputError
from ggufprobe.examples.example import Example
from ggufprobe.examples.rows import Row, field_named, plain_name, read_rows

MAX_EXAMPLES = 10_000

_ROLES = ("system", "developer", "user", "assistant", "tool")
_NEVER_ANSWERS = ("", "id", "no", "index", "name", "note", "notes", "comment", "category", "source", "tags", "metadata")


def read_examples(source: str | os.PathLike[str] | Sequence[Mapping[str, Any]]) -> list[Example]:
    """The examples of a CSV, TSV, JSON or JSON Lines file, or of dictionaries with the same keys."""
    rows: Iterable[Row]
    if isinstance(source, str | os.PathLike):
        name, rows = str(source), read_rows(source)
    else:
        name, rows = "The list of examples", ((f"Example {number}", row) for number, row in enumerate(source, 1))
    examples: list[Example] = []
    unanswered: list[Row] = []
    for place, row in rows:
        if len(examples) == MAX_EXAMPLES:
            raise InputError(f"{name} has more than {MAX_EXAMPLES:,} examples, which is the limit. Keep a sample.")
        try:
            examples.append(_example(row))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if examples[-1].expected is None:
            unanswered.append((place, row))
    if not examples:
        raise InputError(f"{name} has no examples. Add at least one, with a prompt and its expected answer.")
    if len(unanswered) == len(examples):
        _refuse_misnamed_answers(*unanswered[0])
    elif unanswered:
        raise InputError(
            f"{unanswered[0][0]}: there is no expected answer, though other examples have one. "
            "Add it, or remove the example."
        )
    return examples


def _refuse_misnamed_answers(place: str, row: Any) -> None:
    """Answers under an unknown name would be ignored, and the run would measure agreement instead."""
    for key, value in row.items():
        if not field_named(key) and plain_name(key) not in _NEVER_ANSWERS and not _is_blank(value):
            raise InputError(
                f"{place}: there is no expected answer, but there is {key!r}. "
                "Rename that to 'expected' if it holds the answers, or else remove it."
            )


def _example(row: object) -> Example:
    fields = _fields(row)
    asked = [_text(fields[field]) for field in ("instruction", "prompt") if field in fields]
    if "messages" in fields and asked:
        raise InputError("there are both messages and a prompt. Keep one of them.")
    if "messages" in fields:
        messages = [_message(turn) for turn in _objects(fields["messages"], "messages")]
    elif not asked:
        raise InputError("there is no prompt. Give it under 'prompt', 'question' or 'input', or give 'messages'.")
    elif isinstance(fields.get("prompt"), list):
        raise InputError("the prompt is a list. Give it as text, or put a chat under 'messages'.")
    else:
        messages = [{"role": "user", "content": "\n\n".join(asked)}]

    expected = _text(fields["expected"]) if "expected" in fields else None
    if messages[-1]["role"] == "assistant":
        if expected is not None:
            raise InputError("both the last assistant message and 'expected' give the answer. Keep one of them.")
        expected = _answer_in(messages.pop())
    if not any(turn["role"] == "user" for turn in messages):
        raise InputError("the messages hold nothing from the user. Add a message with the role 'user'.")
    if "system" in fields:
        if messages[0]["role"] == "system":
            raise InputError("both the first message and 'system' give a system prompt. Keep one of them.")
        messages.insert(0, {"role": "system", "content": _text(fields["system"])})
    tools = [_tool(tool) for tool in _objects(fields["tools"], "tools")] if fields.get("tools") else None
    return Example(messages, expected, tools, _text(fields["group"]) if "group" in fields else None)


def _fields(row: object) -> dict[str, Any]:
    """The filled-in parts of a row, under their standard names."""
    if not isinstance(row, Mapping):
        raise InputError('this is not an object. Write each example as {"prompt": "...", "expected": "..."}.')
    keys: dict[str, object] = {}
    for key, value in row.items():
        if (field := field_named(key)) and not _is_blank(value) and keys.setdefault(field, key) != key:
            raise InputError(f"{keys[field]!r} and {key!r} could both be the {field} text. Rename or remove one.")
    return {field: row[key] for field, key in keys.items()}


def _is_blank(value: object) -> bool:
    # A data frame's empty cell is NaN.
    return (
        value is None
        or (isinstance(value, str) and not value.strip())
        or (isinstance(value, float) and math.isnan(value))
    )


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        is_json = isinstance(value, dict | list | tuple | bool)
        text = json.dumps(value, ensure_ascii=False) if is_json else str(value).strip()
        text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a value cannot be written as text ({error}). Give plain text or JSON values.") from error
    return text


def _parsed(value: object, what: str) -> Any:
    """A table's cell holds JSON as text."""
    try:
        return json.loads(value if isinstance(value, str) else _text(value))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what!r} is not valid JSON ({error}). Correct it.") from error


def _objects(value: object, what: str) -> list[dict[str, Any]]:
    items = _parsed(value, what)
    if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
        raise InputError(f"{what!r} is not a list of objects. Write it as in a chat API's request: [{{...}}, {{...}}].")
    return items


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    # Exports fill unused keys with null, and templates take a key's presence for its use.
    message = {key.lower(): value for key, value in turn.items() if value is not None}
    role = str(message.get("role")).strip().lower()
    if role not in _ROLES:
        raise InputError(f"a message has the role {message.get('role')!r}. Use system, user, assistant or tool.")
    message["role"] = "system" if role == "developer" else role
    message["content"] = _content(message.get("content", ""))
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [_tool_call(call) for call in _objects(calls, "tool_calls")]
    elif role in ("user", "assistant") and not message["content"].strip():
        raise InputError(f"a message from the {role} is empty. Give its text under 'content'.")
    return message


def _content(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise InputError("a message holds an image or another part that is not text. Keep only the text.")
        return "\n".join(part["text"] for part in content)
    return content if isinstance(content, str) else _text(content)


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool or a call of one in the wrapped form that chat templates expect."""
    function = tool.get("function", tool)
    if not isinstance(function, dict) or not function.get("name"):
        raise InputError("a tool or a tool call has no name. Give it one under 'name'.")
    return {"type": "function", **tool} if "function" in tool else {"type": "function", "function": tool}


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    call = _tool(call)
    arguments = _parsed(call["function"].get("arguments") or {}, "arguments")
    return {**call, "function": {"name": call["function"]["name"], "arguments": arguments}}


def _answer_in(message: dict[str, Any]) -> str:
    calls = [call["function"] for call in message.get("tool_calls", [])]
    return _text(calls[0] if len(calls) == 1 else calls or message["content"])
