"""`fit`'s predictions against `bench`'s measurements."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import click
from benchmarks.running import FILE, heading, probe, row

MIB = 2**20
FLAG_SETS = [
    "-c 4096",
    "-c 4096 --no-mmap",
    "-c 4096 --no-repack",
    "-c 1024 -fa off",
    "-c 8192 -ctk q8_0 -ctv q8_0 -ub 256",
]


@click.command("memory")
@click.argument("models", nargs=-1, required=True, type=FILE)
def memory(models: tuple[Path, ...]) -> None:
    """Predicted against measured peak RSS."""
    heading("File", "Flags", "Predicted, MiB", "Measured, MiB", "Error")
    for model in models:
        for flags in FLAG_SETS:
            fitted = probe("fit", model, *flags.split()).json["models"][0]
            prompt = fitted["settings"]["ubatch"]
            timed = probe("bench", model, *flags.split(), "-p", prompt, "-n", 4, "-r", 1).json["models"][0]
            predicted, measured = fitted["memory"]["predicted_peak_rss_bytes"], timed["memory"]["peak_rss_bytes"]
            row(model.name, flags, predicted // MIB, measured // MIB, f"{predicted / measured - 1:+.1%}")


def _rates(entry: Any) -> list[float]:
    if not entry["speed"]:
        raise click.ClickException(f"{entry['name']} has no speed: {entry['error'] or entry['notes']}")
    return [test["tokens_per_s"]["value"] for test in entry["speed"]]


@click.command("speed")
@click.argument("models", nargs=-1, required=True, type=FILE)
@click.option("--flags", default="", help="Engine flags for both commands, such as '-ngl 10 -d 1024'.")
def speed(models: tuple[Path, ...], flags: str) -> None:
    """Predicted against measured speed: with --speed, and by the brief timing that a folder gets."""
    heading("File", "`fit --speed`", "Prefill", "Error", "Decode", "Error", "Brief timing's error")
    errors = []
    for model in models:
        fitted = probe("fit", model, "--speed", *flags.split())
        prefill, decode = _rates(probe("bench", model, "-r", 1, *flags.split()).json["models"][0])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, model.name).symlink_to(model.resolve())
            brief = _rates(probe("fit", folder, *flags.split()).json["models"][0])
        guesses = [*_rates(fitted.json["models"][0]), *brief]
        errors.append([guess / real - 1 for guess, real in zip(guesses, [prefill, decode, decode], strict=True)])
        shown = [f"{error:+.0%}" for error in errors[-1]]
        row(model.name, f"{fitted.seconds:.1f} s", f"{prefill:.1f}", shown[0], f"{decode:.1f}", *shown[1:])
    for name, summary in ("median", statistics.median), ("worst", max):
        shown = [f"{summary(map(abs, column)):.0%}" for column in zip(*errors, strict=True)]
        row(name, "", "", shown[0], "", *shown[1:])
