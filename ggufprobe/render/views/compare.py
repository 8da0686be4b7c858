"""`compare`: the answer, one table and the reasons, then the evidence that bears on them."""

from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.intervals import SIGNIFICANCE
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.quality import Quality
from ggufprobe.records.record import Entry, Record
from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph
from ggufprobe.render.quality import answers, depths, divergence, drift, odds
from ggufprobe.render.views import cells
from ggufprobe.render.views.bench import limits_table

OUTCOMES = {"pass": "passes", "fail": "fails", "undecided": "is undecided"}
ABOUT_KL = (
    "KL measures how far a file's odds for the next word are from the reference's: 0 is the same. The usual limit of "
    "0.05 lies between the published figures for Llama 3 8B at Q4_K_M (0.03) and Q3_K_M (0.10)."
)
MORE = "--details shows all the evidence, now or with `ggufprobe report RUN --details`."


def view(record: Record, details: bool) -> list[Block]:
    names = cells.names_of(record)
    blocks: list[Block] = [Paragraph(record.recommendation.reason, "lead")] if record.recommendation else []
    kld = "KL on replies" if record.is_by_replies else "KL"
    columns = ["", "size", "bits", "needs", "prefill/s", "decode/s", kld, "same top word", "answers"]
    blocks += cells.table(columns, [[names[entry.name], *_summary(entry, record)] for entry in record.models])
    if verdicts := list(_verdicts(record, names)):
        blocks.append(Items(verdicts))
    blocks += [*_command(record), *cells.remarks(record), *_asides(record, names)]
    if not details:
        brief = {Heading("Answers"): answers.section(record, names, details=False)} if _answers_matter(record) else {}
        brief[Heading("At depth")] = depths.section(record, names)
        return [*blocks, *_headed(brief), Paragraph(MORE, "aside")]
    sections = {
        Heading("Answers", "answers"): answers.section(record, names),
        Heading("At depth", "depth"): depths.section(record, names),
        Heading("KL divergence on the replies", "kld"): divergence.on_replies(record, names),
        Heading("KL divergence", "kld"): divergence.on_text(record, names),
        Heading("Speed, in tokens a second", "speed"): _speed(record, names),
        Heading(f"Memory at context {_contexts(record)}", "memory"): cells.memory_table(record),
        Heading("What the files hold", "contents"): _contents(record, names),
        Heading("Next-word odds", "odds"): odds.section(record, names),
        Heading("Drift", "drift"): drift.section(record, names),
    }
    return [*blocks, *_headed(sections), cells.footer(record)]


def _headed(sections: dict[Heading, Iterator[Block]]) -> Iterator[Block]:
    for heading, section in sections.items():
        if shown := list(section):
            yield from [heading, *shown]


def _answers_matter(record: Record) -> bool:
    """The user's own always do. The built-in ones do when they stand in for KL, or have failed a file."""
    qualities = [entry.quality for entry in record.models if entry.quality]
    return not any(quality.kld for quality in qualities) or any(
        found.source == "examples" or (found.p_value is not None and found.p_value < SIGNIFICANCE)
        for quality in qualities
        if (found := quality.answers)
    )


def _command(record: Record) -> Iterator[Block]:
    chosen = record.recommendation.name if record.recommendation else None
    yield from (
        Command(entry.server_command) for entry in record.models if entry.name == chosen and entry.server_command
    )


def _asides(record: Record, names: dict[str, str]) -> Iterator[Block]:
    qualities = {names[entry.name]: entry.quality for entry in record.models if entry.quality}
    if reused := [name for name, quality in qualities.items() if quality.reused and not quality.saved_reference]:
        yield Paragraph(f"Quality reused from an earlier run: {', '.join(reused)}. --fresh measures it anew.", "aside")
    if any(quality.kld or quality.reply_kld for quality in qualities.values()):
        yield Paragraph(ABOUT_KL, "aside")


def _contexts(record: Record) -> str:
    return ", ".join(dict.fromkeys(str(entry.settings.context) for entry in record.models if entry.settings))


def _summary(entry: Entry, record: Record) -> list[str]:
    file, found = entry.file or FileFacts(), entry.quality or Quality()
    prefill, decode = entry.first_speed("prefill"), entry.first_speed("decode")
    missing = "(ref)" if entry is record.models[0] else UNKNOWN
    kld, scored = found.reply_kld if record.is_by_replies else found.kld, found.answers
    return [
        units.size(file.bytes),
        f"{file.bits_per_weight:.1f}" if file.bits_per_weight else UNKNOWN,
        units.size(entry.memory.needed_bytes if entry.memory else None),
        units.figure(prefill.tokens_per_s.value if prefill and prefill.tokens_per_s else None),
        cells.with_margin(decode.tokens_per_s if decode else None),
        units.figure(kld.mean.value, 2) if kld else missing,
        units.percent(kld.same_top.value) if kld else missing,
        f"{scored.right}/{scored.total}" if scored and scored.scored_against == "expected" else UNKNOWN,
    ]


def _verdicts(record: Record, names: dict[str, str]) -> Iterator[list[str]]:
    for entry in record.models:
        name, verdict = names[entry.name], entry.verdict
        if entry.quality and entry.quality.saved_reference:
            yield [f"{name} is a saved reference, and was not run here."]
        elif verdict and not entry.error and (entry is not record.models[0] or verdict.outcome != "pass"):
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
