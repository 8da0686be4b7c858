"""What each format did to the values."""

import math

from ggufprobe.base import units
from ggufprobe.records.contents import RoundedValue, Rounding
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Heading, Paragraph, Table

SCALES_SHOWN = 4
MOST_VALUES = 32  # past this, a summary leads and only the first few are shown
FIRST_FEW = 8


def view(record: Record, details: bool) -> list[Block]:
    blocks: list[Block] = [Paragraph(note, "aside") for note in record.notes]
    count = max((len(rounding.values) for rounding in record.rounding), default=0)
    if count > MOST_VALUES:
        titles = ["format", "bits", "relative error (RMS)", "largest error", "became zero", "overflowed"]
        blocks.append(Table(titles, list(map(_summary, record.rounding))))
    shown = FIRST_FEW if count > MOST_VALUES and not details else count
    for rounding in record.rounding:
        rows = list(map(_row, rounding.values[:shown]))
        blocks += [
            Heading(_title(rounding)),
            Table(["value", "stored", "error", "relative", "bits", ""], rows, "rrrrll"),
        ]
        blocks += _groups(rounding, details)
    if shown < count:
        blocks.append(Paragraph(f"Each table has the first {shown} of {count:,} values. --details shows all.", "aside"))
    if any(" " in value.bits for rounding in record.rounding for value in rounding.values):
        blocks.append(Paragraph("A float's bits are its sign, exponent and fraction.", "aside"))
    return blocks


def _summary(rounding: Rounding) -> list[str]:
    errors = [value.error for value in rounding.values if value.error is not None]
    size = math.hypot(*(value.value for value in rounding.values))
    known = len(errors) == len(rounding.values)
    return [
        rounding.name,
        f"{rounding.bits_per_weight:g}",
        f"{100 * math.hypot(*errors) / size:.3g}%" if known and size else units.UNKNOWN,
        f"{max(map(abs, errors)):.3g}" if known else units.UNKNOWN,
        str(sum(value.became_zero for value in rounding.values)),
        str(sum(value.overflowed for value in rounding.values)),
    ]


def _groups(rounding: Rounding, details: bool) -> list[Block]:
    if not rounding.groups:
        return []
    first = rounding.groups[0]
    text = f"Each {first.weights} weights have their own offset and step, and are stored as offset + step × bits."
    if not details:
        return [Paragraph(f"{text} The first have {_scale(first.offset)} and {_scale(first.step)}.", "aside")]
    rows = [
        [str(index * each.weights), _scale(each.offset), _scale(each.step)]
        for index, each in enumerate(rounding.groups)
    ]
    return [Paragraph(text, "aside"), Table(["from value", "offset", "step"], rows, "r")]


def _scale(scale: float | None) -> str:
    return "overflowed" if scale is None else f"{scale:.6g}"


def _title(rounding: Rounding) -> str:
    title = f"{rounding.name}: {rounding.bits_per_weight:g} bits a weight"
    if rounding.scales:
        scales = map(_scale, rounding.scales[:SCALES_SHOWN])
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
