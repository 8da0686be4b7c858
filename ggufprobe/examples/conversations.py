"""Chats and tools, from the ways that APIs and data sets write them to the one that chat templates expect."""

from typing import Any

from ggufprobe.base.errors import InputError
from ggufprobe.examples.cells import as_text, structure_in

Message = dict[str, Any]

_SPEAKERS = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "ai", "function_call"),
    "tool": ("tool", "function", "observation"),
}
_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
_SHAREGPT_KEYS = {"from": "role", "value": "content"}


def is_chat(value: object) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    keys = {str(key).lower() for key in value[0]}
    return {"from", "value"} <= keys or ("role" in keys and bool(keys & {"content", "tool_calls"}))


def read_messages(value: object) -> list[Message]:
    return [_message(turn) for turn in _objects(value, "messages")]


def read_tools(value: object) -> list[dict[str, Any]] | None:
    return [_tool(tool) for tool in _objects(value, "tools")] if structure_in(value) else None


def answer_in(message: Message) -> str:
    """What an assistant's message says, or the tool calls that it makes, as JSON."""
    calls = [call["function"] for call in message.get("tool_calls", [])]
    return as_text(calls[0] if len(calls) == 1 else calls or message["content"])


def _objects(value: object, what: str) -> list[dict[str, Any]]:
    items = structure_in(value)
    if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
        raise InputError(f"{what!r} is not a list of objects. Write it as in a chat API's request: [{{...}}, {{...}}].")
    as_text(items)  # refuses what no template could write out
    return items


def _message(turn: dict[str, Any]) -> Message:
    # Exports fill unused keys with null, and templates take a key's presence for its use.
    lowered = {str(key).lower(): value for key, value in turn.items() if value is not None}
    message = {_SHAREGPT_KEYS.get(key, key): value for key, value in lowered.items()}
    speaker = str(message.get("role")).strip().lower()
    if speaker not in _ROLES:
        raise InputError(f"a message has the role {message.get('role')!r}. Use system, user, assistant or tool.")
    message["role"] = _ROLES[speaker]
    old_call = message.pop("content" if speaker == "function_call" else "function_call", None)
    message["content"] = _content(message.get("content", ""))
    if calls := message.pop("tool_calls", None) or (old_call and [structure_in(old_call)]):
        message["tool_calls"] = [_tool_call(call) for call in _objects(calls, "tool_calls")]
    elif message["role"] in ("user", "assistant") and not message["content"].strip():
        raise InputError(f"a message from the {message['role']} is empty. Give its text under 'content'.")
    return message


def _content(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, dict) and "type" in part for part in content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise InputError("a message holds an image or another part that is not text. Keep only the text.")
        return "\n".join(part["text"] for part in content)
    return content if isinstance(content, str) else as_text(content)


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool or a call of one in the wrapped form that chat templates expect."""
    function = tool.get("function", tool)
    if not isinstance(function, dict) or not function.get("name"):
        raise InputError("a tool or a tool call has no name. Give it one under 'name'.")
    return {"type": "function", **tool} if "function" in tool else {"type": "function", "function": tool}


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    call = _tool(call)
    arguments = structure_in(call["function"].get("arguments") or {})
    if isinstance(arguments, str):
        raise InputError("the arguments of a tool call are not valid JSON. Correct them.")
    return {**call, "function": {"name": call["function"]["name"], "arguments": arguments}}
