"""`fit`'s predictions against `bench`'s measurements."""

import statistics
import tempfile
from pathlib import Path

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


@click.command("speed")
@click.argument("models", nargs=-1, required=True, type=FILE)
def speed(models: tuple[Path, ...]) -> None:
    """Predicted against measured speed, starting with no calibration."""
    heading("File", "`fit --speed`", "Prefill", "Error", "Decode", "Error")
    errors = []
    with tempfile.TemporaryDirectory() as cache:
        for model in models:
            fitted = probe("fit", model, "--speed", GGUFPROBE_CACHE=cache)
            predicted, measured = (
                [test["tokens_per_s"]["value"] for test in done.json["models"][0]["speed"]]
                for done in (fitted, probe("bench", model, "-r", 1))
            )
            errors.append([guess / real - 1 for guess, real in zip(predicted, measured, strict=True)])
            pairs = ((f"{real:.1f}", f"{error:+.0%}") for real, error in zip(measured, errors[-1], strict=True))
            row(model.name, f"{fitted.seconds:.1f} s", *(cell for pair in pairs for cell in pair))
    for name, summary in ("median", statistics.median), ("worst", max):
        prefill, decode = (f"{summary(map(abs, column)):.0%}" for column in zip(*errors, strict=True))
        row(name, "", "", prefill, "", decode)
