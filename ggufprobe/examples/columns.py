"""The role of each column of a set of rows. One that may hold part of the task is used or refused, never dropped."""

import re
import reprlib
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.examples import names as known
from ggufprobe.examples.cells import as_text, words_of
from ggufprobe.examples.names import ANSWER_ROLES, ASKING_ROLES, Names, is_about_the_row, option_mark, plain_name
from ggufprobe.examples.rows import Row

Roles = dict[str, str]  # by column

_MOST_COLUMNS = 500
_LONG_ON_AVERAGE = 5  # words
_LONG_ONCE = 12
# Chinese, Japanese and Thai have no spaces, and neither has much code.
_WORD = re.compile(r"[\u0e00-\u0e7f]{1,5}|[\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0e7f\u3040-\u9fff]{1,40}")


class Columns(NamedTuple):
    used: Roles
    left: list[str]

    def of(self, *roles: str) -> list[str]:
        return [column for column, role in self.used.items() if role in roles]

    def cells(self, row: Row, *roles: str) -> dict[str, Any]:
        return {column: row.cells[column] for column in self.of(*roles) if column in row.cells}

    def only(self, row: Row, *roles: str) -> str | None:
        """The column that gives a row this part. Several may, if they say the same."""
        cells = self.cells(row, *roles)
        first = next(iter(cells), None)
        for other in list(cells)[1:]:
            if first and as_text(cells[other]) != as_text(cells[first]):
                spare = "context" if roles[0] == "prompt" else "ignore"
                raise InputError(
                    f"{first!r} and {other!r} could both be the {roles[0]} text. "
                    f"Give each its role, as in --columns {roles[0]}={first},{spare}={other}."
                )
        return first


def assign_roles(rows: list[Row], names: Names, source: str) -> Columns:
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))
    if len(columns) > _MOST_COLUMNS:
        raise InputError(
            f"{source} has {len(columns):,} columns or keys, and the limit is {_MOST_COLUMNS}. Keep fewer."
        )
    given = _given_roles(columns, names, source)
    replaced = {_kind(role) for role in given.values()} & {"prompt", "answer", "options", "system", "messages"}
    usual = _usual_roles([column for column in columns if column not in given], rows)
    roles = given | {column: role for column, role in usual.items() if _kind(role) not in replaced}
    roles |= _text_roles(columns, roles)
    roles = {column: role for column, role in roles.items() if role != "text"}
    # In the file's order, but options in that of their letters or of --columns.
    order = [column for column in columns if roles.get(column) != "options"] + list(roles)
    used = {column: roles[column] for column in order if roles.get(column, "ignore") != "ignore"}
    if not set(used.values()) & set(ASKING_ROLES):
        raise InputError(
            f"{source} has nothing under prompt, question, text or messages. It has {_listed(columns)}. "
            "Name the columns with --columns prompt=NAME,expected=NAME."
        )
    for column in columns:
        if column not in roles:
            _refuse_part_of_the_task(column, rows, used, source)
    return Columns(used, [column for column in columns if column not in used])


def refuse_misnamed_answers(columns: Columns, rows: list[Row], names: Names, source: str) -> None:
    """For examples without answers. Those under an unknown name would be ignored, and the run would score none."""
    if "ignore" in names.given.values():  # whoever leaves a column out has looked at them all
        return
    has_question = any(known.usual_role(column) in ("prompt", "instruction", "messages") for column in columns.used)
    for column in columns.left:
        may_be_labels = not has_question and plain_name(column) in ("category", "topic", "type", "tag", "language")
        is_index = plain_name(column) in ("column 1", "unnamed 0", "")
        is_known = is_about_the_row(column) or is_index or known.usual_role(column)
        if may_be_labels or not (is_known or _is_constant(column, rows)):
            raise InputError(
                f"{source} has no expected answers, but there is {column!r}. "
                f"Add --columns expected={column} if it holds them, or else --columns ignore={column}."
            )


def _kind(role: str) -> str:
    return "answer" if role in ANSWER_ROLES and role != "accepted" else role


def _listed(columns: list[str]) -> str:
    return ", ".join(map(reprlib.repr, columns[:20])) + (" and more" if len(columns) > 20 else "")


def _given_roles(columns: list[str], names: Names, source: str) -> Roles:
    roles: Roles = {}
    for name, role in names.given.items():
        meant = [name] if name in columns else [each for each in columns if plain_name(each) == plain_name(name)]
        if not meant and role != "ignore":
            raise InputError(f"--columns names {name!r}, but {source} has nothing under it. It has {_listed(columns)}.")
        roles |= dict.fromkeys(meant, role)
    return roles


def _usual_roles(columns: list[str], rows: list[Row]) -> Roles:
    roles = {column: role for column in columns if (role := known.usual_role(column))}
    answers = [column for column, role in roles.items() if role == "expected"]
    for column in answers:
        above = [other for other in answers if _rank(other) < _rank(column)]
        if any(column in row.cells and other in row.cells for other in above for row in rows):
            del roles[column]
    if "text" in roles and _holds_whole_examples("text", rows, roles):
        roles["text"] = "ignore"
    return roles | dict.fromkeys(_option_columns(columns), "options")


def _rank(column: str) -> int:
    return next(rank for rank, names in enumerate(known.ANSWER_RANKS) if plain_name(column) in names)


def _holds_whole_examples(column: str, rows: list[Row], roles: Roles) -> bool:
    """Alpaca and its like repeat each example, answer and all, as one text to train on."""
    parts = [other for other, role in roles.items() if role in ("instruction", "prompt", "expected")]
    return any(roles[part] != "expected" for part in parts) and all(
        words_of(row.cells.get(part)).strip() in words_of(row.cells.get(column)) for row in rows for part in parts
    )


def _option_columns(columns: list[str]) -> list[str]:
    """Two or more whose names differ only in a letter from A on, or in a number from 0 or 1 on."""
    series: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for column in columns:
        if mark := option_mark(column):
            series[plain_name(column).removesuffix(mark)][mark] = column
    for marked in series.values():
        for order in ("abcdefghijklmnopqrstuvwxyz", [str(n) for n in range(26)], [str(n) for n in range(1, 27)]):
            length = next((count for count, mark in enumerate(order) if mark not in marked), len(order))
            if length > 1:
                return [marked[mark] for mark in order[:length]]
    return []


def _text_roles(columns: list[str], roles: Roles) -> Roles:
    """A column named `text` or the like is the prompt, or else a passage that the prompt is about."""
    taken = set(roles.values())
    texts = [column for column, role in roles.items() if role == "text"]
    unknown = [column for column in columns if column not in roles]
    if "assertions" in taken:  # promptfoo puts all its variables in the prompt
        texts += [column for column in unknown if not column.startswith("__") and column not in ("metadata", "id")]
    elif not taken & {"prompt", "messages", "instruction"}:
        texts += [column for column in unknown if plain_name(column) in known.HEADINGS]
    if "prompt" in taken and taken & set(ANSWER_ROLES):
        return dict.fromkeys(texts, "context")
    if taken & {"prompt", "messages"}:
        return {}
    return dict.fromkeys(texts, "prompt" if len(texts) == 1 else "context")


def _refuse_part_of_the_task(column: str, rows: list[Row], used: Roles, source: str) -> None:
    name = plain_name(column)
    if name in known.MEDIA:
        raise InputError(
            f"{source} has {column!r}, and only text can be asked. "
            f"If the examples can be answered without it, add --columns ignore={column}."
        )
    if column in ("__threshold", "threshold", "__transform") and "assertions" in used.values():
        raise InputError(f"{source} has {column!r}, which would change how its assertions are scored. Remove it.")
    if is_about_the_row(column) or name in known.REPLIES or _is_constant(column, rows):
        return
    texts = [(words_of(row.cells[column]), row) for row in rows if column in row.cells]
    lengths = [len(_WORD.findall(text[:2000])) for text, _ in texts]
    is_long = fmean(lengths) >= _LONG_ON_AVERAGE or max(lengths) >= _LONG_ONCE
    if is_long and not all(_is_in_used_columns(text, row, used) for text, row in texts):
        raise InputError(
            f"{source} has long text under {column!r}, which may be part of the task. Show it to the model with "
            f"--columns context={column}, or use expected={column} if it is the answer, or ignore={column}."
        )


def _is_constant(column: str, rows: list[Row]) -> bool:
    return len(rows) > 1 and all(row.cells.get(column) == rows[0].cells.get(column) for row in rows)


def _is_in_used_columns(text: str, row: Row, used: Roles) -> bool:
    shown = words_of([row.cells.get(column) for column, role in used.items() if role not in ANSWER_ROLES])
    return text.strip().casefold() in shown.casefold()
