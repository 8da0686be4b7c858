"""`tune`'s choice against the best of llama-bench's full grid over the same settings."""

import itertools
import re
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import click
from benchmarks.running import FILE, GGUFPROBE, heading, probe, row, run

from ggufprobe.host.facts import usable_cores


class Point(NamedTuple):
    ubatch: int
    flash_attn: bool
    repack: bool
    offloaded: int
    threads_batch: int
    threads: int

    def flags(self, threads: int) -> list[object]:
        shared = ["-ub", self.ubatch, "-fa", "auto" if self.flash_attn else "off", "--repack", int(self.repack)]
        return [*shared, "-ngl", self.offloaded, "-t", threads]

    def __str__(self) -> str:
        return f"`{' '.join(map(str, self.flags(self.threads)))} -tb {self.threads_batch}`"


class LlamaBench(NamedTuple):
    command: list[object]
    prompt: int
    generate: int

    def seconds(self, prefill: list[object], decode: list[object]) -> tuple[dict, dict, float]:
        """Each row's median for the prompt and for the reply, and how long llama-bench took."""
        runs = [
            run(*self.command, "-p", self.prompt, "-n", 0, *prefill),
            run(*self.command, "-p", 0, "-n", self.generate, "-d", self.prompt, *decode),
        ]
        reading, writing = ({_key(r): statistics.median(r["samples_ns"]) / 1e9 for r in each.json} for each in runs)
        return reading, writing, sum(each.seconds for each in runs)

    def total_s(self, point: Point) -> float:
        reading, writing, _ = self.seconds(point.flags(point.threads_batch), point.flags(point.threads))
        return sum([*reading.values(), *writing.values()])


def _key(result: dict) -> tuple:
    shared = result["n_ubatch"], result["flash_attn"] != 0, bool(result["repack"]), result["n_gpu_layers"]
    return *shared, result["n_threads"]


@contextmanager
def _server(wanted: bool) -> Iterator[list[str]]:
    """Yields the flags that reach it."""
    if not wanted:
        yield []
        return
    command = [GGUFPROBE, "serve", "--port", "0", "-dev", "CPU"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield ["--rpc", re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]]
        finally:
            process.kill()


def _choice(record: dict, prompt: int, layer_counts: list[int]) -> Point:
    chosen = next(each["settings"] for each in record["models"] if each["name"] == record["recommendation"]["name"])
    return Point(
        ubatch=min(chosen["ubatch"], prompt),
        flash_attn=chosen["flash_attn"] != "off",
        repack=chosen["repack"],
        offloaded=min((count for count in layer_counts if count >= chosen["gpu_layers"]), default=chosen["gpu_layers"]),
        threads_batch=chosen["threads_batch"] or chosen["threads"],
        threads=chosen["threads"],
    )


@click.command("tune")
@click.argument("model", type=FILE)
@click.option("--llama-bench", "program", default="llama-bench", show_default=True, help="The program.")
@click.option("-p", "prompt", default=256, show_default=True, help="Prompt tokens.")
@click.option("-n", "generate", default=32, show_default=True, help="Written tokens.")
@click.option("-r", "repetitions", default=3, show_default=True, help="llama-bench's repetitions.")
@click.option("-t", "threads", default=f"{usable_cores()},{max(1, usable_cores() // 2)}", help="Thread counts.")
@click.option("-ub", "ubatches", default="64,128,256", show_default=True, help="Micro-batches, up to -p.")
@click.option("-fa", "flash_attn", default="off,auto", show_default=True, help="Flash attention.")
@click.option("--repack", help="Repacking.  [default: 0,1, or 1 with --local-rpc]")
@click.option("-ngl", "layers", help="Layers on the devices.  [default: 0, or 0,99 with --local-rpc]")
@click.option("--local-rpc", is_flag=True, help="Lend this machine's processor as an RPC device.")
@click.option("--rounds", default=1, show_default=True, help="How often the two winners are timed again, in turns.")
def command(model: Path, program: str, prompt: int, generate: int, local_rpc: bool, rounds: int, **grid: str) -> None:
    """`tune` against llama-bench's full grid: how good its choice is, and how long each takes."""
    layers = grid["layers"] or ("0,99" if local_rpc else "0")
    repack = grid["repack"] or ("1" if local_rpc else "0,1")
    lists = ["-t", grid["threads"], "-ub", grid["ubatches"], "-fa", grid["flash_attn"], "-ngl", layers]
    switches = [{"0": "--no-repack", "1": "--repack"}[each] for each in repack.split(",")]
    with _server(local_rpc) as rpc:
        tuned = probe("tune", model, *rpc, "-p", prompt, "-n", generate, "-ctk", "f16", *lists, *switches)
        bench = LlamaBench([program, *rpc, "-m", model, "-r", grid["repetitions"], "-o", "json"], prompt, generate)
        reading, writing, grid_s = bench.seconds(*[[*lists, "--repack", repack]] * 2)
        totals = {
            Point(*first, second[-1]): reading[first] + writing[second]
            for first, second in itertools.product(reading, writing)
            if first[:-1] == second[:-1]
        }
        best = min(totals, key=totals.__getitem__)
        choice = _choice(tuned.json, prompt, [int(count) for count in layers.split(",")])
        # The grid's best is partly its luckiest, so both are timed again.
        again = {best: [], choice: []}
        for round in range(rounds if best != choice else 0):
            for point in [best, choice][:: -1 if round % 2 else 1]:
                again[point].append(bench.total_s(point))
    heading("File", "Settings", "Grid's best", "`tune`'s choice", "Slower by", "Timed again", "Grid", "`tune`", "Share")
    row(
        model.name + (" with RPC" if local_rpc else ""),
        len(reading),
        best,
        choice,
        f"{totals[choice] / totals[best] - 1:.1%}" if choice in totals else "not in the grid",
        f"{sum(again[choice]) / sum(again[best]) - 1:+.1%}" if again[best] else "-",
        f"{grid_s:.0f} s",
        f"{tuned.seconds:.0f} s",
        f"{tuned.seconds / grid_s:.2f}",
    )
