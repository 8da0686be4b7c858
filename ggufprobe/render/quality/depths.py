"""KL divergence and recall with the context filled."""

from collections.abc import Iterator

from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Paragraph
from ggufprobe.render.quality.shared import Names
from ggufprobe.render.views import cells


def section(record: Record, names: Names) -> Iterator[Block]:
    found = [(names[each.name], at) for each in record.models if each.quality for at in each.quality.depths or []]
    reference = names[record.models[0].name]
    rows = [
        [
            f"{at.depth:,}",
            name,
            cells.with_range(at.kld.mean, 2) if at.kld else "(ref)" if name == reference else UNKNOWN,
            f"{at.recalled} of {at.asked}" if at.asked else UNKNOWN,
        ]
        for name, at in sorted(found, key=lambda pair: pair[1].depth)
    ]
    yield from cells.table(["tokens deep", "", "KL there", "facts recalled"], rows, "rl")
    if any(at.asked for _, at in found):
        yield Paragraph(
            "The facts are numbers that were planted earlier in the text, and asked for at that depth.", "aside"
        )
