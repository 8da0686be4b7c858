"""`report`: machines side by side, the gate's verdict, or the recent runs."""

from collections import defaultdict
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.lineup import noise
from ggufprobe.records.lineup import Lineup, RecentRun, Source, Standing
from ggufprobe.records.machine import Machine
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Heading, Paragraph, Table
from ggufprobe.render.views import cells

Ratio = tuple[Standing, Estimate]


def view(record: Record, details: bool) -> list[Block]:
    lineup = record.lineup or Lineup()
    notes: list[Block] = [Paragraph(note, "warning") for note in record.notes]
    if not lineup.sources:
        return _recent(lineup.recent) + notes
    ratios = [(standing, standing.ratio) for standing in lineup.standings if standing.ratio]
    blocks = [*_headline(lineup, ratios), *notes, *_machines(lineup.sources)]
    for title, standings in by_workload(lineup).items():
        blocks += [Heading(title), *_speeds(standings, details)]
    return blocks + [Paragraph(text, "aside") for text in _explanations(ratios)]


def by_workload(lineup: Lineup) -> dict[str, list[Standing]]:
    groups = defaultdict(list)
    for standing in lineup.standings:
        groups[_title(standing)].append(standing)
    return groups


def _title(standing: Standing) -> str:
    sequences = f", {standing.parallel} sequences" if standing.parallel != 1 else ""
    return f"{standing.model}, {standing.test}{sequences}"


def _recent(runs: list[RecentRun]) -> list[Block]:
    if not runs:
        return [Paragraph("No saved runs yet. `bench` and `compare` save theirs; try `ggufprobe demo`.", "lead")]
    return [
        Paragraph(f"Show a run again with `ggufprobe report {runs[0].name}`.", "lead"),
        Table(
            ["run (UTC)", "status", "models"], [[run.name, run.status, ", ".join(run.models)] for run in runs], "lll"
        ),
    ]


def _headline(lineup: Lineup, ratios: list[Ratio]) -> list[Block]:
    if lineup.fail_slower_percent is not None and ratios:
        return _verdict([pair for pair in ratios if pair[0].gate], lineup.fail_slower_percent)
    if len(lineup.sources) == 1:
        return [Paragraph(f"Results of {lineup.sources[0].source}. Give a second record to compare them.", "lead")]
    if not ratios:
        return [Paragraph("These records have no measured test of one model in common, so there is no ratio.", "lead")]
    # Decode is what a user waits for, so its widest gap leads.
    standing, ratio = max(ratios, key=lambda pair: (pair[0].phase == "decode", _gap(pair[1])))
    verb = "decodes" if standing.phase == "decode" else "prefills"
    text = f"{standing.source} {verb} {_times(ratio.value)} as fast as {standing.against} ({_title(standing)})"
    if not ratio.excludes(1):
        return [Paragraph(f"{text}, which is within the noise between runs.", "lead")]
    if standing.bandwidth_ratio:
        text += (
            f". It reads memory {_times(standing.bandwidth_ratio)} as fast, which explains {_share(standing)} of that"
        )
    return [Paragraph(f"{text}.", "lead")]


def _gap(ratio: Estimate) -> float:
    return max(ratio.value, 1 / ratio.value) if ratio.value else 0.0


def _verdict(gated: list[Ratio], percent: float) -> list[Block]:
    count = units.counted(len(gated), "comparison")
    if slower := [pair for pair in gated if pair[0].gate == "slower"]:
        standing, ratio = min(slower, key=lambda pair: pair[1].value)
        text = (
            f"Failed: {standing.source} is {1 - ratio.value:.0%} slower than {standing.against} ({_title(standing)}). "
            f"Over the {percent:g}% limit, beyond noise: {len(slower)} of {count}."
        )
        return [Paragraph(text, "lead")]
    blocks: list[Block] = [Paragraph(f"Passed: in {count}, nothing is over {percent:g}% slower, beyond noise.", "lead")]
    if unclear := sum(standing.gate == "unclear" for standing, _ in gated):
        text = (
            f"Over the limit, but within noise: {unclear} of {count}. "
            "More --baseline reruns, or a quieter machine, would settle it."
        )
        blocks.append(Paragraph(text, "warning"))
    return blocks


def _machines(sources: list[Source]) -> Iterator[Block]:
    rows = []
    for source in sources:
        machine = source.machine or Machine()
        devices = [device.description for device in machine.engine.devices] if machine.engine else []
        if source.tool == "llama-bench":
            devices = machine.gpus
        bandwidth = machine.read_bytes_per_s
        rows.append(
            [
                source.source + (f" ({source.runs} runs)" if source.runs > 1 else ""),
                " + ".join([machine.processor or units.UNKNOWN, *devices]),
                str(machine.usable_cores or units.UNKNOWN),
                units.binary_size(machine.memory_bytes),
                f"{units.size(bandwidth.value)}/s" if bandwidth else units.UNKNOWN,
                machine.engine.version if machine.engine else units.UNKNOWN,
            ]
        )
    titles = ["record", "processor", "cores", "memory", "bandwidth", "engine"]
    return cells.table(titles, rows, "llrrrl")


def varied_settings(standings: list[Standing], everything: bool = False) -> list[str]:
    """For each row, the settings in which the rows differ."""
    values = defaultdict(set)
    for standing in standings:
        for key, value in standing.settings.items():
            values[key].add(value)
    return [
        " ".join(f"{key}={value}" for key, value in standing.settings.items() if everything or len(values[key]) > 1)
        for standing in standings
    ]


def _speeds(standings: list[Standing], details: bool) -> Iterator[Block]:
    swept = sum(standing.ratio is None for standing in standings) > 1
    rows = [
        [
            standing.source,
            str(standing.threads or units.UNKNOWN),
            settings,
            cells.with_margin(standing.tokens_per_s),
            units.figure(standing.against_tokens_per_s) if swept and standing.ratio else "",
            _times(standing.ratio.value) if standing.ratio else "",
            _interval(standing.ratio),
            _times(standing.bandwidth_ratio),
            _share(standing),
            _times(standing.fails_below),
            standing.gate or "",
        ]
        for standing, settings in zip(standings, varied_settings(standings, details), strict=True)
    ]
    titles = ["record", "threads", "settings", "tokens/s", "against", "ratio", "95% interval", "bandwidth ratio"]
    titles += ["explains", "fails below", "gate"]
    return cells.table(titles, rows, "lrlrrrrrrrl")


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.2f}x" if ratio >= 0.1 else f"{units.figure(ratio, 2)}x"


def _interval(ratio: Estimate | None) -> str:
    return f"{_times(ratio.low)[:-1]}-{_times(ratio.high)[:-1]}" if ratio else ""


def _share(standing: Standing) -> str:
    if standing.explained is None:
        return ""
    return "all" if standing.explained == 1 else "none" if standing.explained == 0 else f"{standing.explained:.0%}"


def _explanations(ratios: list[Ratio]) -> list[str]:
    if not ratios:
        return []
    texts = [
        "A ratio is over the first record in its table: the row with the likest settings, and of those the fastest. "
        f"Its interval allows for noise between runs: the spread of {noise.RUNS_FOR_SPREAD} or more --baseline "
        f"reruns, or else {noise.ASSUMED_SPREAD:.0%} a run."
    ]
    if any(standing.explained is not None for standing, _ in ratios):
        texts.append('"Explains" is the part of the ratio that memory bandwidth accounts for, on a logarithmic scale.')
    if any(standing.matched_by == "size" for standing, _ in ratios):
        texts.append(
            "llama-bench gives no fingerprint, so its models are matched by their weight count and tensor bytes. "
            "A fine-tune of the same model would match too."
        )
    return texts
