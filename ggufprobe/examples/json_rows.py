"""The rows of JSON, or of the same values from Python, out of whatever a tool has wrapped them in."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ggufprobe.base.errors import InputError
from ggufprobe.examples.conversations import is_chat
from ggufprobe.examples.names import Names

_VALUE_START = re.compile(r"[^\s,\ufeff]")
# Of batch requests, OpenAI's evals, promptfoo's tests and LangSmith's examples.
_ENVELOPES = ("body", "params", "item", "vars", "inputs", "outputs")
_SHARED_ROLES = ("system", "instruction", "context", "prompt", "tools", "format")


def json_rows(text: str, name: str, names: Names) -> Iterator[tuple[str, object]]:
    """Of one value that holds them all, or of values one after another."""
    position, line, counted_to = 0, 1, 0
    while start := _VALUE_START.search(text, position):
        line += text.count("\n", counted_to, start.start())
        counted_to = start.start()
        value, position = _json_value(text, start.start(), name, line)
        if isinstance(value, dict) and "prompts" in value and "tests" in value:
            raise InputError(
                f"{name} is a promptfoo configuration, and its prompt templates are not filled in. "
                "Give its list of tests alone, and the wording around them with --system."
            )
        if (rows := rows_in(value, names)) is None:
            yield f"{name}, line {line}", value
        else:
            yield from ((f"{name}, example {number}", row) for number, row in enumerate(rows, 1))


def rows_in(value: Any, names: Names) -> Iterable[object] | None:
    """The examples that a value holds, or None if it is one example itself."""
    if isinstance(value, list):
        return None if is_chat(value) else value
    if not isinstance(value, dict) or not value:
        return None
    if isinstance(value.get("columns"), list) and _all_are(list, value.get("data")):  # pandas' orient="split"
        return (dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"])
    for read in (_rows_by_column, _rows_by_index, _rows_in_a_list):
        if (rows := read(value, names)) is not None:
            return rows
    return None


def flattened(row: object) -> dict[str, Any]:
    """One example as columns by name."""
    if isinstance(row, str):
        return {"prompt": row}
    if is_chat(row):
        return {"messages": row}
    if not isinstance(row, dict):
        raise InputError('this is not an object. Write each example as {"prompt": "...", "expected": "..."}.')
    columns: dict[str, Any] = {}
    for key, value in row.items():
        for column, cell in _opened(str(key), value, row).items():
            if columns.setdefault(column, cell) != cell:
                raise InputError(f"two values are named {column!r}. Rename or remove one.")
    return columns


def _opened(key: str, value: Any, row: dict[Any, Any]) -> dict[str, Any]:
    if key == "description" and "vars" in row:
        return {"__description": value}
    if not isinstance(value, dict):
        return {key: value}
    if key == "body" and "custom_id" in row and "input" in value:  # the Responses API has its own names
        form = value["text"].get("format") if isinstance(value.get("text"), dict) else None
        rest = {inner: cell for inner, cell in value.items() if inner not in ("instructions", "text")}
        return {**rest, "system": value.get("instructions"), "response_format": form}
    if key == "target_scores":  # BIG-bench marks the right option with a 1
        return {"options": list(value), "answers": [option for option, score in value.items() if score == 1]}
    if key == "options" and "vars" in row:
        return {f"__{inner}": cell for inner, cell in value.items()}
    return value if key in _ENVELOPES or (key == "question" and "stem" in value) else {key: value}


def _all_are(kind: type, values: object) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _rows_by_column(value: dict[Any, Any], names: Names) -> Iterable[object] | None:
    """{column: {index: cell}}, which is pandas' default, or {column: [cells]}. A lone value is for every row."""
    columns: dict[Any, Any] = {name: cells for name, cells in value.items() if isinstance(cells, dict | list)}
    shared = {name: cell for name, cell in value.items() if name not in columns}
    asked = [cells for name, cells in columns.items() if names.asks(name) and name not in _ENVELOPES]
    if any(map(names.asks, shared)):
        return None
    if _all_are(dict, list(columns.values())):
        indexes = dict.fromkeys(index for cells in columns.values() for index in cells)
        are_alike = not shared and len(columns) > 1 and all(len(cells) == len(indexes) for cells in columns.values())
        if (asked and are_alike) or any(str(index).isdigit() for index in indexes):
            return (shared | {name: cells.get(index) for name, cells in columns.items()} for index in indexes)
    are_lists = _all_are(list, list(columns.values())) and len(set(map(len, columns.values()))) == 1
    if are_lists and asked and not any(map(is_chat, asked)) and "expected" not in map(names.role, shared):
        return (shared | dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    return None


def _rows_by_index(value: dict[Any, Any], names: Names) -> Iterable[object] | None:
    """{index: {column: cell}}"""
    rows = list(value.values())
    is_example = any(key in _ENVELOPES or names.role(key) for key in value)
    return rows if not is_example and _all_are(dict, rows) and all(any(map(names.asks, row)) for row in rows) else None


def _rows_in_a_list(value: dict[Any, Any], names: Names) -> Iterable[object] | None:
    """{"examples": [...]}. A system prompt or the like beside the list is for every example."""
    lists = {key: rows for key, rows in value.items() if _all_are(dict, rows) and not is_chat(rows)}
    shared = {key: cell for key, cell in value.items() if key not in lists and names.role(key) in _SHARED_ROLES}
    holders = [rows for key, rows in lists.items() if names.role(key) in (None, "prompt")]
    is_example = any(key in _ENVELOPES or names.role(key) in ("expected", "messages") for key in value)
    if len(holders) != 1 or is_example or (any(map(names.asks, shared)) and not any(map(names.asks, holders[0][0]))):
        return None
    return (shared | row for listed in holders[0] for row in _questions_of(listed))


def _questions_of(row: dict[str, Any]) -> list[dict[str, Any]]:
    """SQuAD's files keep the questions under their paragraph, and the paragraphs under their article."""
    paragraphs = row.get("paragraphs")
    if not (_all_are(dict, paragraphs) and all(_all_are(dict, each.get("qas")) for each in row["paragraphs"])):
        return [row]
    return [{"context": each.get("context"), **question} for each in row["paragraphs"] for question in each["qas"]]


def _json_value(text: str, start: int, name: str, line: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}, is not valid JSON: {error.msg} (column {error.colno}). Correct it there."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: the JSON from line {line} cannot be used: {error}. Correct it.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) is not value:
            raise ValueError(f"an object has the key {key!r} twice")
    return members
