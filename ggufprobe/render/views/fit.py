"""`fit`: which file fits, what it needs, and what to change or paste."""

from collections import defaultdict
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN, size
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import RAM, Memory
from ggufprobe.records.record import Entry, Recommendation, Record
from ggufprobe.records.speed import Speed
from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph
from ggufprobe.render.views import cells

NOTABLE_GAP = 0.05


def view(record: Record, details: bool) -> list[Block]:
    chosen = record.recommendation
    to_run = [entry for entry in record.models if not chosen or entry.name == chosen.name]
    is_ladder = chosen is not None and len(record.models) > 1
    is_brief = is_ladder and not details
    blocks: list[Block] = [
        Paragraph(chosen.reason if chosen and chosen.name and is_ladder else _headline(record), "lead")
    ]
    if is_ladder:
        blocks += _ladder(record)
        blocks += [Paragraph(_verdict(entry, cells.names_of(record)[entry.name])) for entry in to_run if entry.settings]
    if not is_brief:
        blocks += [*_memory_table(record), *_pools(record), *_two_totals(record)]
    if not is_brief or any(len(entry.speed) > 1 for entry in record.models):
        blocks += _speed_table(record)
    blocks += _remedies(record, _nearest_miss(record) if is_brief else record.models)
    blocks += cells.remarks(record)
    if chosen and chosen.name and is_ladder:
        blocks += _quality(chosen, can_compare=all(not e.file or e.file.kind in (None, "model") for e in to_run))
    return [*blocks, *_commands(record, to_run)]


def _headline(record: Record) -> str:
    if len(record.models) == 1:
        return _verdict(record.models[0], record.models[0].name)
    memories = [entry.memory or Memory() for entry in record.models]
    sized = [memory for memory in memories if memory.fits is not None]
    if not sized:
        return "Whether these fit cannot be told."
    others = f" {len(memories) - len(sized)} more could not be sized." if len(sized) < len(memories) else ""
    return f"{sum(bool(memory.fits) for memory in sized)} of {len(sized)} fit in {_capacity(sized)}.{others}"


def _capacity(memories: list[Memory]) -> str:
    devices = {pool.name: pool.available_bytes for each in memories for pool in each.pools if pool.name != RAM}
    ram = next((each.available_bytes for each in memories if each.available_bytes), None)
    return " and ".join([f"{size(ram)} of RAM", *(f"{size(free)} on {_named(name)}" for name, free in devices.items())])


def _verdict(entry: Entry, name: str) -> str:
    memory = entry.memory or Memory()
    there = _capacity([memory])
    if memory.margin_bytes is None:
        return f"{name} does not fit in {there}." if memory.fits is False else f"Whether {name} fits cannot be told."
    needs, pool = _needs(memory), _named(_tightest_pool(memory))
    placed = f", with {_on_gpu(entry)}" if len(memory.pools) > 1 else ""
    if not memory.fits:
        excess = f"{size(-memory.margin_bytes)} too much for {pool}"
        return f"{name} does not fit in {there}{placed}. It needs {needs}, {excess}."
    spare = f"{size(memory.margin_bytes)} to spare {_within(pool)}"
    longest = f" Every layer fits on the GPU up to -c {memory.max_context_on_gpu}." if memory.max_context_on_gpu else ""
    return f"{name} fits in {there}{placed}. It needs {needs}, with {spare}.{longest}"


def _needs(memory: Memory) -> str:
    """By pool, since their sum can be more than any one of them holds."""
    if len(memory.pools) < 2:
        return size(memory.needed_bytes or memory.weights_bytes)
    return " and ".join(f"{size(pool.needed_bytes)} {_within(_named(pool.name))}" for pool in memory.pools)


def _within(pool: str) -> str:
    return f"{'in' if pool == RAM else 'on'} {pool}"


def _named(pool: str) -> str:
    return "the GPU" if pool == "GPU" else pool


def _tightest_pool(memory: Memory) -> str:
    """The one whose margin the record gives."""
    margins = {each.name: each.available_bytes - each.needed_bytes for each in memory.pools if each.available_bytes}
    return next((name for name, margin in margins.items() if margin == memory.margin_bytes), RAM)


def _gpu_share(entry: Entry) -> str:
    pools = entry.memory.pools if entry.memory else []
    on_devices = sum(pool.weights_bytes for pool in pools if pool.name != RAM)
    return units.percent(on_devices / max(1, sum(pool.weights_bytes for pool in pools)))


def _on_gpu(entry: Entry) -> str:
    if entry.placement == "all on the GPU":
        return "all of it on the GPU"
    if entry.placement == "RAM only":
        return "none of it on the GPU"
    experts = " and experts in RAM" if entry.placement == "experts in RAM" else ""
    return f"{_gpu_share(entry)} of its weights on the GPU{experts}"


def _where(entry: Entry) -> str:
    if not entry.memory or entry.memory.fits is None:
        return "unknown"
    if not entry.memory.fits:
        return "does not fit"
    if entry.placement in ("split", "experts in RAM"):
        return f"{entry.placement}, {_gpu_share(entry)} GPU"
    return entry.placement or UNKNOWN


def _ladder(record: Record) -> Iterator[Block]:
    """One row for each file: the largest model first, and of each model the largest file."""
    names, chosen = cells.names_of(record), record.recommendation or Recommendation(None, "")
    marks = {chosen.name: "best", chosen.runner_up: "next"}
    rows = []
    for entry in sorted(record.models, key=lambda entry: (_model_size(entry), _size_of(entry)), reverse=True):
        memory = entry.memory or Memory()
        decode = entry.first_speed("decode")
        rows.append(
            [
                names[entry.name],
                marks.get(entry.name, ""),
                _where(entry),
                _roughly(entry) + size(_size_of(entry) or None),
                _bits(entry),
                *map(_context, [memory.max_context, memory.max_context_on_gpu]),
                _speed(decode) if decode and memory.fits else UNKNOWN,
            ]
        )
    yield from cells.table(["", "", "where", "size", "bits", "max -c", "max -c on GPU", "tokens/s"], rows, "lll")


def _model_size(entry: Entry) -> float:
    """Rounded, since the files of one model can differ by a few tensors."""
    return float(f"{entry.file.weights:.2g}") if entry.file and entry.file.weights else 0


def _size_of(entry: Entry) -> int:
    return (entry.file.bytes or entry.file.tensor_bytes or 0) if entry.file else 0


def _roughly(entry: Entry) -> str:
    """The mark of a size that comes from typical bits, and from no file."""
    return "~" if entry.settings is None and entry.memory and entry.memory.exact is False else ""


def _bits(entry: Entry) -> str:
    bits = (entry.file or FileFacts()).bits_per_weight
    return f"{_roughly(entry)}{bits:.2f}" if bits else UNKNOWN


def _context(longest: int | None) -> str:
    return UNKNOWN if longest is None else str(longest or "none")


def _speed(row: Speed) -> str:
    if row.tokens_per_s is None and row.ceiling_tokens_per_s:
        return f"under {units.figure(row.ceiling_tokens_per_s, 2)}"
    return cells.with_range(row.tokens_per_s, 2)


def _memory_table(record: Record) -> Iterator[Block]:
    names = cells.names_of(record)
    columns = ["", "bits", "weights", "in GiB", "cache", "compute", "process", "needs", "peak RSS", "fits", "margin"]
    rows = [[names[entry.name], *_memory_row(entry)] for entry in record.models]
    yield from cells.table([*columns, "max -c"], rows)


def _memory_row(entry: Entry) -> list[str]:
    memory = entry.memory or Memory()
    return [
        _bits(entry),
        ("~" if memory.exact is False else "") + size(memory.weights_bytes),
        units.binary_size(memory.weights_bytes) if entry.settings is None else "",
        *map(size, [memory.cache_bytes, memory.compute_bytes, memory.overhead_bytes, memory.needed_bytes]),
        size(memory.predicted_peak_rss_bytes),
        {True: "yes", False: "no", None: "unknown"}[memory.fits],
        size(memory.margin_bytes) + (f" {_tightest_pool(memory)}" if len(memory.pools) > 1 else ""),
        _context(memory.max_context),
    ]


def _pools(record: Record) -> Iterator[Block]:
    if any(entry.settings for entry in record.models):  # a number of weights has no buffers to list
        yield from cells.pools_table(record)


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


def _speed_table(record: Record) -> Iterator[Block]:
    names = cells.names_of(record)
    speeds = [(names[entry.name], row) for entry in record.models for row in entry.speed]
    if speeds:
        is_predicted = any(row.tokens_per_s for _, row in speeds)
        yield Heading("Predicted speed on this machine" if is_predicted else "The speed that the bandwidth allows")
        rows = [
            [name, row.test, _speed(row), size(row.bytes_per_token), str(row.threads or UNKNOWN)]
            for name, row in speeds
        ]
        yield from cells.table(["", "test", "tokens/s", "a token reads", "threads"], rows, "ll")


def _nearest_miss(record: Record) -> list[Entry]:
    """Where nothing fits, the smallest."""
    if record.recommendation and record.recommendation.name:
        return []
    return sorted((entry for entry in record.models if not entry.error), key=_size_of)[:1]


def _remedies(record: Record, entries: list[Entry]) -> Iterator[Block]:
    names, items = cells.names_of(record), []
    for entry in entries:
        memory, name = entry.memory or Memory(), "It" if len(names) == 1 else names[entry.name]
        if memory.remedies:
            changes = (f"{remedy.change} (needs {size(remedy.needed_bytes)})" for remedy in memory.remedies)
            items.append([f"{name} would fit with any one of:", *changes])
        elif entry.settings and memory.pools and not memory.fits:
            items.append([f"{name} needs more than one change to fit, or a smaller model."])
    if items:
        yield Items(items)


def _quality(chosen: Recommendation, *, can_compare: bool) -> Iterator[Block]:
    caveat = "Quality was not measured: more bits were taken to be better."
    if chosen.compare_command:
        yield Paragraph(f"{caveat} This would measure it:")
        yield Command(chosen.compare_command)
    elif can_compare:
        yield Paragraph(f"{caveat} `ggufprobe compare` measures it, against a more precise file.")
    else:
        yield Paragraph(caveat)


def _commands(record: Record, entries: list[Entry]) -> Iterator[Block]:
    """A format that is not made yet has no file, and neither has an entry in a record of an older release."""
    names, sharing = cells.names_of(record), defaultdict(list)
    for entry in entries:
        flags = entry.memory and entry.memory.server_flags
        if command := entry.server_command or (flags and f"llama-server -m FILE {flags}"):
            sharing[command].append(names[entry.name])
    if sharing and all(entry.file == record.models[0].file for entry in record.models):  # the lines show the settings
        yield Paragraph("Run it with:" if len(sharing) == 1 else "Run it with one of these:")
        yield from map(Command, sharing)
        return
    for command, who in sharing.items():
        yield Paragraph(f"Run {', '.join(who)} with:")
        yield Command(command)
