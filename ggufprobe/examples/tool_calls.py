"""Tool calls in a reply, in each of the forms that chat templates ask for: JSON, XML and Python."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from ggufprobe.examples.answer_json import canonical, json_or_text, json_values

Tools = Mapping[str, Sequence[str]]  # each tool's parameters, in order

_NAME = r"[\w.-]+"
# Tags may have a prefix or a suffix: <｜DSML｜invoke>, <atem:parameter>, <arg_key:opensource>.
_PREFIX, _SUFFIX = r"(?:[^<>\s/]*[:|｜])?", r"(?::\w+)?"
_XML_CALL = re.compile(
    rf"""(?:<function=({_NAME})>
      | <{_PREFIX}(?:invoke|function)\ name="({_NAME})">
      | <\|open\|>call\ tool="({_NAME})"
      | <{_PREFIX}tool_call{_SUFFIX}>\s*({_NAME})(?=\s*<)
    )(.*?)(?:</{_PREFIX}(?:function|invoke|tool_call){_SUFFIX}>|<\|close\|>call)""",
    re.VERBOSE | re.DOTALL,
)
_XML_ARGUMENTS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"<parameter=([^<>]+)>(.*?)</parameter>",
        rf'<{_PREFIX}param(?:eter)? name="([^"]+)"[^<>]*>(.*?)</{_PREFIX}param(?:eter)?>',
        rf"<{_PREFIX}arg_key{_SUFFIX}>([^<>]+)</.*?<{_PREFIX}arg_value{_SUFFIX}>(.*?)</{_PREFIX}arg_value",
        r'<\|open\|>argument key="([^"]+)".*?<\|sep\|>(.*?)<\|close\|>argument',
    )
]
_ELEMENT = re.compile(rf"<({_NAME})>(.*?)</\1>", re.DOTALL)
_MINIMAX_PREFIX = "]<]minimax[>["
_GEMMA_CALL = re.compile(rf"<\|tool_call>call:({_NAME})(\{{.*?\}})(?:<tool_call\|>|\Z)", re.DOTALL)
_GEMMA_QUOTE = '<|"|>'
# Mistral, DeepSeek, Kimi, Solar, Functionary and gpt-oss write the name in front of the JSON arguments.
_NAME_BEFORE = re.compile(
    rf"({_NAME})(?::\d+)?(?P<marker>(?:\[CALL_ID\]\w+)?\[ARGS\]|<[^<>]*(?:sep|arg)[^<>]*>)?(?:[>(]|\s*(?:```json\s*)?)\Z"
)
_MOST_BRACKETS = 50  # tried as the end of one Python call
_CONSTANTS = {"true": True, "false": False, "null": None}


class Untyped(str):
    """An argument in XML, where the text 2 may be a number or a string."""


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]

    def is_same_as(self, expected: "Call") -> bool:
        return self.name == expected.name and _same(self.arguments, expected.arguments)


def tools_offered(tools: Sequence[dict[str, Any]]) -> Tools:
    functions = [tool.get("function", tool) for tool in tools]
    return {each["name"]: list(_mapping(_mapping(each.get("parameters")).get("properties"))) for each in functions}


def calls_of(value: Any) -> list[Call]:
    """The calls that a JSON value is, or none if it is anything else."""
    calls = [_as_call(item, {}) for item in (value if isinstance(value, list) else [value])]
    return [call for call in calls if call] if all(calls) else []


def calls_in(text: str, tools: Tools) -> list[Call]:
    """A reply keeps to one form, and the arguments of one form may quote another, so the first form found counts."""
    text = text.replace(_MINIMAX_PREFIX, "")
    forms = (_xml_calls(text), _gemma_calls(text), _python_calls(text, tools), _json_calls(text, tools))
    return next(filter(None, map(list, forms)), [])


def _same(given: Any, expected: Any) -> bool:
    if isinstance(given, Untyped):
        if isinstance(expected, str):
            return expected.strip() in (given, json_or_text(given))
        if not given:
            return expected in ([], {})
        given = _literal(given)
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(_same(given[key], expected[key]) for key in given)
    if isinstance(given, list) and isinstance(expected, list):
        return len(given) == len(expected) and all(map(_same, given, expected))
    return canonical(given) == canonical(expected)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_call(value: Any, tools: Tools) -> Call | None:
    fields = _mapping(value)
    fields = _mapping(fields.get("function")) or fields
    if len(fields) == 1 and (name := next(iter(fields))) in tools:  # Apertus
        return Call(name, _mapping(fields[name]))
    named = fields.get("name", fields.get("tool_name"))
    keys = [key for key in fields if key not in ("name", "tool_name", "id", "type", "tool_call_id")]
    if not isinstance(named, str) or keys not in (["arguments"], ["parameters"], ["args"]):
        return None
    arguments = fields[keys[0]]
    arguments = json_or_text(arguments) if isinstance(arguments, str) else arguments  # chat APIs give them as text
    return Call(named, arguments) if isinstance(arguments, dict) else None


def _json_calls(text: str, tools: Tools) -> Iterator[Call]:
    for value, start, _ in json_values(text):
        before = _NAME_BEFORE.search(text[max(0, start - 120) : start])
        name = before[1].removeprefix("functions.") if before else ""
        if before and isinstance(value, dict) and (name in tools or (before["marker"] and not _as_call(value, {}))):
            yield Call(name, value)
        else:
            yield from filter(None, (_as_call(each, tools) for each in (value if isinstance(value, list) else [value])))


def _xml_calls(text: str) -> Iterator[Call]:
    for *names, body in _XML_CALL.findall(text):
        pairs = next(filter(None, (pattern.findall(body) for pattern in _XML_ARGUMENTS)), [])
        arguments = {key.strip(): _untyped(value) for key, value in pairs} or json_or_text(body)
        yield Call("".join(names), _mapping(arguments) or _mapping(_elements(body)))


def _untyped(text: str) -> Untyped:
    return Untyped(text.strip().removeprefix("<![CDATA[").removesuffix("]]>"))


def _elements(text: str) -> Any:
    """MiniMax-M3 writes each key as a tag, and a list as <item> tags."""
    children = _ELEMENT.findall(text)
    if not children:
        return _untyped(text)
    if all(tag == "item" for tag, _ in children):
        return [_elements(inner) for _, inner in children]
    return {tag: _elements(inner) for tag, inner in children}


def _gemma_calls(text: str) -> Iterator[Call]:
    """JSON with bare keys and a quotation mark of its own."""
    for name, body in _GEMMA_CALL.findall(text):
        pieces = body.split(_GEMMA_QUOTE)
        pieces[1::2] = map(json.dumps, pieces[1::2])
        pieces[::2] = (re.sub(r"([{,]\s*)([^\s{}\[\],:\"]+):", r'\1"\2":', piece) for piece in pieces[::2])
        if isinstance(arguments := json_or_text("".join(pieces)), dict):
            yield Call(name, arguments)


def _python_calls(text: str, tools: Tools) -> Iterator[Call]:
    """Calls of the tools on offer, and any others in one list with them. Those quoted in JSON are not calls."""
    quoted = [(start, end) for value, start, end in json_values(text) if isinstance(value, dict)]
    position = 0
    while start := re.compile(rf"(?<![\w.-])({_NAME})\(").search(text, position):
        position = start.end()
        is_listed = text[: start.start()].rstrip().endswith(("[", "),"))
        if (start[1] in tools or is_listed) and not any(first < position < last for first, last in quoted):
            for end in islice(re.compile(r"\)").finditer(text, position), _MOST_BRACKETS):
                if (arguments := _python_arguments(text[position : end.start()], tools.get(start[1], ()))) is not None:
                    yield Call(start[1], arguments)
                    position = end.end()
                    break


def _python_arguments(text: str, parameters: Sequence[str]) -> dict[str, Any] | None:
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        call = ast.parse(f"f({text})", mode="eval").body
        if isinstance(call, ast.Call) and len(call.args) <= len(parameters):
            nodes = [
                *zip(parameters, call.args, strict=False),
                *((str(each.arg), each.value) for each in call.keywords),
            ]
            return {name: _python_value(node) for name, node in nodes}
    return None


def _literal(text: str) -> Any:
    """Templates write an argument's value as JSON or as Python."""
    if (value := json_or_text(text)) is not text:
        return value
    return (_python_arguments(text, ["value"]) or {}).get("value", str(text))


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def _python_value(node: ast.expr) -> Any:
    return json.loads(json.dumps(ast.literal_eval(_JsonConstants().visit(node))))
