"""Number formats, and GGUF's tensor types."""

from ggufprobe.records.contents import Format
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Heading, Paragraph, Table


def view(record: Record, details: bool) -> list[Block]:
    blocks: list[Block] = [Paragraph(note) for note in record.notes]
    if numbers := [_number_row(each) for each in record.formats if each.kind != "tensor"]:
        blocks += [
            Heading("Number formats"),
            Table(["format", "bits", "sign", "exponent", "fraction", "range", "smallest", "step at 1"], numbers),
            Paragraph("Smallest is the least value above zero. A float's step doubles at each power of two.", "aside"),
        ]
    if types := [_type_row(each) for each in record.formats if each.kind == "tensor"]:
        blocks += [
            Heading("Tensor types"),
            Table(["type", "id", "block weights", "block bytes", "bits", "payload bits", "scale bits"], types),
            Paragraph("Bits are per weight: its own code (payload), and its part of the block's scales.", "aside"),
        ]
    return blocks


def _number_row(number: Format) -> list[str]:
    if number.kind == "integer":
        fields, span = ["-", "-"], f"{number.lowest:g} to {number.highest:g}"
    else:
        fields = [str(number.exponent_bits), str(number.fraction_bits)]
        span = f"±{number.highest:.{5 if (number.highest or 0) < 1e5 else 3}g}"
    precision = [f"{number.smallest_positive:.3g}", f"{number.step_at_one:.3g}"]
    return [number.name, f"{number.bits_per_weight:g}", str(number.sign_bits), *fields, span, *precision]


def _type_row(kind: Format) -> list[str]:
    figures = kind.block_weights, kind.block_bytes, kind.bits_per_weight, kind.payload_bits, kind.scale_bits
    return [kind.name, str(kind.type_id), *(f"{figure:.7g}" for figure in figures)]
