"""The markers that thinking models put around their reasoning, and the answer that is left without it."""

import re

# What opens reasoning, and what closes it.
_BLOCKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "<ifm|think>": "</ifm|think>",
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
_CHANNEL_HEADER = re.compile(r"\A.{0,200}?<\|channel\|>.{0,200}?<\|message\|>", re.DOTALL)
_WRAPPERS = re.compile(
    r"<\|(?:START_RESPONSE|END_RESPONSE|START_TEXT|END_TEXT|return|call|end|content)\|>|<\|(?:start|begin)\|>assistant"
    r"|\[END FINAL RESPONSE\]|</?(?:response|answer)>|<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
    r"|<\|(?:message_model|content_text|end_message)\|>"
)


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
    if header := _CHANNEL_HEADER.match(text):
        # gpt-oss names the tool that it calls in the header.
        called = re.search(r"to=functions\.([\w.-]+)", header[0])
        text = (f"{called[1]} " if called else "") + text[header.end() :]
    return _WRAPPERS.sub("", text).strip()
