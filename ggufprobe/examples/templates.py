"""Examples as the text that a model reads: through its file's chat template, or raw."""

import copy
import itertools
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from ggufprobe.examples import chat_forms, thinking
from ggufprobe.examples.chat_forms import Form, Messages, Tools, to_json
from ggufprobe.examples.example import Example

# What a template may add to four times the example's own size. The longest real preambles are a tenth of this.
MAX_ADDED_CHARACTERS = 100_000

_TODAY = datetime(2025, 1, 15, 12)  # today's date in a prompt would change the answers from day to day
_GREETING = [{"role": "user", "content": "Hello"}]
_MARKER = "qzmarker"


class TemplateFailure(Exception):
    """Its text is the cause, on one line."""


class Rendered(NamedTuple):
    prompt: str
    shows_tools: bool
    is_whole: bool  # no message was left out
    tool_turns_as_text: bool


class _Way(NamedTuple):
    system: Form
    history: Form
    is_whole: bool


class ChatTemplate:
    """A template in one mode of reasoning. `reasoning` None leaves the template's own."""

    def __init__(self, text: str, *, bos: str, eos: str, reasoning: bool | None) -> None:
        try:
            self._compiled = _environment().from_string(text)
        except Exception as error:  # a template is a program from a stranger, and may raise anything
            raise _failure(error) from error
        self._text, self._reasoning = text, reasoning
        self._constants = {"bos_token": bos, "eos_token": eos, "datetime": _TODAY.strftime("%b %d %Y %H:%M:%S GMT")}
        self._ways: dict[str, list[_Way]] = {}
        self._greetings = {mode: self._attempt(_GREETING, None, mode) for mode in (None, False, True)}
        self._reply_start = self._start_of_plain_reply() if reasoning is False else ""

    @property
    def thinks(self) -> bool:
        """Whether the prompts let the model reason."""
        default, off, on = self._greetings.values()
        if self._reasoning is not None:
            return self._reasoning
        if thinking.opens_thinking(default):
            return True
        if thinking.closes_thinking(default) or default == off != on:
            return False
        return default != off or thinking.is_for_thinking_model(self._text)

    def render(self, example: Example) -> Rendered:
        """The prompt up to where the assistant starts to speak, in the first form that the template keeps whole."""
        failures = []
        for system, history, is_whole in self._ways_for(example):
            messages = history(system(example.messages))
            try:
                prompt = self._run(messages, example.tools, self._reasoning)
            except TemplateFailure as failure:
                failures.append(failure)
                continue
            shows_tools = bool(example.tools) and prompt != self._attempt(messages, None, self._reasoning)
            as_text = history in (chat_forms.calls_as_text, chat_forms.calls_and_results_as_text)
            if self._reasoning is False:
                prompt = thinking.without_thinking(prompt, self._reply_start, has_tools=shows_tools)
            return Rendered(prompt, shows_tools, is_whole, as_text and any("tool_calls" in m for m in example.messages))
        raise failures[0]

    def _ways_for(self, example: Example) -> list[_Way]:
        """Tried with a marker for each text, since templates trim and escape the real ones, or drop them silently."""
        marked = [_marked(turn, number) for number, turn in enumerate(example.messages)]
        shape = to_json([marked, bool(example.tools)])
        if shape not in self._ways:
            markers = [word for word in shape.split('"') if word.startswith(_MARKER)]
            ways = []
            for history, system in itertools.product(chat_forms.HISTORY_FORMS, chat_forms.SYSTEM_FORMS):
                prompt = self._attempt(history(system(marked)), example.tools, self._reasoning)
                is_escaped_twice = f'\\"key\\": \\"{_MARKER}' in prompt
                ways.append(_Way(system, history, all(each in prompt for each in markers) and not is_escaped_twice))
                if ways[-1].is_whole:
                    break
            self._ways[shape] = sorted(ways, key=lambda way: not way.is_whole)
        return self._ways[shape]

    def _start_of_plain_reply(self) -> str:
        """What skips the reasoning where no switch does: what the template writes before a reply that has none."""
        off = self._greetings[False]
        if not thinking.is_for_thinking_model(self._text) or thinking.closes_thinking(thinking.close_thinking(off)):
            return ""
        has_switch = off != self._greetings[True]
        for fields in [{}] if has_switch else [{}, {"thinking": ""}]:
            turns = [*_GREETING, {"role": "assistant", "content": _MARKER, **fields}]
            before, found, _ = self._attempt(turns, None, False, add_generation_prompt=False).partition(_MARKER)
            if found and before.startswith(off) and before.removeprefix(off).strip():
                return before.removeprefix(off)
        return "" if has_switch else thinking.empty_block_for(off)

    def _attempt(self, messages: Messages, tools: Tools, reasoning: bool | None, **more: Any) -> str:
        with suppress(TemplateFailure):
            return self._run(messages, tools, reasoning, **more)
        return ""

    def _run(self, messages: Messages, tools: Tools, reasoning: bool | None, **more: Any) -> str:
        variables = {"messages": messages, "add_generation_prompt": True, "documents": None, **self._constants, **more}
        variables |= thinking.switches(self._text, reasoning)
        for offer in chat_forms.ways_to_offer(tools):
            try:
                return self._write(variables | offer)
            except TemplateFailure as failure:
                last = failure
        raise last

    def _write(self, variables: dict[str, Any]) -> str:
        limit = MAX_ADDED_CHARACTERS + 4 * len(to_json([variables["messages"], variables.get("tools")]))
        pieces, length = [], 0
        try:
            for piece in self._compiled.generate(copy.deepcopy(variables)):  # a template may change its lists
                length += len(piece)
                if length > limit:
                    raise ValueError(f"it writes more than {limit:,} characters")
                pieces.append(piece)
        except Exception as error:
            raise _failure(error) from error
        prompt = "".join(pieces)
        if not prompt.strip():
            raise TemplateFailure("it writes nothing")
        return prompt


def raw_prompt(example: Example) -> str:
    """The prompt for a model without a chat template, whose answer is the rest of the last line."""
    labels = {"system": "", "user": "Question: ", "assistant": "Answer: ", "tool": "Result: "}
    lines = [f"Tools: {to_json(example.tools)}"] if example.tools else []
    lines += [labels[message["role"]] + chat_forms.text_of(message) for message in example.messages]
    return "\n".join([*lines, "Answer:"])


def _marked(turn: dict[str, Any], number: int) -> dict[str, Any]:
    marked = {**turn, "content": f"{_MARKER}{number}text" if turn["content"] else ""}
    if "tool_calls" in turn:
        marked["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": {"key": f"{_MARKER}{number}call{index}x"}}}
            for index, call in enumerate(turn["tool_calls"])
        ]
        marked["content"] = turn["content"] and "text"  # many templates leave out the words beside a call
    return marked


class _GenerationTag(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _environment() -> SandboxedEnvironment:
    environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
    environment.filters["tojson"] = to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
    return environment


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _failure(error: Exception) -> TemplateFailure:
    return TemplateFailure(" ".join(str(error).split())[:200].rstrip(".") or type(error).__name__)
