"""What a file holds: one file in full, or several with a row each."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from ggufprobe.base import units
from ggufprobe.records.contents import (
    KIND_NAMES,
    Against,
    FileFacts,
    Inspection,
    MetadataKey,
    Share,
    SizePart,
    WeightError,
)
from ggufprobe.records.record import Entry, Record
from ggufprobe.render.document import Block, Heading, Items, Paragraph, Table

MAP_LAYERS = 50  # in one table
WORST_SHOWN = 10
VALUE_WIDTH = 72
MIXED = 0.02  # a type with less of a role's weights than this is its biases


def view(record: Record, details: bool) -> list[Block]:
    several = len(record.models) > 1
    blocks = _overview(record.models, details) if several else []
    for entry in record.models:
        if entry.file is None or entry.inspection is None:
            blocks += [] if several else [Paragraph(entry.error or entry.name, "warning")]
            continue
        asked = _asked_for(entry.inspection, f" of {entry.name}" if several else "", details)
        if details or not several:
            blocks += _summary(entry.name, entry.file, entry.inspection)
        if details or not (several or asked):
            blocks += _contents(entry.file, entry.inspection)
        blocks += asked
    notes = [f"{entry.name}: {note}" if several else note for entry in record.models for note in entry.notes]
    return [*blocks, Items([[note] for note in record.notes + notes])] if record.notes or notes else blocks


def weight_count(weights: int | None) -> str:
    """As model names give it: 135M, 3.09B."""
    if weights is None:
        return units.UNKNOWN
    for size, letter in (10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K"):
        if weights >= 0.9995 * size and weights >= 10_000:
            return units.figure(weights / size) + letter
    return f"{weights:,}"


def bits(value: float | None) -> str:
    return units.UNKNOWN if value is None else f"{value:.2f}"


def label_or_state(facts: FileFacts) -> str:
    """For a table with one row for each file."""
    label = facts.label if facts.kind == "model" else facts.kind
    return ", ".join(filter(None, [label, "incomplete" if facts.complete is False else None])) or units.UNKNOWN


def fault(entry: Entry) -> str:
    """The cause in an error, without the file's name or the remedy."""
    said = re.match(
        r" (?:is |has )?(.{1,40}?)(?:[.:,] | \(|\.?$)", (entry.error or "").partition(Path(entry.name).name)[2]
    )
    return said[1] if said else "unreadable"


def _whole(number: int | None) -> str:
    return units.UNKNOWN if number is None else f"{number:,}"


def _overview(entries: list[Entry], details: bool) -> list[Block]:
    rows, remarks = [], []
    for entry in entries:
        if facts := entry.file:
            figures = [weight_count(facts.weights), units.size(facts.bytes), bits(facts.bits_per_weight)]
            rows.append([entry.name, facts.architecture or units.UNKNOWN, label_or_state(facts), *figures])
        else:
            rows.append([entry.name, units.UNKNOWN, fault(entry), *[units.UNKNOWN] * 3])
        warnings = entry.inspection.warnings if entry.inspection and not details else []
        for text in [entry.error] if entry.error else warnings:
            remarks.append([text if entry.name in text else f"{entry.name}: {text}"])
    table = Table(["file", "architecture", "label", "weights", "size", "bits"], rows, "lll")
    return [table, Items(remarks)] if remarks else [table]


def _summary(name: str, facts: FileFacts, found: Inspection) -> list[Block]:
    lead = name + (f" is {KIND_NAMES[facts.kind]}" if facts.kind and facts.kind != "model" else "") + ": "
    if facts.weights:
        lead += f"{weight_count(facts.weights)} weights at {bits(facts.bits_per_weight)} bits each, "
    experts = found.experts and f"{found.experts:,}, of which a token uses {_whole(found.experts_used)}"
    active = f", {weight_count(facts.active_weights)} active" if facts.active_weights != facts.weights else ""
    rows = {
        "name": found.title,
        "architecture": facts.architecture,
        "weights": facts.weights and f"{facts.weights:,}{active if facts.active_weights else ''}",
        "experts": experts,
        "size": f"{units.size(facts.bytes)} ({units.binary_size(facts.bytes)})"
        + (f" in {found.shards} shards" if (found.shards or 1) > 1 and not found.missing_shards else "")
        + (", without the missing shards" if found.missing_shards else ""),
        "label": facts.label,
        "importance matrix": facts.imatrix,
        "layers": facts.layers and f"{facts.layers:,}",
        "context": facts.trained_context and f"{facts.trained_context:,} tokens",
        "vocabulary": facts.vocabulary and f"{facts.vocabulary:,} tokens",
    }
    return [
        Paragraph(f"{lead}{units.size(facts.bytes)}.", "lead"),
        Table(["", ""], [[key, str(value)] for key, value in rows.items() if value], "ll"),
        *(Paragraph(warning, "warning") for warning in found.warnings),
    ]


def _contents(facts: FileFacts, found: Inspection) -> list[Block]:
    if not facts.types:
        return []

    def cells(share: Share) -> list[str]:
        return [
            weight_count(share.weights),
            bits(8 * share.bytes / share.weights if share.weights else None),
            units.size(share.bytes),
            units.percent(share.bytes / facts.tensor_bytes if facts.tensor_bytes else None, 1),
        ]

    columns = ["weights", "bits", "size", "of size"]
    types = [[name, f"{share.tensors:,}", *cells(share)] for name, share in facts.types.items()]
    roles = [
        [role, *cells(share), ", ".join(name for name, n in share.types.items() if n >= MIXED * share.weights)]
        for role, share in found.roles.items()
    ]
    blocks: list[Block] = [
        *_size_sum(facts, found.size_parts),
        Heading("By type"),
        Table(["type", "tensors", *columns], types),
        Heading("By role"),
        Table(["role", *columns, "types"], roles, "lrrrrl"),
    ]
    if facts.kind == "model" and facts.complete and "embedding" in found.roles and "output" not in found.roles:
        blocks.append(Paragraph("There is no output tensor: llama.cpp uses the embedding table in its place.", "aside"))
    return blocks + _layer_map(facts.layer_map)


def _size_sum(facts: FileFacts, parts: list[SizePart]) -> list[Block]:
    def cause(part: SizePart) -> str:
        each = "" if part.bits_per_weight is None else f"{part.bits_per_weight:.3g} bits"
        match part.name:
            case "nominal":
                return f"{weight_count(part.weights)} weights at {each}"
            case "scales":
                what = "block scales and longer codes" if str(part.type).startswith(("I", "T")) else "block scales"
                return f"{what}: {part.type} takes {each}"
            case "other type":
                share = (part.weights or 0) / (facts.weights or 1)
                amount = units.percent(share) + " of the" if share >= 0.01 else weight_count(part.weights)
                return f"{amount} weights in {part.type}, at {each}"
        return "header (metadata and vocabulary)" if part.name == "header" else part.name

    def row(text: str, size: int, sign: str) -> list[str]:
        return [text, sign + units.size(abs(size)), f"{sign}{abs(size):,}"]

    rows = [row(cause(part), part.bytes, "-" if part.bytes < 0 else "+" if n else "") for n, part in enumerate(parts)]
    return [Heading("Why it is this size"), Table(["", "size", "bytes"], [*rows, row("file", facts.bytes or 0, "")])]


def _symbols(cells: list[str]) -> dict[str, str]:
    """One character for each type: its bits where that is free, so that the map reads without its key."""
    symbols: dict[str, str] = {}
    for name, _ in Counter(cells).most_common():
        digit = re.fullmatch(r"[A-Z]*Q([0-9])\w*", name)
        liked = digit[1] if digit else {"F32": "F", "F16": "H", "BF16": "B"}.get(name, "")
        free = (letter for letter in liked + "abcdefghijkmnopqrstuvwxyz" if letter not in symbols.values())
        symbols[name] = next(free, "?")
    return symbols


def _layer_map(layer_map: dict[str, list[str | None]]) -> list[Block]:
    if not layer_map:
        return []
    symbols = _symbols([cell for cells in layer_map.values() for cell in cells if cell])
    layers = max(map(len, layer_map.values()))
    blocks: list[Block] = [Heading("Type in each layer")]
    for first in range(0, layers, MAP_LAYERS):
        starts = range(first, min(first + MAP_LAYERS, layers), 10)
        rows = [
            [role, *("".join(symbols[cell] if cell else "." for cell in cells[at : at + 10]) for at in starts)]
            for role, cells in layer_map.items()
        ]
        blocks.append(Table(["from layer", *map(str, starts)], rows, "l" * (1 + len(starts))))
    key = [f"{symbol} = {name}" for name, symbol in sorted(symbols.items())]
    gaps = [". = none"] if any(None in cells for cells in layer_map.values()) else []
    return [*blocks, Paragraph(", ".join(key + gaps), "aside")]


def _asked_for(found: Inspection, of_file: str, details: bool) -> list[Block]:
    blocks: list[Block] = []
    if found.against:
        blocks += [Heading(f"Rounding{of_file} against {found.against.reference}"), *_against(found.against, details)]
    if found.tensors is not None:
        rows = [
            [each.name, "×".join(map(str, each.shape)), each.type, bits(each.bits_per_weight), f"{each.bytes:,}"]
            for each in found.tensors
        ]
        table = Table(["tensor", "shape", "type", "bits", "bytes"], rows, "lll")
        blocks += [Heading(f"Tensors{of_file}"), table if rows else Paragraph("No tensor matches.")]
    if found.metadata is not None:
        rows = [[key.name, key.type, _value(key, details)] for key in found.metadata]
        table = Table(["key", "type", "value"], rows, "lll")
        blocks += [Heading(f"Metadata{of_file}"), table if rows else Paragraph("The header has no keys.")]
    return blocks


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_plain, value))}]"
    return f"{value:.7g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _value(key: MetadataKey, details: bool) -> str:
    text = key.value if isinstance(key.value, str) else _plain(key.value)
    shown = text if details else text[:VALUE_WIDTH]
    if key.length is None or (shown == text and key.length == len(key.value)):
        return shown
    if isinstance(key.value, str):
        return f"{shown}... ({key.length:,} characters)"
    whole_items = shown[:-1] if shown == text else shown.rpartition(", ")[0] or shown
    return f"{whole_items}, ...] ({key.length:,} items)"


def _against(against: Against, details: bool) -> list[Block]:
    def table(title: str, errors: list[WeightError]) -> Table:
        rows = [
            [
                error.name,
                "+".join(error.types_before),
                "+".join(error.types_after),
                units.percent(error.relative_rms, 2),
                units.UNKNOWN if error.largest is None else f"{error.largest:.3g}",
                units.percent(error.zeroed_share, 1),
            ]
            for error in errors
        ]
        return Table([title, "before", "after", "RMS error", "largest", "to zero"], rows, "lll")

    total, changed = against.total, [error for error in against.tensors if error.largest or error.not_finite]
    blocks: list[Block] = [Paragraph(f"All {len(against.tensors):,} tensors compared are equal to the reference's.")]
    if changed:
        worst = against.tensors if details else changed[:WORST_SHOWN]
        rest = "" if details or len(worst) == len(changed) else " --details lists every tensor."
        blocks = [
            Paragraph(
                f"{len(changed):,} of {len(against.tensors):,} tensors changed. The errors' RMS is "
                f"{units.percent(total.relative_rms, 2)} of the weights' RMS, and "
                f"{units.percent(total.zeroed_share, 1)} of the weights became zero."
            ),
            table("worst tensors", worst),
            table("role", against.roles),
            Paragraph(f"Errors in weights do not say how much the output suffers: `compare` does.{rest}", "aside"),
        ]
    if total.not_finite:
        count = units.counted(total.not_finite, "weight")
        blocks.append(Paragraph(f"NaN or infinite in one of the files, and left out: {count}.", "warning"))
    for reason, count_skipped in Counter(against.skipped.values()).items():
        example = next(name for name, why in against.skipped.items() if why == reason)
        skipped = units.counted(count_skipped, "tensor")
        blocks.append(Paragraph(f"Not compared ({reason}): {skipped}, starting with {example}.", "warning"))
    return blocks
