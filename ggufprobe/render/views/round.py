"""What each format did to the values."""

from ggufprobe.base import units
from ggufprobe.records.contents import RoundedValue, Rounding
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Heading, Paragraph, Table

SCALES_SHOWN = 4


def view(record: Record, details: bool) -> list[Block]:
    blocks: list[Block] = [Paragraph(note, "aside") for note in record.notes]
    for rounding in record.rounding:
        table = Table(["value", "stored", "error", "relative", "bits", ""], list(map(_row, rounding.values)), "rrrrll")
        blocks += [Heading(_title(rounding)), table]
    if any(" " in value.bits for rounding in record.rounding for value in rounding.values):
        blocks.append(Paragraph("A float's bits are its sign, exponent and fraction.", "aside"))
    return blocks


def _title(rounding: Rounding) -> str:
    title = f"{rounding.name}: {rounding.bits_per_weight:g} bits a weight"
    if rounding.scales:
        scales = ["overflowed" if scale is None else f"{scale:.6g}" for scale in rounding.scales[:SCALES_SHOWN]]
        more = ", ..." if len(rounding.scales) > SCALES_SHOWN else ""
        title += f", {'shared scale' if len(rounding.scales) == 1 else 'block scales'} {', '.join(scales)}{more}"
    return title


def _row(value: RoundedValue) -> list[str]:
    outcome = "overflowed" if value.overflowed else "became zero" if value.became_zero else ""
    if value.stored is None or value.error is None:
        return [f"{value.value:.12g}", *[units.UNKNOWN] * 3, value.bits, outcome]
    share = abs(value.error / value.value) if value.value else None
    relative = units.UNKNOWN if share is None else f"{100 * share:.3g}%"
    error = f"{value.error:+.3g}" if value.error else "0"
    return [f"{value.value:.12g}", f"{value.stored:.9g}", error, relative, value.bits, outcome]
