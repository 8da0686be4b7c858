"""`report`: machines side by side, the gate's verdict, or the recent runs."""

from collections import defaultdict
from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.records.lineup import Lineup, MissingTest, RecentRun, Source, Standing, settings_text, varied_keys
from ggufprobe.records.machine import Machine
from ggufprobe.records.record import Record
from ggufprobe.render.document import Block, Heading, Items, Paragraph, Table
from ggufprobe.render.views import cells

Ratio = tuple[Standing, Estimate]
MOST_LISTED = 8


def view(record: Record, details: bool) -> list[Block]:
    lineup = record.lineup or Lineup()
    notes: list[Block] = [Paragraph(note, "warning") for note in _first(record.notes, details)]
    if not lineup.sources:
        return _recent(lineup.recent) + notes
    ratios = [(standing, standing.ratio) for standing in lineup.standings if standing.ratio]
    blocks = [*_headline(lineup, ratios), *_missing(lineup.missing, details), *notes, *_machines(lineup.sources)]
    for title, standings in by_test(lineup).items():
        blocks += [Heading(title), *_speeds(standings, details)]
    return blocks + [Paragraph(text, "aside") for text in _explanations(ratios)]


def _first(texts: list[str], details: bool) -> list[str]:
    if details or len(texts) <= MOST_LISTED:
        return texts
    return [*texts[:MOST_LISTED], f"And {len(texts) - MOST_LISTED:,} more, which --details shows."]


def by_test(lineup: Lineup) -> dict[str, list[Standing]]:
    groups = defaultdict(list)
    for standing in lineup.standings:
        groups[_title(standing)].append(standing)
    return groups


def _title(standing: Standing | MissingTest) -> str:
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
        return _verdict([pair for pair in ratios if pair[0].gate], lineup.fail_slower_percent, lineup.missing)
    if len(lineup.sources) == 1:
        return [Paragraph(f"Results of {lineup.sources[0].source}. Give a second record to compare them.", "lead")]
    if not ratios:
        return [Paragraph("These records have no measured test of one model in common, so there is no ratio.", "lead")]
    # Decode is what a user waits for, so its widest gap leads.
    standing, ratio = max(ratios, key=lambda pair: (pair[0].phase == "decode", _gap(pair[1])))
    verb = {"decode": "decodes", "prefill": "prefills", "both": "runs"}[standing.phase]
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


def _verdict(gated: list[Ratio], percent: float, missing: list[MissingTest]) -> list[Block]:
    count = units.counted(len(gated), "comparison")
    if slower := [pair for pair in gated if pair[0].gate == "slower"]:
        standing, ratio = min(slower, key=lambda pair: pair[1].value)
        text = (
            f"Failed: {standing.source} is {1 - ratio.value:.0%} slower than {standing.against} ({_title(standing)}). "
            f"Over the {percent:g}% limit, beyond noise: {len(slower)} of {count}."
        )
        return [Paragraph(text, "lead")]
    if missing:
        return [Paragraph(f"Failed: no speed for {len(missing):,} of the baseline's tests.", "lead")]
    blocks: list[Block] = [Paragraph(f"Passed: in {count}, nothing is over {percent:g}% slower, beyond noise.", "lead")]
    if unclear := [standing for standing, _ in gated if standing.gate == "unclear"]:
        text = f"Over the limit, but within noise: {len(unclear)} of {count}. {_what_would_settle(unclear)}"
        blocks.append(Paragraph(text, "warning"))
    return blocks


def _what_would_settle(unclear: list[Standing]) -> str:
    allowance = min((each.machine_allowance for each in unclear if each.machine_allowance), default=1)
    if allowance < 0.95:
        return (
            f"The machine read memory more slowly than for the baseline, which can cost {1 - allowance:.0%} of the "
            "speed. Run the test again."
        )
    return "More --baseline reruns, an hour or more apart, or a quieter machine, would settle it."


def _missing(tests: list[MissingTest], details: bool) -> list[Block]:
    if not tests:
        return []
    keys = varied_keys(tests)
    lines = [
        f"{test.source}: {_title(test)}, -t {test.threads or units.UNKNOWN} {settings_text(test, keys)}".rstrip()
        for test in tests
    ]
    return [Paragraph("Missing or failed:"), Items([[line] for line in _first(lines, details)])]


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
    keys = varied_keys(standings)
    return [settings_text(standing, standing.settings if everything else keys) for standing in standings]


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
    spreads = sorted({standing.assumed_spread for standing, _ in ratios if standing.assumed_spread})
    assumed = " or ".join(f"{100 * spread:g}%" for spread in spreads)
    texts = [
        "A ratio is over the first record in its table: the row with the closest settings, and of those the fastest. "
        "Its interval allows for noise between runs"
        + (f", taken as {assumed} a run where --baseline reruns do not show it." if spreads else ".")
    ]
    if any(standing.explained is not None for standing, _ in ratios):
        texts.append('"Explains" is the part of the ratio that memory bandwidth accounts for, on a logarithmic scale.')
    if any(standing.matched_by == "size" for standing, _ in ratios):
        texts.append(
            "llama-bench gives no fingerprint, so its models are matched by their weight count and tensor bytes. "
            "A fine-tune of the same model would match too."
        )
    return texts
