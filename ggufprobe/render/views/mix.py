"""`mix`: which file was written and why, the two side by side, and how to make it again."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.mixing import Mix
from ggufprobe.records.record import Entry, Record
from ggufprobe.render.document import Block, Command, Heading, Paragraph, Table
from ggufprobe.render.views import cells, sensitivity


def view(record: Record, details: bool) -> list[Block]:
    summary, names = record.mix, cells.names_of(record)
    if not summary or not record.recommendation or not record.probing:
        return [*cells.remarks(record), cells.footer(record)]
    columns = ["", "size", "bits", "KL", "same top word", "prefill/s", "decode/s", ""]
    rows = [[names[e.name], *_figures(e), "written" if e.name == summary.written else ""] for e in record.models]
    commands = [entry.server_command for entry in record.models if entry.name == summary.written]
    return [
        Paragraph(record.recommendation.reason, "lead"),
        *cells.table(columns, rows, "lrrrrrrl"),
        Paragraph(" ".join(_evidence(record, summary))),
        *cells.remarks(record),
        *(Command(command) for command in commands if command),
        Heading("The mix's types"),
        _types(record, summary),
        *(sensitivity.layer_map(record.sensitivity) if details else []),
        Heading("To make the same file with llama.cpp"),
        Command(summary.quantize_command),
        Paragraph(sensitivity.method(record.sensitivity, record.probing), "aside"),
        cells.footer(record),
    ]


def _figures(entry: Entry) -> list[str]:
    file, kld = entry.file, entry.quality.kld if entry.quality else None
    speeds = {row.phase: row.tokens_per_s for row in entry.speed}
    return [
        units.size(file.bytes if file else None),
        f"{file.bits_per_weight:.2f}" if file and file.bits_per_weight else UNKNOWN,
        cells.with_range(kld.mean if kld else None, 2),
        units.percent(kld.same_top.value if kld else None),
        cells.with_margin(speeds.get("prefill")),
        cells.with_margin(speeds.get("decode")),
    ]


def _evidence(record: Record, summary: Mix) -> Iterator[str]:
    yield f"The limit was {units.size(summary.limit_bytes)}."
    if (quality := record.models[-1].quality) and quality.kld:
        yield f"KL is on {quality.kld.tokens:,} tokens that played no part in the choice."
    if summary.foretold_kld_ratio:
        yield f"The sensitivity foretold a ratio of {summary.foretold_kld_ratio:.2f}."
    if summary.stock:
        yield "Both files have the same importance matrix."
    phases = {row.test: row.phase for row in record.models[-1].speed}
    for each in record.comparisons:
        if (each.name, each.baseline) == (summary.mixed, summary.stock) and each.measure in phases:
            yield f"The mix's {phases[each.measure]} runs at {cells.ratio(each)} the speed of {summary.stock_recipe}'s."


def _types(record: Record, summary: Mix) -> Table:
    roles = {name: row.role for row in record.sensitivity for name in row.tensors}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, kind in summary.layout.items():
        counts[roles.get(name, "not measured")][kind] += 1
    rows = [[role, ", ".join(f"{n} {kind}" for kind, n in counts[role].most_common())] for role in sorted(counts)]
    return Table(["", "tensors"], rows, "ll")
