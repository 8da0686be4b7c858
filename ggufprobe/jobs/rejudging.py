"""Saved `compare` runs under other limits, alone or joined into one table. Nothing is measured."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base import intervals
from ggufprobe.base.errors import InputError
from ggufprobe.parts.recommendation import judged
from ggufprobe.parts.verdicts import budget_for
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Basis, Budget, Comparison, Entry, Record


class Limits(NamedTuple):
    """Those that are None stay as the run had them."""

    max_kld: float | None = None
    max_lost: int | None = None
    margin: float | None = None
    min_speed: float | None = None
    memory: int | str | None = None


def judge_again(records: Sequence[Record], limits: Limits) -> Record:
    if any(record.command != "compare" or not record.models for record in records):
        raise InputError(
            "--check and limits such as --max-kld judge the runs of `compare`. Give only those, or leave them out."
        )
    if not share_a_reference(records):
        raise InputError(
            "These runs cannot be judged together: they need one reference, and the same text, examples and --only. "
            "Give them one at a time."
        )
    old, basis = records[-1].budget or Budget(), _basis(records[-1])
    # Without expected answers, a loss counts only under a --max-lost that was given.
    max_lost = None if basis == "replies" and old.basis is None else old.max_lost
    before = Limits(
        old.max_kld, max_lost, old.margin_points, old.min_tokens_per_s, old.memory_bytes and f"{old.memory_bytes}B"
    )
    chosen = before._replace(**{name: value for name, value in limits._asdict().items() if value is not None})
    record, budget = _joined([_with_current_intervals(each) for each in records]), budget_for(basis, *chosen)
    # The answers alone would pass a file that was never held to this limit.
    has_kld = any(entry.quality and entry.quality.kld for entry in record.models)
    if limits.max_kld is not None and budget.margin_points is not None and not has_kld:
        raise InputError("--max-kld needs KL, which this run did not measure. Leave it out, or compare again with kld.")
    return judged(record, budget)


def share_a_reference(records: Sequence[Record]) -> bool:
    """Whether all are runs of `compare` whose figures of quality can stand in one table."""
    if any(record.command != "compare" or not record.models for record in records):
        return False
    found = {(_identity(record.models[0]), record.material, _basis(record)) for record in records}
    checksums = {file.checksum for record in records if (file := record.models[0].file) and file.checksum}
    return len(records) == 1 or (len(found) == 1 and len(checksums) <= 1 and records[0].material is not None)


def adds_files(records: Sequence[Record]) -> bool:
    """Runs of the same files are there to compare machines, not files."""
    return len({frozenset(_identity(entry) for entry in record.models) for record in records}) > 1


def _identity(entry: Entry) -> tuple[object, ...]:
    """What its quality rests on. Threads and placement differ by machine, and change only the engine's rounding."""
    settings = entry.settings and (entry.settings.cache_types, entry.settings.lora)
    return entry.file and entry.file.fingerprint, settings


def _basis(record: Record) -> Basis:
    """A record that does not state it is read from its answers."""
    if record.budget and record.budget.basis:
        return record.budget.basis
    qualities = [entry.quality for entry in record.models if entry.quality]
    answers = next((quality.answers for quality in qualities if quality.answers), None)
    if answers and answers.source == "examples":
        return "examples" if answers.scored_against == "expected" else "replies"
    return "text"


def _with_current_intervals(record: Record) -> Record:
    """A record that states no basis has intervals of KL whose upper end is too low to pass a file by."""
    if record.budget and record.budget.basis:
        return record

    def widened(entry: Entry) -> Entry:
        if not entry.quality or not (kld := entry.quality.kld) or not kld.window_means:
            return entry
        kld = replace(kld, mean=intervals.mean_of_skewed(kld.window_means))
        return replace(entry, quality=replace(entry.quality, kld=kld))

    return replace(record, models=list(map(widened, record.models)))


def _joined(records: Sequence[Record]) -> Record:
    """An entry that was run again is taken from the later run."""
    if len(records) == 1:
        return records[0]
    reference = max((record.models[0] for record in records), key=_evidence)
    entries: dict[str, Entry] = {}
    comparisons: dict[tuple[str, str, str], Comparison] = {}
    for record in records:
        names = {record.models[0].name: reference.name}
        for entry in record.models[1:]:
            name = entry.name
            while name == reference.name or (name in entries and _identity(entries[name]) != _identity(entry)):
                name += " (again)"
            names[entry.name], entries[name] = name, replace(entry, name=name)
        for each in record.comparisons:
            renamed = replace(each, name=names[each.name], baseline=names[each.baseline])
            comparisons[renamed.name, renamed.baseline, renamed.measure] = renamed
    machines = {record.machine and record.machine.processor for record in records}
    notes = [f"Joined from {len(records)} runs. Speeds of different runs were not timed side by side."]
    if len(machines) > 1:
        notes.append("The runs come from different machines, so their speeds and memory cannot be compared.")
    return replace(
        records[-1],
        status="done" if all(record.status == "done" for record in records) else "partial",
        models=[reference, *entries.values()],
        comparisons=list(comparisons.values()),
        notes=list(dict.fromkeys([*notes, *(note for record in records for note in record.notes)])),
        elapsed_s={},
        engine_s=None,
    )


def _evidence(reference: Entry) -> tuple[int, bool, bool]:
    """The run in which the reference did the most is the one to set the others beside."""
    quality = reference.quality or Quality()
    sections = [quality.answers, quality.odds, quality.drift]
    return sum(len(each.details) for each in sections if each), not quality.saved_reference, bool(reference.speed)
