"""Examples as the text that a model reads: through its file's chat template, or raw."""

import copy
import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ggufprobe.base.errors import InputError
from ggufprobe.examples.example import Example
from ggufprobe.examples.thinking import close_thinking

# What a template may add to four times the example's own size. The longest real preambles are a tenth of this.
MAX_ADDED_CHARACTERS = 100_000

_TODAY = datetime(2025, 1, 15, 12)  # today's date in a prompt would change the answers from day to day
_REMEDY = "Use a file with a working template, or leave out the answers with --only."


def render_chats(template: str, examples: list[Example], *, bos: str, eos: str, reasoning: bool | None) -> list[str]:
    """Each example's prompt, up to where the assistant starts to speak. `reasoning` None leaves the default mode."""
    variables: dict[str, Any] = {"bos_token": bos, "eos_token": eos, "add_generation_prompt": True, "documents": None}
    if reasoning is not None:
        variables.update(enable_thinking=reasoning, thinking=reasoning)  # Granite and Kimi use the second name
    # A template is a program from a stranger, and may raise anything.
    try:
        compiled = _environment().from_string(template)
    except Exception as error:
        raise InputError(f"The chat template cannot be read: {_cause(error)}. {_REMEDY}") from error
    prompts = []
    for number, example in enumerate(examples, 1):
        try:
            prompt = _render_chat(compiled, example, variables)
        except Exception as error:
            raise InputError(
                f"The chat template fails on example {number}: {_cause(error)}. Change the example, "
                "use a file with another template, or leave out the answers with --only."
            ) from error
        prompts.append(close_thinking(prompt) if reasoning is False else prompt)
    return prompts


def raw_prompt(example: Example) -> str:
    """The prompt for a model without a chat template, whose answer is the rest of the last line."""
    labels = {"system": "", "user": "Question: ", "assistant": "Answer: ", "tool": "Result: "}
    lines = [f"Tools: {_to_json(example.tools)}"] if example.tools else []
    for message in example.messages:
        calls = [_to_json(call["function"]) for call in message.get("tool_calls", [])]
        lines.append(labels[message["role"]] + " ".join(filter(None, [message["content"], *calls])))
    return "\n".join([*lines, "Answer:"])


def _render_chat(template: Template, example: Example, variables: dict[str, Any]) -> str:
    variables = {**variables, "tools": example.tools}
    try:
        return _render(template, example.messages, variables)
    except TemplateError:
        if example.messages[0]["role"] != "system":
            raise
    return _render(template, _system_folded_in(example.messages), variables)


def _system_folded_in(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    system, *rest = copy.deepcopy(messages)
    first = next(message for message in rest if message["role"] == "user")
    first["content"] = f"{system['content']}\n\n{first['content']}"
    return rest


def _render(template: Template, messages: list[dict[str, Any]], variables: dict[str, Any]) -> str:
    limit = MAX_ADDED_CHARACTERS + 4 * len(_to_json([messages, variables["tools"]]))
    pieces, length = [], 0
    for piece in template.generate(messages=messages, **variables):
        length += len(piece)
        if length > limit:
            raise ValueError(f"it writes more than {limit:,} characters")
        pieces.append(piece)
    prompt = "".join(pieces)
    if not prompt.strip():
        raise ValueError("it writes nothing")
    return prompt


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _environment() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
    return environment


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter sorts keys and escapes for HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
