"""`bench`: speeds, their ratios, what limits decode, and memory."""

from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.speed import Speed, TracedWork
from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph
from ggufprobe.render.views import bottleneck, cells

STOPPED = {"precision": "it was within 2%", "time": "its time was up", "count": "-r was reached", None: UNKNOWN}
TRACED_ROWS = 10


def view(record: Record, details: bool) -> list[Block]:
    names = cells.names_of(record)
    rows = [(entry, row) for entry in record.models for row in entry.speed]
    blocks: list[Block] = [Paragraph(text, "lead") for text in [*bottleneck.sentences(record), *record.findings]]
    columns = ["", "test", "tokens/s", "first token", "each token", "slowest 1%", "joules/token"]
    columns += ["samples", "ended because"] if details else []
    blocks += cells.table(
        columns, [[names[entry.name], *_speed(row)][: len(columns)] for entry, row in rows], "llrrrrrrl"
    )
    failed = [[f"{names[e.name]}, {row.test}: {row.error}"] for e, row in rows if row.error and row.error != e.error]
    blocks += [Items(failed)] if failed else []
    if record.comparisons:
        verdicts = {True: "", False: "no measurable difference", None: "too few samples to tell"}
        ratios = [[names[c.name], c.measure, cells.ratio(c), verdicts[c.distinguishable]] for c in record.comparisons]
        blocks.append(Heading(f"Against {names[record.models[0].name]}"))
        blocks += cells.table(["", "test", "speed", ""], ratios, "llrl")
    if limits := list(limits_table(record)):
        blocks += [Heading("What limits decode"), *limits]
    if memory := list(cells.memory_table(record)):
        blocks += [Heading("Memory"), *memory]
    for entry in record.models:
        blocks += _trace(entry, names[entry.name], details)
    return [*blocks, *cells.remarks(record), cells.footer(record), *_best(record)]


def _best(record: Record) -> Iterator[Block]:
    if best := record.recommendation:
        yield Paragraph(best.reason, "lead")
        for entry in record.models:
            if entry.name == best.name and entry.server_command:
                yield Command(entry.server_command)


def _speed(row: Speed) -> list[str]:
    times = map(units.duration, [row.first_token_s, row.median_latency_s, row.p99_latency_s])
    speed = "failed" if row.error else cells.with_margin(row.tokens_per_s)
    return [
        row.test,
        speed,
        *times,
        units.figure(row.joules_per_token),
        str(len(row.samples) or UNKNOWN),
        STOPPED[row.stopped],
    ]


def limits_table(record: Record) -> Iterator[Block]:
    names = cells.names_of(record)
    rows = [
        [
            names[entry.name],
            row.test if record.command == "bench" else "",
            units.size(row.bytes_per_token),
            units.percent(row.device_share or None),
            cells.gigabytes(row.read_bytes_per_s),
            cells.gigabytes(row.ceiling_bytes_per_s),
            units.percent(row.ceiling_share),
            units.figure(row.ceiling_tokens_per_s),
            units.percent(row.network_share),
            cells.bound(row),
        ]
        for entry in record.models
        for row in entry.speed
        if row.bytes_per_token and row.tokens_per_s
    ]
    columns = ["", "test", "a token reads", "on devices", "GB/s", "of", "used", "at best", "network", "limited by"]
    return cells.table(columns, rows, "ll")


def _trace(entry: Entry, name: str, details: bool) -> Iterator[Block]:
    if not (trace := entry.trace):
        return

    def lines(work: list[TracedWork]) -> list[list[str]]:
        return [
            [
                w.name,
                units.duration(w.seconds_per_token),
                units.percent(w.share, 1),
                cells.gigabytes(w.read_bytes_per_s),
            ]
            for w in work[: None if details else TRACED_ROWS]
        ]

    yield Heading(f"Where a token's time goes: {name}, depth {trace.depth}")
    yield from cells.table(["operation", "a token", "share", "GB/s"], lines(trace.operations))
    yield from cells.table(["weights", "a token", "share", "GB/s"], lines(trace.weights))
    traced, plain = map(units.duration, [trace.traced_seconds_per_token, trace.plain_seconds_per_token])
    if trace.replayed:
        how = (
            f"A real token took {plain}. Its matrix products were timed again in groups, with no stop between them, "
            "and the rest is what they leave of it."
        )
    else:
        how = (
            f"A traced token took {traced} against {plain} ({trace.overhead:+.0%}), which inflates the small "
            "operations most. The speeds above were timed without it."
        )
    yield Paragraph(how, "aside")
