"""A comparison as a section of a model card. It is made of figures and file names, and of no other text of the run."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.machine import Device
from ggufprobe.records.names import without_folders
from ggufprobe.records.quality import Answers, Kld, Quality
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.settings import Settings
from ggufprobe.render import markdown
from ggufprobe.render.charts import charts_of
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.document import Block, Heading, Items, Paragraph
from ggufprobe.render.views import cells

CHARTS = ["quality-size", "answers-size", "depth-kld"]


def draw(record: Record, chart_link: str) -> tuple[str, Chart | None]:
    """The Markdown, and the chart that it expects at `chart_link`."""
    record = _public(record)
    method = Items([[_on_quality(record)], [_on_tools(record)]])
    text = markdown.draw([Heading("Measured quality"), *_table(record), method, *_gaps(record)])
    chart = next((each for each in charts_of(record) if each.name in CHARTS and each.place == "lead"), None)
    return (f"{text}\n![{chart.title}]({chart_link})\n" if chart else text), chart


def _public(record: Record) -> Record:
    """Without the user's folders, and without the limit and the choice, which were for one use on one machine."""
    written = {record.mix.written: record.mix.file_name} if record.mix else {}
    bare = [without_folders(written.get(entry.name, entry.name)) for entry in record.models]
    seen: Counter[str] = Counter()
    models = []
    for entry, name in zip(record.models, bare, strict=True):
        if bare.count(name) > 1 and entry.file and entry.file.label:
            name = f"{name} ({entry.file.label})"
        seen[name] += 1
        models.append(replace(entry, name=name if seen[name] == 1 else f"{name} #{seen[name]}"))
    budget = record.budget and replace(record.budget, max_kld=None, passing_kld=None)
    return replace(record, models=models, recommendation=None, budget=budget)


def _qualities(record: Record) -> list[Quality]:
    return [entry.quality or Quality() for entry in record.models]


def _on_text(record: Record) -> list[Kld]:
    return [quality.kld for quality in _qualities(record) if quality.kld]


def _reference_perplexity(kld: Kld) -> float:
    """On the tokens that this candidate was scored on."""
    return kld.perplexity / kld.perplexity_ratio.value


def _table(record: Record) -> Iterator[Block]:
    deepest = max((at.depth for quality in _qualities(record) for at in quality.depths or []), default=0)
    rows = [_row(entry, record, deepest) for entry in record.models]
    return cells.table(list(rows[0]), [list(row.values()) for row in rows])


def _row(entry: Entry, record: Record, deepest: int) -> dict[str, str]:
    file, quality, klds = entry.file or FileFacts(), entry.quality or Quality(), _on_text(record)
    kld, answers, is_reference = quality.kld, quality.answers, entry is record.models[0]
    longest = max(klds, key=lambda each: each.tokens, default=None)
    scored = longest if is_reference else kld
    perplexity = kld.perplexity if kld else _reference_perplexity(scored) if scored else None
    deep = next((at for at in quality.depths or [] if at.depth == deepest), None)
    role = " (reference)" if is_reference else " (another model)" if quality.different_model else ""
    row = {
        "File": entry.name + role,
        "Size": units.size(file.bytes),
        "Bits a weight": f"{file.bits_per_weight:.2f}" if file.bits_per_weight else UNKNOWN,
        "KL divergence": cells.with_range(kld.mean if kld else None, 2),
        "Same top token": units.percent(kld.same_top.value if kld else None, 1),
        "Perplexity": units.figure(perplexity, 5),
    }
    # Perplexities on different tokens cannot be read against each other.
    if len({each.tokens for each in klds}) > 1:
        row["Reference's, on those tokens"] = units.figure(_reference_perplexity(kld) if kld else None, 5)
        row["Tokens"] = f"{scored.tokens:,}" if scored else UNKNOWN
    return row | {
        "Perplexity ratio": cells.with_range(kld.perplexity_ratio if kld else None, 4),
        "KL on replies": cells.with_range(quality.reply_kld.mean if quality.reply_kld else None, 2),
        f"KL {deepest:,} tokens deep": cells.with_range(deep.kld.mean if deep and deep.kld else None, 2),
        "Facts recalled there": f"{deep.recalled}/{deep.asked}" if deep and deep.asked else UNKNOWN,
        "Right answers": _right(answers),
    }


def _right(answers: Answers | None) -> str:
    if not answers or answers.scored_against != "expected" or answers.right is None:
        return UNKNOWN
    return f"{answers.right}/{answers.total}" + (f", {answers.unclear} unclear" if answers.unclear else "")


def _on_quality(record: Record) -> str:
    qualities = _qualities(record)
    sentences = []
    if klds := _on_text(record):
        kld, counts = klds[0], sorted({each.tokens for each in klds})
        tokens = f"{counts[0]:,}" if len(counts) == 1 else f"{counts[0]:,} to {counts[-1]:,}"
        text = "ggufprobe's built-in text" if record.builtin_text else f"a text of {kld.text_tokens:,}"
        sentences.append(
            f"KL divergence (from the reference, in nats; 0 is the same) and perplexity are on {tokens} tokens of "
            f"{text}, in windows of {kld.window_tokens:,}"
            + ("." if kld.protocol == "windows" else f", as {kld.protocol} scores them.")
        )
    if any(quality.reply_kld for quality in qualities):
        sentences.append("KL on replies is on the reference's replies to the author's own prompts.")
    if any(quality.depths for quality in qualities):
        sentences.append("KL at depth is on the last tokens of a context filled that far.")
    if answers := next((quality.answers for quality in qualities if _right(quality.answers) != UNKNOWN), None):
        asked = "ggufprobe's built-in questions" if answers.source == "built-in" else "the author's own examples"
        sentences.append(f"Answers are greedy replies to {asked}.")
    return " ".join([*sentences, "Intervals are 95%."] if sentences else ["Quality was not measured."])


def _on_tools(record: Record) -> str:
    machine, settings = record.machine, record.models[0].settings or Settings()
    tools = f"ggufprobe {record.version}"
    if machine and machine.engine:
        tools += f" ({machine.engine.version})"
    pools = {pool.name for entry in record.models if entry.memory for pool in entry.memory.pools}
    devices = [each for each in machine.engine.devices if each.name in pools] if machine and machine.engine else []
    hardware = [machine.processor if machine else None, *map(_described, devices)]
    where = f" on {' and '.join(found)}" if (found := list(dict.fromkeys(filter(None, hardware)))) else ""
    shown = ["cache_type_k", "cache_type_v", "lora"]
    flags = [settings.flag(name) for name in shown if getattr(settings, name) != getattr(Settings(), name)]
    ran = f", the reference with {' '.join(flags)}" if flags else ""
    return f"Measured with {tools}{where}{ran}, on {record.created[:10]}."


def _described(device: Device) -> str:
    """A server's description is its address."""
    return "a remote device" if device.backend == "RPC" else device.description


def _gaps(record: Record) -> Iterator[Block]:
    """An error's own words may hold a path."""
    if failed := [entry.name for entry in record.models if entry.error]:
        yield Paragraph(f"The engine failed on {', '.join(failed)}.", "warning")
    elif record.status == "partial":
        yield Paragraph("This run did not finish.", "warning")
