"""The ways to hand one chat to a template, from the chat API's own form to one that any template takes."""

import json
from collections.abc import Callable
from typing import Any

Messages = list[dict[str, Any]]
Tools = list[dict[str, Any]] | None
Form = Callable[[Messages], Messages]


def as_given(messages: Messages) -> Messages:
    return messages


def system_in_user_turn(messages: Messages) -> Messages:
    system = [turn["content"] for turn in messages if turn["role"] == "system"]
    rest = [dict(turn) for turn in messages if turn["role"] != "system"]
    first = next(turn for turn in rest if turn["role"] == "user")
    first["content"] = "\n\n".join([*system, first["content"]])
    return rest


def with_all_fields(messages: Messages) -> Messages:
    """With ids of nine characters that tie results to calls, as Mistral needs, and empty reasoning for past turns."""
    turns: Messages = []
    calls: Messages = []
    ids: dict[str, str] = {}
    for turn in messages:
        if turn["role"] == "assistant":
            turn = {"reasoning_content": "", **turn}
        if "tool_calls" in turn:
            fresh = [{**call, "id": f"call{len(turns):03}{n:02}"} for n, call in enumerate(turn["tool_calls"])]
            ids |= {old["id"]: new["id"] for old, new in zip(turn["tool_calls"], fresh, strict=True) if "id" in old}
            turn, calls = {**turn, "tool_calls": fresh}, list(fresh)
        elif turn["role"] == "tool" and calls:
            call = next((each for each in calls if each["id"] == ids.get(turn.get("tool_call_id", ""))), calls[0])
            calls.remove(call)
            turn = {**turn, "tool_call_id": call["id"], "name": call["function"]["name"]}
        turns.append(turn)
    return turns


def as_sent_over_http(messages: Messages) -> Messages:
    """Arguments as JSON text, and null for no content."""

    def sent(call: dict[str, Any]) -> dict[str, Any]:
        return {**call, "function": {**call["function"], "arguments": to_json(call["function"]["arguments"])}}

    return [
        {**turn, "content": turn["content"] or None, "tool_calls": list(map(sent, turn["tool_calls"]))}
        if "tool_calls" in turn
        else turn
        for turn in with_all_fields(messages)
    ]


def calls_as_text(messages: Messages) -> Messages:
    return [{"role": turn["role"], "content": text_of(turn)} if "tool_calls" in turn else turn for turn in messages]


def calls_and_results_as_text(messages: Messages) -> Messages:
    """Results come from the user. Turns in a row from one side are joined, since roles may have to alternate."""
    turns: Messages = []
    for turn in messages:
        role, text = ("user", f"Result: {text_of(turn)}") if turn["role"] == "tool" else (turn["role"], text_of(turn))
        if turns and turns[-1]["role"] == role:
            text = f"{turns.pop()['content']}\n\n{text}"
        turns.append({"role": role, "content": text})
    return turns


def text_of(turn: dict[str, Any]) -> str:
    calls = [to_json(call["function"]) for call in turn.get("tool_calls", [])]
    return " ".join(filter(None, [turn["content"], *calls]))


def ways_to_offer(tools: Tools) -> list[dict[str, Any]]:
    """The variables that hold the tools, in the order in which to try them."""
    if not tools:  # Hermes and Command R+ loop over the tools unless they are undefined
        return [{"tools": None, "functions": ""}, {}]
    # SmolLM3 reads the second name, and FireFunction the third.
    return [
        {"tools": each, "xml_tools": each, "functions": to_json([tool["function"] for tool in each], indent=2)}
        for each in (tools, [_described(tool) for tool in tools])
    ]


def _described(tool: dict[str, Any]) -> dict[str, Any]:
    """With empty values for the fields that a chat API lets one leave out, and some templates do not."""
    function = tool["function"]
    parameters = {"type": "object", "properties": {}, "required": []}
    if isinstance(function.get("parameters"), dict):
        parameters |= function["parameters"]
    if isinstance(properties := parameters["properties"], dict):
        parameters["properties"] = {
            name: {"description": "", **each} if isinstance(each, dict) else each for name, each in properties.items()
        }
    return {
        **tool,
        "function": {**function, "description": function.get("description") or "", "parameters": parameters},
    }


def to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter sorts keys and escapes for HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **layout)  # its `map` gives a generator


SYSTEM_FORMS: tuple[Form, ...] = (as_given, system_in_user_turn)
HISTORY_FORMS: tuple[Form, ...] = (
    as_given,
    with_all_fields,
    as_sent_over_http,
    calls_as_text,
    calls_and_results_as_text,
)
