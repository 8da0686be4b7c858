"""The markers that thinking models put around their reasoning, and the answer that is left without it."""

import re
from typing import Any

# What opens reasoning, and what closes it.
_BLOCKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<ifm|think>": "</ifm|think>",
    "<ifm|think_fast>": "</ifm|think_fast>",
    "<ifm|think_faster>": "</ifm|think_faster>",
    "<think:opensource>": "</think:opensource>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "to=self<|message|>": "<|eom|>",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|think|>": "<|end|>",
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "<|content_thinking|>": "<|end_message|>",
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",
}
_OPENER = re.compile("|".join(map(re.escape, _BLOCKS)))
_CLOSER = re.compile("|".join(map(re.escape, _BLOCKS.values())))
_OPEN_AT_END = re.compile(rf"({_OPENER.pattern})(\s*)\Z")
# Without the closers that end any other message too.
_OWN_CLOSERS = {opener: end for opener, end in _BLOCKS.items() if end not in ("<|end|>", "<|end_message|>", "<|eom|>")}
_CHANNEL_HEADER = re.compile(r"(?:\A|<\|start\|>)[^\n]{0,200}?<\|message\|>")
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_EMPTY_ANALYSIS = "<|channel|>analysis<|message|><|end|><|start|>assistant"
_LEAST_EFFORTS = ("no_think", "none", "minimal")
_WRAPPERS = re.compile(
    r"<\|(?:START_RESPONSE|END_RESPONSE|START_TEXT|END_TEXT|return|call|end|content)\|>|<\|(?:start|begin)\|>assistant"
    r"|\[END FINAL RESPONSE\]|</?(?:response|answer)>|<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
    r"|<\|(?:message_model|content_text|end_message)\|>|<\|(?:begin|end)_of_(?:solution|box)\|>"
)


def is_for_thinking_model(template: str) -> bool:
    return _OPENER.search(template) is not None or "reasoning_effort" in template


def switches(template: str, reasoning: bool | None) -> dict[str, Any]:
    """The variables by which templates turn reasoning on or off. Each reads one or two, and ignores the rest."""
    if reasoning is None:
        return {}
    variables: dict[str, Any] = {
        "enable_thinking": reasoning,
        "thinking": reasoning,
        "thinking_mode": "enabled" if reasoning else "disabled",
        "disable_reasoning": not reasoning,
    }
    # Templates refuse an effort that they do not know, so take the least that this one names.
    least = next((word for word in _LEAST_EFFORTS if re.search(f"[\"']{word}[\"']", template)), "low")
    if not reasoning:
        return variables | {"thinking_budget": 0, "reasoning_effort": least, "reasoning_strength": "low"}
    return variables | ({"reasoning_effort": "high"} if least == "no_think" else {})  # which is then the default


def without_thinking(prompt_text: str, reply_start: str, *, has_tools: bool) -> str:
    """The prompt, led past the reasoning. `reply_start` is what stands before a reply that has none."""
    if opens_thinking(prompt_text) or closes_thinking(prompt_text):
        return close_thinking(prompt_text)
    if has_tools and not closes_thinking(reply_start):  # a call goes to another channel than a reply
        return prompt_text + (_EMPTY_ANALYSIS if reply_start == _FINAL_CHANNEL else "")
    return prompt_text + reply_start


def empty_block_for(prompt_text: str) -> str:
    """An empty block of the kind that a prompt tells the model to write, if it does."""
    return next((opener + closer for opener, closer in _OWN_CLOSERS.items() if closer in prompt_text), "")


def closes_thinking(prompt_text: str) -> bool:
    return prompt_text.rstrip().endswith(tuple(_OWN_CLOSERS.values()))


def opens_thinking(prompt_text: str) -> bool:
    """Whether a rendered prompt leaves the model inside a block of reasoning."""
    return _OPEN_AT_END.search(prompt_text) is not None


def close_thinking(prompt_text: str) -> str:
    """The prompt with its open block, if any, closed while still empty."""
    opened = _OPEN_AT_END.search(prompt_text)
    if opened is None:
        return prompt_text
    # Models that break the line after the opening marker were trained with blank lines around the closing one.
    return prompt_text + (f"\n{_BLOCKS[opened[1]]}\n\n" if opened[2] else _BLOCKS[opened[1]])


def final_answer(text: str, thinking_open: bool = False) -> str | None:
    """What the model said after its reasoning, or None if the reasoning never ended."""
    if thinking_open:
        closed = _CLOSER.search(text)
        if closed is None:
            return None
        text = text[closed.end() :]
    while opened := _OPENER.search(text):
        _, closer, text = text[opened.end() :].partition(_BLOCKS[opened[0]])
        if not closer:
            return None
    # Some models reason without an opening marker, even after an empty block.
    text = text.rpartition("</think>")[2]
    text = _CHANNEL_HEADER.sub(_tool_called, text)
    if tagged := re.findall(r"<answer>(.*?)</answer>", text, re.DOTALL):
        text = tagged[-1]
    return _WRAPPERS.sub("", text).strip()


def _tool_called(header: re.Match[str]) -> str:
    """gpt-oss names the tool that it calls in a message's header."""
    called = re.search(r"to=functions\.([\w.-]+)", header[0])
    return f"\n{called[1]}[ARGS]" if called else "\n"
