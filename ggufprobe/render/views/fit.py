"""`fit`: whether it fits, what it needs, and what to change or paste."""

from collections import defaultdict
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN, size
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import Memory
from ggufprobe.records.record import Entry, Record
from ggufprobe.render.document import Block, Heading, Items, Paragraph
from ggufprobe.render.views import cells

NOTABLE_GAP = 0.05


def view(record: Record, details: bool) -> list[Block]:
    names = cells.names_of(record)
    columns = [
        "",
        "bits",
        "weights",
        "in GiB",
        "cache",
        "compute",
        "process",
        "needs",
        "peak RSS",
        "fits",
        "margin",
        "max -c",
    ]
    blocks: list[Block] = [Paragraph(_headline(record), "lead")]
    blocks += cells.table(columns, [[names[entry.name], *_row(entry)] for entry in record.models])
    blocks += cells.pools_table(record)
    blocks += _two_totals(record)
    if advice := [*_server_flags(record, names), *_remedies(record, names)]:
        blocks.append(Items(advice))
    speeds = [
        [names[entry.name], row.test, cells.with_range(row.tokens_per_s), size(row.bytes_per_token), str(row.threads)]
        for entry in record.models
        for row in entry.speed
    ]
    if speeds:
        blocks.append(Heading("Predicted speed on this machine"))
        blocks += cells.table(["", "test", "tokens/s", "a token reads", "threads"], speeds, "ll")
    return [*blocks, *cells.remarks(record)]


def _headline(record: Record) -> str:
    memories = [entry.memory or Memory() for entry in record.models]
    first, fitting = memories[0], sum(bool(memory.fits) for memory in memories)
    there = f"{size(first.available_bytes)} of RAM" + " and the GPU" * (len(first.pools) > 1)
    if len(memories) > 1:
        return f"{fitting} of {len(memories)} fit in {there}."
    name = record.models[0].name
    if first.margin_bytes is None:
        return f"{name} does not fit in {there}." if first.fits is False else f"Whether {name} fits cannot be told."
    needs = size(first.needed_bytes or first.weights_bytes)
    if first.fits:
        return f"{name} fits in {there}: it needs {needs}, with {size(first.margin_bytes)} to spare."
    return f"{name} does not fit in {there}: it needs {needs}, {size(-first.margin_bytes)} too much."


def _row(entry: Entry) -> list[str]:
    memory, file = entry.memory or Memory(), entry.file or FileFacts()
    about = "~" * (memory.exact is False)
    return [
        about * (entry.settings is None) + f"{file.bits_per_weight:.2f}" if file.bits_per_weight else UNKNOWN,
        about + size(memory.weights_bytes),
        units.binary_size(memory.weights_bytes) if entry.settings is None else "",
        *map(size, [memory.cache_bytes, memory.compute_bytes, memory.overhead_bytes, memory.needed_bytes]),
        size(memory.predicted_peak_rss_bytes),
        {True: "yes", False: "no", None: "unknown"}[memory.fits],
        size(memory.margin_bytes),
        UNKNOWN if memory.max_context is None else str(memory.max_context or "none"),
    ]


def _two_totals(record: Record) -> Iterator[Block]:
    gaps = [
        memory.predicted_peak_rss_bytes / memory.pools[0].needed_bytes - 1
        for entry in record.models
        if (memory := entry.memory) and memory.predicted_peak_rss_bytes and memory.pools
    ]
    if any(gap > NOTABLE_GAP for gap in gaps):
        yield Paragraph(
            "Peak RSS is above what is needed where weights are repacked or offloaded from a mapped file: the system "
            "counts the file's pages too, and can drop them at no cost.",
            "aside",
        )
    if any(gap < -NOTABLE_GAP for gap in gaps):
        yield Paragraph(
            "Peak RSS is below what is needed where the compute buffer is reserved for a full context, and one "
            "micro-batch touches only part of it.",
            "aside",
        )


def _server_flags(record: Record, names: dict[str, str]) -> Iterator[list[str]]:
    sharing = defaultdict(list)
    for entry in record.models:
        if entry.memory and entry.memory.server_flags:
            sharing[entry.memory.server_flags].append(names[entry.name])
    for flags, who in sharing.items():
        yield [f"Run {'it' if len(names) == 1 else ', '.join(who)} with: llama-server -m FILE {flags}"]


def _remedies(record: Record, names: dict[str, str]) -> Iterator[list[str]]:
    for entry in record.models:
        memory, name = entry.memory or Memory(), "It" if len(names) == 1 else names[entry.name]
        if memory.remedies:
            changes = (f"{remedy.change} (needs {size(remedy.needed_bytes)})" for remedy in memory.remedies)
            yield [f"{name} would fit with any one of:", *changes]
        elif memory.pools and not memory.fits:
            yield [f"{name} needs more than one change to fit, or a smaller model."]
