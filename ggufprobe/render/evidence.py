"""What the files said, prompt by prompt and side by side, for the HTML page."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ggufprobe.records.quality import Answer, Continuation, PromptOdds, Quality
from ggufprobe.records.record import Record
from ggufprobe.render.views.cells import names_of

Detail = TypeVar("Detail", PromptOdds, Answer, Continuation)


class Said(NamedTuple, Generic[Detail]):
    files: dict[int, str]  # all that said it: each entry's position and name
    detail: Detail


class Evidence(NamedTuple):
    """Each holds one list for each prompt, the reference's words first."""

    changed_odds: list[list[Said[PromptOdds]]]
    kept_odds: list[list[Said[PromptOdds]]]
    changed_answers: list[list[Said[Answer]]]  # the lost first, then the possibly lost, then the gained
    unread_answers: list[list[Said[Answer]]]  # the others in which a reply is unclear or loops
    texts: list[list[Said[Continuation]]]


def gather(record: Record) -> Evidence:
    odds = _by_prompt(record, lambda quality: quality.odds.details if quality.odds else [])
    answers = _by_prompt(record, lambda quality: quality.answers.details if quality.answers else [])
    texts = _by_prompt(record, lambda quality: quality.drift.details if quality.drift else [])
    changed = [row for row in answers if any(said.detail.change or said.detail.possibly_lost for said in row)]
    unchanged = [row for row in answers if not any(said.detail.change or said.detail.possibly_lost for said in row)]
    return Evidence(
        changed_odds=[row for row in odds if any(said.detail.kept is False for said in row)],
        kept_odds=[row for row in odds if all(said.detail.kept is not False for said in row)],
        changed_answers=sorted(changed, key=_gravity, reverse=True),
        unread_answers=[row for row in unchanged if any(_is_unclear(each.detail) or each.detail.loops for each in row)],
        texts=[row for row in texts if any(said.detail.identical is False for said in row)],
    )


def remarks_on(answer: Answer) -> str:
    """How a reply was judged, and how it ended."""
    if answer.expected is None:
        judged = ["worded otherwise"] if answer.change else []
    elif answer.change:
        judged = [answer.change]
    else:
        judged = ["unclear" if _is_unclear(answer) else "right" if answer.right else "wrong"]
    hidden = ["possibly lost"] if answer.possibly_lost else []
    ending = ["loops"] if answer.loops else ["cut off"] if answer.cut_off else []
    return ", ".join(judged + hidden + ending)


def _is_unclear(answer: Answer) -> bool:
    return answer.right is None and answer.expected is not None


def _gravity(row: list[Said[Answer]]) -> tuple[int, int]:
    lost = sum(len(said.files) for said in row if said.detail.change == "lost")
    return lost, sum(len(said.files) for said in row if said.detail.possibly_lost)


def _by_prompt(record: Record, details_of: Callable[[Quality], Sequence[Detail]]) -> list[list[Said[Detail]]]:
    rows: dict[tuple[str, int], list[Said[Detail]]] = {}
    names = names_of(record)
    for position, entry in enumerate(record.models):
        seen: dict[str, int] = {}  # a user's file may hold one prompt twice
        for detail in details_of(entry.quality) if entry.quality else []:
            seen[detail.prompt] = seen.get(detail.prompt, 0) + 1
            row = rows.setdefault((detail.prompt, seen[detail.prompt]), [])
            if alike := [said for said in row if _as_shown(said.detail) == _as_shown(detail)]:
                alike[0].files[position] = names[entry.name]
            else:
                row.append(Said({position: names[entry.name]}, detail))
    return list(rows.values())


def _as_shown(detail: PromptOdds | Answer | Continuation) -> object:
    """Files that said the same are shown together."""
    if isinstance(detail, Answer):
        return detail.text, remarks_on(detail)
    return detail.text if isinstance(detail, Continuation) else detail.top
