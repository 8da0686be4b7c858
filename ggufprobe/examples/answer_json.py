"""JSON in an answer, compared by value wherever the model put it."""

import json
import re
from contextlib import suppress
from typing import Any

_START = re.compile(r'\{\s*["}]|\[')
# Mistral, DeepSeek, Functionary and gpt-oss write a tool's name in front of its arguments.
_NAME_BEFORE = re.compile(
    r"([\w.-]+)(?:(?:\[CALL_ID\]\w+)?\[ARGS\]|<｜tool▁sep｜>|>|\(|\s*(?:```json\s*)?)\Z",
)


def holds_json(answer: str, expected: Any) -> bool:
    """Whether the answer is, or has in it, JSON with the value `expected`."""
    wanted = _comparable(expected)
    if not isinstance(expected, dict | list):
        with suppress(ValueError, RecursionError):
            return bool(_comparable(json.loads(re.sub(r"```(?:json)?", "", answer))) == wanted)
        return False
    found = _found(answer)
    values = [value for _, value in found]
    calls = [{"name": name, "arguments": value} for name, value in found if name]
    # Several tool calls come as one list, or one after another.
    with suppress(RecursionError):
        return any(_comparable(value) == wanted for value in (*values, *calls, *filter(None, (values, calls))))
    return False


def json_values(answer: str) -> list[Any]:
    """The objects and lists in an answer, without those nested in others."""
    return [value for _, value in _found(answer)]


def _found(answer: str) -> list[tuple[str | None, Any]]:
    """Each value, and the word in front of it."""
    found: list[tuple[str | None, Any]] = []
    position = 0
    while start := _START.search(answer, position):
        try:
            value, position = json.JSONDecoder(strict=False).raw_decode(answer, start.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, start.start() + 1)  # a whole part of a broken value is not the answer
        except (ValueError, RecursionError):
            break
        else:
            name = _NAME_BEFORE.search(answer[max(0, start.start() - 120) : start.start()])
            found.append((name[1] if name else None, value))
    return found


def _comparable(value: Any) -> Any:
    """The value in a form for ==, with one spelling of a tool call."""
    if isinstance(value, bool):
        return (value,)  # Python has True == 1, and JSON does not
    if isinstance(value, list):
        lone_call = _as_call(value[0]) if len(value) == 1 else None
        return _comparable(lone_call) if lone_call else [_comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in (_as_call(value) or value).items()}
    return value


def _as_call(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, dict):
        return None
    call = {key: item for key, item in value.items() if key not in ("id", "type", "tool_call_id")}
    if call.keys() == {"function"}:
        return _as_call(call["function"])
    for name, arguments in (("name", "arguments"), ("name", "parameters"), ("tool_name", "parameters")):
        if call.keys() == {name, arguments}:
            with suppress(TypeError, ValueError):
                call[arguments] = json.loads(call[arguments])  # chat APIs give the arguments as text
            return {"name": call[name], "arguments": call[arguments]}
    return None
