"""How often the gate fails unchanged runs, and the same runs with their speeds lowered."""

import itertools
from pathlib import Path

import click
from benchmarks.running import FILE, heading, probe, row
from msgspec.structs import replace

import ggufprobe
from ggufprobe.records.store import parse_record

TRIALS = [(0, 0), (0, 5), (15, 5), (25, 5)]  # the slowdown and --fail-slower, in percent


@click.command("gate", context_settings={"ignore_unknown_options": True})
@click.argument("model", type=FILE)
@click.argument("bench_options", nargs=-1)
@click.option("--runs", default=20, type=click.IntRange(min=10))
def command(model: Path, bench_options: tuple[str, ...], runs: int) -> None:
    """Runs `bench` again and again, and gates each run against the others."""
    records = [parse_record(probe("bench", model, *bench_options).output, "bench") for _ in range(runs)]
    baselines = {
        "One run": [[index] for index in range(runs)],
        "Five runs in a row": [range(start, start + 5) for start in range(runs - 4)],
        "Five runs spread over the series": [range(start, runs, runs // 5)[:5] for start in range(runs // 5)],
    }
    heading("Baseline", *(f"{slowdown}% slower, `--fail-slower {limit}`" for slowdown, limit in TRIALS))
    for name, choices in baselines.items():
        cases = [(new, chosen) for chosen, new in itertools.product(choices, range(runs)) if new not in chosen]
        failures = (
            sum(
                not ggufprobe.report(
                    _slowed(records[new], slowdown), baseline=[records[index] for index in chosen], fail_slower=limit
                ).passed
                for new, chosen in cases
            )
            for slowdown, limit in TRIALS
        )
        row(name, *(f"{count} of {len(cases)}" for count in failures))


def _slowed(record: ggufprobe.Record, percent: float) -> ggufprobe.Record:
    (entry,) = record.models
    speeds = [replace(speed, tokens_per_s=speed.tokens_per_s.scaled(1 - percent / 100)) for speed in entry.speed]
    return replace(record, models=[replace(entry, speed=speeds)])
