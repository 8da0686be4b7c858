"""The files on this machine, store by store."""

from collections import defaultdict

from ggufprobe.base import units
from ggufprobe.records.record import Entry, Record
from ggufprobe.render.document import Block, Heading, Items, Paragraph, Table
from ggufprobe.render.views.inspect import bits, fault, label_or_state, weight_count


def view(record: Record, details: bool) -> list[Block]:
    if not record.models:
        return [Paragraph("No GGUF files were found. Name a folder to search, as in `ggufprobe list ~/Downloads`.")]
    stores: dict[str | None, list[Entry]] = defaultdict(list)
    for entry, place in zip(record.models, record.stored, strict=False):
        stores[place.store].append(entry)
    blocks: list[Block] = []
    for store, entries in stores.items():
        size = sum(entry.file.bytes or 0 for entry in entries if entry.file)
        title = "Folders" if store == "folder" else store
        blocks.append(Heading(f"{title}: {units.counted(len(entries), 'file')}, {units.size(size)}"))
        blocks.append(Table(["size", "weights", "bits", "label", "name"], list(map(_row, entries)), "rrrll"))
        if errors := [[entry.error] for entry in entries if entry.error]:
            blocks.append(Items(errors))
    return blocks


def _row(entry: Entry) -> list[str]:
    if (facts := entry.file) is None:
        return [*[units.UNKNOWN] * 3, fault(entry), entry.name]
    figures = [units.size(facts.bytes), weight_count(facts.weights), bits(facts.bits_per_weight)]
    return [*figures, label_or_state(facts), entry.name]
