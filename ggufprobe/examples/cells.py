"""One value of a row, as text or as the list or object that a table's cell spells out."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any

from ggufprobe.base.errors import InputError

_LONGEST_LITERAL = 200_000  # Python's parser takes some hundred bytes for each character
_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMPY_SPELLING = re.compile(rf"(?<!\\)({_STRING})(\s+(?=['\"]))?|array(?=\()|,\s*dtype=[^()]*")


def plain_value(value: Any) -> Any:
    """A data frame's value in Python's own types, with None for each kind of empty cell."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, Mapping):
        return {key: plain_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(inner) for inner in value]
    return value


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        is_json = isinstance(value, dict | list | bool | bytes | set)
        text = json.dumps(value, ensure_ascii=False) if is_json else str(value).strip()
        text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a value cannot be written as text ({error}). Give plain text or JSON values.") from error
    return text


def words_of(value: object) -> str:
    """The texts inside a value, however deep, without the keys and brackets around them."""
    if isinstance(value, dict | list):
        return " ".join(map(words_of, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def structure_in(value: Any) -> Any:
    """The list or object that a cell spells in JSON, or as pandas prints one. Any other value comes back as it is."""
    if not (isinstance(value, str) and re.match(r"\s*[\[{]", value)):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        if len(value) > _LONGEST_LITERAL:
            return value
    # NumPy prints no commas, and Python would join the neighbouring strings into one.
    literal = _NUMPY_SPELLING.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), value.strip())
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes, as in LaTeX
            parsed = ast.literal_eval(literal)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value
    return parsed if isinstance(parsed, dict | list) else value
