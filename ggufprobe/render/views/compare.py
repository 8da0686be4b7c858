"""`compare`: the answer, one table, then the evidence."""

from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.speed import Speed
from ggufprobe.render.document import Block, Heading, Items, Paragraph
from ggufprobe.render.views import cells, quality
from ggufprobe.render.views.bench import limits_table

OUTCOMES = {"pass": "passes", "fail": "fails", "undecided": "is undecided"}


def view(record: Record, details: bool) -> list[Block]:
    names = cells.names_of(record)
    blocks: list[Block] = [Paragraph(record.recommendation.reason, "lead")] if record.recommendation else []
    columns = ["", "size", "bits", "needs", "prefill", "decode", "of ceiling", "KL div.", "same top", "answers"]
    blocks += cells.table(columns, [[names[e.name], *_summary(e, e is record.models[0])] for e in record.models])
    if verdicts := list(_verdicts(record, names)):
        blocks.append(Items(verdicts))
    blocks += cells.remarks(record)
    sections = {
        "What the files hold": _contents(record, names),
        "Speed, in tokens a second": _speed(record, names),
        f"Memory at context {_contexts(record)}": cells.memory_table(record),
        "KL divergence": quality.divergence(record, names, details),
        "Next-word odds": quality.odds(record, names, details),
        "Answers": quality.answers(record, names, details),
        "Drift": quality.drift(record, names, details),
    }
    for title, section in sections.items():
        if shown := list(section):
            blocks += [Heading(title), *shown]
    return [*blocks, cells.footer(record)]


def _row(entry: Entry, phase: str) -> Speed | None:
    return next((row for row in entry.speed if row.phase == phase), None)


def _contexts(record: Record) -> str:
    return ", ".join(dict.fromkeys(str(entry.settings.context) for entry in record.models if entry.settings))


def _summary(entry: Entry, is_reference: bool) -> list[str]:
    file, found = entry.file or FileFacts(), entry.quality or Quality()
    prefill, decode = _row(entry, "prefill"), _row(entry, "decode")
    missing = "(ref)" if is_reference else UNKNOWN
    answers = found.answers
    return [
        units.size(file.bytes),
        f"{file.bits_per_weight:.1f}" if file.bits_per_weight else UNKNOWN,
        units.size(entry.memory.needed_bytes if entry.memory else None),
        units.figure(prefill.tokens_per_s.value if prefill and prefill.tokens_per_s else None),
        cells.with_margin(decode.tokens_per_s if decode else None),
        cells.bound(decode),
        units.figure(found.kld.mean.value, 2) if found.kld else missing,
        units.percent(found.kld.same_top.value) if found.kld else missing,
        f"{answers.right}/{answers.total}" if answers and answers.right is not None else missing,
    ]


def _verdicts(record: Record, names: dict[str, str]) -> Iterator[list[str]]:
    for entry in record.models:
        name, verdict = names[entry.name], entry.verdict
        if verdict and not entry.error and (entry is not record.models[0] or verdict.outcome != "pass"):
            yield [f"{name} {OUTCOMES[verdict.outcome]}: {verdict.reason}."]
        if verdict and verdict.outdone_by:
            yield [f"{name} is larger and slower than {names[verdict.outdone_by]}, and no better."]
        if entry.quality and entry.quality.different_model:
            yield [f"{name} is another model: its figures are differences between models, not losses to rounding."]


def _contents(record: Record, names: dict[str, str]) -> Iterator[Block]:
    rows = []
    for entry in record.models:
        if (file := entry.file) and file.weights:
            shares = {name: share.weights / file.weights for name, share in file.types.items()}
            mix = ", ".join(f"{name} {share:.0%}" if share >= 0.01 else f"{name} <1%" for name, share in shares.items())
            rows.append([names[entry.name], f"{file.weights:,}", f"{file.bits_per_weight:.2f}", mix])
    return cells.table(["", "weights", "bits", "share of the weights"], rows, "lrrl")


def _speed(record: Record, names: dict[str, str]) -> Iterator[Block]:
    reference = record.models[0].name
    ratios = {(each.name, each.measure): each for each in record.comparisons if each.baseline == reference}
    tests = list(dict.fromkeys(row.test for entry in record.models for row in entry.speed))
    rows = []
    for entry in record.models:
        speeds = {row.test: row.tokens_per_s for row in entry.speed}
        pairs = ((cells.with_margin(speeds.get(test)), cells.ratio(ratios.get((entry.name, test)))) for test in tests)
        rows.append([names[entry.name], *(cell for pair in pairs for cell in pair)])
    yield from cells.table(["", *(title for test in tests for title in (test, "paired ratio"))], rows)
    yield from limits_table(record)
