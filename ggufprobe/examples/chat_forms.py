"""The ways to hand one chat to a template, from the chat API's own form to one that any template takes."""

import json
from collections.abc import Callable
from typing import Any

Messages = list[dict[str, Any]]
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
        return {**call, "function": {**call["function"], "arguments": _json(call["function"]["arguments"])}}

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
    calls = [_json(call["function"]) for call in turn.get("tool_calls", [])]
    return " ".join(filter(None, [turn["content"], *calls]))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


SYSTEM_FORMS: tuple[Form, ...] = (as_given, system_in_user_turn)
HISTORY_FORMS: tuple[Form, ...] = (
    as_given,
    with_all_fields,
    as_sent_over_http,
    calls_as_text,
    calls_and_results_as_text,
)
