"""KL divergence, on the text and on the reference's replies."""

from collections.abc import Iterator

from ggufprobe.base.units import counted, figure
from ggufprobe.records.quality import Kld
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Paragraph, Table
from ggufprobe.render.quality.shared import Names, alike_pairs, first_few, quoted, sections_of
from ggufprobe.render.views import cells


def on_text(record: Record, names: Names) -> Iterator[Block]:
    if found := sections_of(record, names, lambda quality: quality.kld)[1]:
        kld, alike = found[0][1], alike_pairs(record, names, "kld")
        yield _table(found)
        yield Paragraph(
            f"Scored in windows of {kld.window_tokens} tokens from a text of {kld.text_tokens:,}"
            + ("." if kld.protocol == "windows" else f", as {kld.protocol} scores them.")
            + (f" These cannot be told apart by KL: {first_few(alike, '; ')}." if alike else ""),
            "aside",
        )
        yield from _worst(found, names[record.models[0].name])


def on_replies(record: Record, names: Names) -> Iterator[Block]:
    if found := sections_of(record, names, lambda quality: quality.reply_kld)[1]:
        yield _table(found)
        replies = counted(max(len(kld.window_means) for _, kld in found), "prompt")
        yield Paragraph(f"Scored on the reference's replies to {replies}, through each file's chat template.", "aside")
        yield from _worst(found, names[record.models[0].name])


def _table(found: list[tuple[str, Kld]]) -> Table:
    rows = [
        [
            name,
            f"{kld.tokens:,}",
            cells.with_range(kld.mean, 2),
            *(figure(value, 2) for value in (kld.median, kld.p99, kld.max)),
            cells.with_range(kld.same_top.scaled(100), unit="%"),
            cells.with_range(kld.perplexity_ratio, 4, "x"),
        ]
        for name, kld in found
    ]
    return Table(["", "tokens", "mean", "median", "p99", "max", "same top token", "perplexity"], rows)


def _worst(found: list[tuple[str, Kld]], reference_name: str) -> Iterator[Block]:
    for name, kld in found:
        rows = [[figure(each.kld, 2), *map(quoted, (each.context, each.reference_top, each.top))] for each in kld.worst]
        if rows:
            yield Table(["KL", "highest, after", reference_name, name], rows, "rlll", f"Where {name} differs most")
