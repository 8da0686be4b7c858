"""JSON in a reply, compared by value wherever the model put it."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ggufprobe.examples.mentions import Mention

_START = re.compile(r'\{\s*["}]|\[')


class Found(NamedTuple):
    value: Any
    start: int
    end: int


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def canonical(value: Any) -> str:
    """One spelling for each value: keys in order, and 1.0 as 1. Unlike ==, it tells true from 1."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    return json.dumps(json.loads(json.dumps(value), parse_float=number), sort_keys=True, ensure_ascii=False)


def json_values(text: str) -> Iterator[Found]:
    """The objects and lists in a text, without those nested in others."""
    position = 0
    while start := _START.search(text, position):
        try:
            value, position = json.JSONDecoder(strict=False).raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, start.start() + 1)  # a whole part of a broken value is not the answer
        except (ValueError, RecursionError):
            return
        else:
            yield Found(value, start.start(), position)


def json_mentions(text: str, kinds: tuple[type, ...]) -> tuple[str, list[Mention]]:
    """The values of these kinds, and the text with them blanked out, since their words are not the reply's own."""
    found = [each for each in json_values(text) if isinstance(each.value, kinds)]
    for each in found:
        text = text[: each.start] + "_" * (each.end - each.start) + text[each.end :]
    text = re.sub(r"```\w*", lambda fence: " " * len(fence[0]), text)
    return text, [Mention(canonical(each.value), each.start, each.end) for each in found]
