"""The role of each column of a set of rows. One that may hold part of the task is used or refused, never dropped."""

import re
import reprlib
from collections import defaultdict
from statistics import fmean
from typing import Any, NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.base.shell import quoted
from ggufprobe.examples import names as known
from ggufprobe.examples.cells import as_text, words_of
from ggufprobe.examples.names import ANSWER_ROLES, ASKING_ROLES, Names, flag, is_about_the_row, option_mark, plain_name
from ggufprobe.examples.rows import Row

Roles = dict[str, str]  # by column

_MOST_COLUMNS = 500
_LIKE_OPTIONS = re.compile(r"(?:\w+ )?(?:option|choice|candidate|alternative|distractor)s?(?: \w)?|mc \d targets")
_LIKE_AN_INSTRUCTION = re.compile(r"task|instruct|prompt|direction|rule|guid|template|system|context|policy")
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
                    f"Give each its role, as in --columns {quoted(f'{roles[0]}={first},{spare}={other}')}."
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
    unknown = [column for column in columns if column not in roles]
    _refuse_what_cannot_be_asked(unknown, used, source)
    if unread := [column for column in unknown if _may_be_part_of_the_task(column, rows, used)]:
        raise InputError(
            f"{source} has long text or options under {_listed(unread)}, which may be part of the task. Show it to the "
            f"model with {flag('context', unread[0])}, or give it another role, or add {flag('ignore', *unread)}."
        )
    return Columns(used, [column for column in columns if column not in used])


def refuse_misnamed_answers(columns: Columns, rows: list[Row], names: Names, source: str) -> None:
    """For examples without answers. Those under an unknown name would be ignored, and the run would score none."""
    has_question = any(known.usual_role(column) in ("prompt", "instruction", "messages") for column in columns.used)
    label_names = () if has_question else ("category", "topic", "type", "tag", "language")
    suspects = _unexplained(columns, rows, names)
    suspects += [each for each in columns.left if plain_name(each) in label_names and not names.given_role(each)]
    if suspects:
        raise InputError(
            f"{source} has no expected answers, but there is {_listed(suspects)}. "
            f"Add {flag('expected', suspects[0])} if that holds them, or else {flag('ignore', *suspects)}."
        )


def refuse_misnamed_options(columns: Columns, rows: list[Row], names: Names, source: str) -> None:
    """For examples whose answers are letters that the questions do not show."""
    if suspects := _unexplained(columns, rows, names):
        raise InputError(
            f"{source} has letters as answers, but no options. If they are under {_listed(suspects)}, name them in "
            f"order, as in {flag('options', *suspects)}, or else add {flag('ignore', *suspects)}."
        )


def _unexplained(columns: Columns, rows: list[Row], names: Names) -> list[str]:
    return [
        column
        for column in columns.left
        if not (names.role(column) or is_about_the_row(column) or _is_constant(column, rows))
        and plain_name(column) not in ("column 1", "unnamed 0", "")  # a data frame's index
    ]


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
    # With no key beside them, answer1 and answer2 are more likely to be answers than options.
    offered = [column for column in columns if answers or not plain_name(column).startswith("answer")]
    return roles | dict.fromkeys(_option_columns(offered), "options")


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
        headings = [column for column in unknown if plain_name(column) in known.HEADINGS]
        texts += headings if texts or any(plain_name(column) == "description" for column in headings) else []
    if "prompt" in taken and taken & set(ANSWER_ROLES):
        return dict.fromkeys(texts, "context")
    if taken & {"prompt", "messages"}:
        return {}
    return dict.fromkeys(texts, "prompt" if len(texts) == 1 else "context")


def _refuse_what_cannot_be_asked(unknown: list[str], used: Roles, source: str) -> None:
    for column in unknown:
        if plain_name(column) in known.MEDIA:
            raise InputError(
                f"{source} has {column!r}, and only text can be asked. "
                f"If the examples can be answered without it, add {flag('ignore', column)}."
            )
        if column in ("__threshold", "threshold", "__transform") and "assertions" in used.values():
            raise InputError(f"{source} has {column!r}, which would change how its assertions are scored. Remove it.")


def _may_be_part_of_the_task(column: str, rows: list[Row], used: Roles) -> bool:
    name = plain_name(column)
    if is_about_the_row(column) or name in known.REPLIES:
        return False
    if _LIKE_OPTIONS.fullmatch(name) and "options" not in used.values():
        return True
    if _is_constant(column, rows) and not _LIKE_AN_INSTRUCTION.search(name):
        return False
    texts = [(words_of(row.cells[column]), row) for row in rows if column in row.cells]
    lengths = [len(_WORD.findall(text[:2000])) for text, _ in texts]
    is_long = fmean(lengths) >= _LONG_ON_AVERAGE or max(lengths) >= _LONG_ONCE
    return is_long and not all(_is_in_used_columns(text, row, used) for text, row in texts)


def _is_constant(column: str, rows: list[Row]) -> bool:
    return len(rows) > 1 and all(row.cells.get(column) == rows[0].cells.get(column) for row in rows)


def _is_in_used_columns(text: str, row: Row, used: Roles) -> bool:
    shown = words_of([row.cells.get(column) for column, role in used.items() if role not in ANSWER_ROLES])
    return text.strip().casefold() in shown.casefold()
