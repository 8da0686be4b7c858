"""What the files said, prompt by prompt and side by side, for the HTML page."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ggufprobe.records.quality import Answer, Continuation, PromptOdds, Quality
from ggufprobe.records.record import Record
from ggufprobe.render.views.cells import names_of

MOST_PROMPTS = 100  # of each kind
Detail = TypeVar("Detail", PromptOdds, Answer, Continuation)


class Said(NamedTuple, Generic[Detail]):
    position: int  # of its entry
    name: str
    detail: Detail


class Evidence(NamedTuple):
    """Each holds one list for each prompt, the reference's words first."""

    changed_odds: list[list[Said[PromptOdds]]]
    kept_odds: list[list[Said[PromptOdds]]]
    answers: list[list[Said[Answer]]]
    texts: list[list[Said[Continuation]]]


def gather(record: Record) -> Evidence:
    odds = _by_prompt(record, lambda quality: quality.odds.details if quality.odds else [])
    answers = _by_prompt(record, lambda quality: quality.answers.details if quality.answers else [])
    texts = _by_prompt(record, lambda quality: quality.drift.details if quality.drift else [])
    return Evidence(
        changed_odds=[row for row in odds if any(said.detail.kept is False for said in row)],
        kept_odds=[row for row in odds if all(said.detail.kept is not False for said in row)],
        answers=[row for row in answers if any(said.detail.change for said in row)],
        texts=[row for row in texts if any(said.detail.identical is False for said in row)],
    )


def _by_prompt(record: Record, details_of: Callable[[Quality], Sequence[Detail]]) -> list[list[Said[Detail]]]:
    rows: dict[tuple[str, int], list[Said[Detail]]] = {}
    names = names_of(record)
    for position, entry in enumerate(record.models):
        seen: dict[str, int] = {}  # a user's file may hold one prompt twice
        for detail in details_of(entry.quality) if entry.quality else []:
            seen[detail.prompt] = seen.get(detail.prompt, 0) + 1
            rows.setdefault((detail.prompt, seen[detail.prompt]), []).append(Said(position, names[entry.name], detail))
    return list(rows.values())
