"""What a column's name says about its part in an example: the usual names, and those that --columns gives."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.shell import quoted

# Roles that hold the answer. All but the first also say how to read it.
ANSWER_ROLES = ("expected", "accepted", "json", "index0", "index1", "assertions")
ASKING_ROLES = ("prompt", "instruction", "messages", "context", "text")
_GIVEN_ROLES = (
    *("prompt", "expected", "context", "options", "instruction", "system", "messages", "tools", "group"),
    *("accepted", "json", "index0", "index1", "ignore"),
)


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split(", "))


LABELS = _set("label, labels, gold label, class, class index, sentiment, intent, label text, label name, class name")
REPLIES = _set("output, completion, response, solution")  # a reply written out, by a person or a model
# The answer is taken from the first of these that a row has.
ANSWER_RANKS = (
    _set(
        "expected, expected answer, expected output, expected response, expected result, answer, answers, ideal, "
        "ideal answer, answer key, correct answer, correct option, final answer, gold, gold answer, ground truth, "
        "reference answer"
    ),
    _set("label text, label name, class name"),
    _set("target, targets, output, completion, response, reference, references, correct") | LABELS,
    _set("solution"),
)
HEADINGS = _set("title, subject, description")  # part of a text, but only a caption beside a question
MEDIA = _set("image, images, image url, image path, audio, video")
_NAMES = {
    "prompt": _set(
        "prompt, prompts, question, questions, input, inputs, problem, query, user input, user message, user prompt, "
        "question text, question stem, stem, ctx, goal"
    ),
    "text": _set(
        "text, sentence, content, body, review, tweet, message, ticket, email, sms, utterance, headline, input text, "
        "review text, comment text, ticket text, tweet text"
    ),
    "context": _set(
        "context, contexts, retrieved contexts, passage, passages, article, document, documents, paragraph, story, "
        "background, premise, hypothesis, sentence 1, sentence 2, question 1, question 2"
    ),
    "instruction": _set("instruction, instructions, task prefix"),
    "system": _set("system, system prompt, system message"),
    "messages": _set("messages, conversation, conversations"),
    "options": _set("choices, options, endings, answer choices, answer options, multiple choice targets"),
    "expected": frozenset().union(*ANSWER_RANKS),
    "accepted": _set(
        "accepted, accepted answers, acceptable answers, also accepted, aliases, answer aliases, possible answers, "
        "correct answers, golden answers"
    ),
    "assertions": _set("assert"),
    "tools": _set("tools, functions"),
    "group": _set("group"),
    "format": _set("response format"),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}
_OPTION = re.compile(r"(?:(?:option|choice|answer|ending|sol) |op)?([a-z])|(?:option|choice|answer|ending|sol) (\d\d?)")
_DISTRACTOR = re.compile(r"(?:distractor|(?:incorrect|wrong) answer) \d")
_ABOUT_THE_ROW = re.compile(
    r"(?:.+ )?(?:id|idx|uuid|url)|no|nr|ind|index|number|name|notes?|comments?|category|source|tags?|meta|metadata|"
    r"subject|topic|title|type|level|difficulty|split|language|date|author|licen[sc]e|explanation|rationale|"
    r"model|method|temperature|top p|seed|stream|max (?:\w+ )?tokens|tool choice|parallel tool calls"
)


class Names(NamedTuple):
    """The roles of column names. `given` holds those of --columns, which come before the usual ones."""

    given: dict[str, str]

    def given_role(self, name: object) -> str | None:
        return next((role for given, role in self.given.items() if plain_name(given) == plain_name(name)), None)

    def role(self, name: object) -> str | None:
        return self.given_role(name) or usual_role(name)

    def asks(self, name: object) -> bool:
        return self.role(name) in ASKING_ROLES


def plain_name(name: object) -> str:
    """A column's name as lower-case words, whether it is written answerKey, answer_key or "Answer key"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def usual_role(name: object) -> str | None:
    if str(name).startswith("__"):  # promptfoo's own columns
        kind = plain_name(name).partition(" ")[0]
        return {"expected": "assertions", "prefix": "instruction", "suffix": "suffix"}.get(kind)
    plain = plain_name(name)
    return "distractor" if _DISTRACTOR.fullmatch(plain) else _ROLES.get(plain)


def option_mark(name: object) -> str | None:
    """The letter or number of a column that may hold one option, such as B, option_b or choice2."""
    found = _OPTION.fullmatch(plain_name(name))
    return found and (found[1] or found[2])


def is_about_the_row(name: object) -> bool:
    """Whether a column is known to describe an example, and so to hold neither its task nor its answer."""
    return str(name).startswith("__") or bool(_ABOUT_THE_ROW.fullmatch(plain_name(name)))


def flag(role: str, *columns: str) -> str:
    """The --columns that gives these columns a role, for a message. Names match without their commas."""
    return f"--columns {quoted(role + '=' + ','.join(column.replace(',', ' ') for column in columns))}"


def read_names(columns: str | Mapping[str, str] | None) -> Names:
    """--columns: `prompt=Text,expected=Label`. Several columns may follow one role, as in `options=W,X,Y,Z`."""
    if isinstance(columns, Mapping):
        columns = ",".join(f"{role}={','.join(options.words(names))}" for role, names in columns.items())
    given: dict[str, str] = {}
    role = None
    for word in options.words(columns):
        before, equals, after = word.partition("=")
        role, name = (before.strip().lower(), after.strip()) if equals else (role, word)
        if role is None or role not in _GIVEN_ROLES or not name:
            raise InputError(
                f"--columns takes ROLE=COLUMN, as in prompt=Text,expected=Label, not {word!r}. "
                f"The roles are {', '.join(_GIVEN_ROLES)}."
            )
        if given.setdefault(name, role) != role:
            raise InputError(f"--columns gives {name!r} two roles, {given[name]} and {role}. Keep one.")
    return Names(given)
