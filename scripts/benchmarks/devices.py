"""Runs on local RPC servers that are too small for the model, beside runs without them and beside llama-bench."""

import re
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from benchmarks.running import FILE, GGUFPROBE, heading, probe, row, run

from ggufprobe.host.facts import usable_cores


@contextmanager
def servers(count: int, memory_bytes: float, threads: int) -> Iterator[str]:
    """Yields the value for `--rpc`."""
    command = [GGUFPROBE, "serve", "--port", "0", "-dev", "CPU", "-t", str(threads), "--memory", str(int(memory_bytes))]
    with ExitStack() as stack:
        addresses = []
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            addresses += re.findall(r"127\.0\.0\.1:\d+", process.stdout.readline())
        yield ",".join(addresses)


def _compare(models: tuple[Path, ...], threads: int) -> None:
    flags = *models, "-t", threads, "--fresh"
    alone = probe("compare", *flags, "-dev", "none")
    with servers(1, models[0].stat().st_size * 2 / 3, threads) as address:
        lent = probe("compare", *flags, "--rpc", address, "-dev", "RPC0")
    heading("File", "-ngl", "KL without a device", "With one", "Gap", "Sections")
    for plain, entry in zip(alone.json["models"], lent.json["models"], strict=True):
        sections = [name for name, value in {"speed": entry["speed"], **(entry["quality"] or {})}.items() if value]
        means = [kld["mean"]["value"] for each in (plain, entry) if each["quality"] and (kld := each["quality"]["kld"])]
        figures = [*(f"{mean:.5f}" for mean in means), f"{means[1] / means[0] - 1:+.1%}"] if means else [""] * 3
        row(entry["name"], entry["settings"]["gpu_layers"], *figures, ", ".join(sections))
    click.echo(f"\n{alone.seconds:.0f} s without the device, and {lent.seconds:.0f} s with it. {lent.json['notes']}\n")


def _bench(programs: Path, model: Path, threads: int, rounds: int) -> None:
    ours, theirs = [], []
    # Each is a little too small for the model. llama-bench needs the room, for the logits of a whole micro-batch.
    with servers(2, model.stat().st_size * 0.95, threads) as addresses:
        flags = "--rpc", addresses, "-dev", "RPC0/RPC1", "-t", threads
        for _ in range(rounds):
            entry = probe("bench", model, *flags).json["models"][0]
            placement = "-ngl", entry["settings"]["gpu_layers"], "-ts", entry["settings"]["tensor_split"]
            peer = run(programs / "llama-bench", "-m", model, *flags, *placement, "-r", 3, "-o", "json")
            ours.append([test["tokens_per_s"]["value"] for test in entry["speed"]])
            theirs.append([test["avg_ts"] for test in peer.json])
    heading(f"Two devices, {' '.join(map(str, placement))}", "`bench`", "llama-bench", "Gap")
    for index, name in enumerate(["pp512", "tg128"]):
        mine, other = (statistics.median(each[index] for each in side) for side in (ours, theirs))
        row(name, f"{mine:.1f}", f"{other:.1f}", f"{mine / other - 1:+.0%}")


@click.command("devices")
@click.argument("programs", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("models", nargs=3, type=FILE, metavar="F16 Q8_0 Q4_K_M")
@click.option("--only", multiple=True, type=click.Choice(["compare", "bench"]), default=["compare", "bench"])
@click.option("--rounds", default=3, show_default=True, help="Turns for `bench` and its peer; the median counts.")
@click.option("-t", "--threads", default=usable_cores())
def command(programs: Path, models: tuple[Path, ...], only: list[str], rounds: int, threads: int) -> None:
    """On local servers: `compare` on one that holds two thirds of F16, and `bench` across two.

    PROGRAMS is the folder of llama-bench, built with RPC.
    """
    if "compare" in only:
        _compare(models, threads)
    if "bench" in only:
        _bench(programs, models[0], threads, rounds)
