"""The same work with ggufprobe and with the stock tools, in turns."""

import math
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import click
import numpy as np
from benchmarks.running import FILE, GGUFPROBE, Run, heading, probe, row, run

from ggufprobe.base import intervals
from ggufprobe.examples import builtin
from ggufprobe.host.facts import usable_cores
from ggufprobe.parts.windows import DEFAULT_TOKENS, WINDOWINGS

WORKS = ["compare", "reuse", "kld", "bench", "inspect"]
CHUNK = WINDOWINGS["llama-perplexity"]
UNLIMITED_S = 10**6  # so that no workload is shrunk


class Peers:
    def __init__(self, programs: Path, models: tuple[Path, ...], threads: int, rounds: int, scratch: Path) -> None:
        self.programs, self.models, self.rounds, self.scratch = programs, models, rounds, scratch
        self.threads = ("-t", threads)

    def program(self, name: str) -> str:
        if not (found := shutil.which(name, path=f"{self.programs}{os.pathsep}{os.environ['PATH']}")):
            raise click.ClickException(f"{name} is neither in {self.programs} nor on the PATH.")
        return found

    def in_turns(self, *sides: Callable[[], Run]) -> list[list[Run]]:
        runs: list[list[Run]] = [[] for _ in sides]
        for round in range(self.rounds):
            for side, results in list(zip(sides, runs, strict=True))[:: -1 if round % 2 else 1]:
                results.append(side())
        return runs

    def llama_bench(self, *flags: object) -> Run:
        models = ",".join(map(str, self.models))
        return run(self.program("llama-bench"), "-m", models, *self.threads, *flags, "-o", "json")

    def llama_perplexity(self, candidates: tuple[Path, ...], text: Path, chunks: int) -> Run:
        """Both passes. The output is the last candidate's."""
        shared = self.program("llama-perplexity"), *self.threads, "--kl-divergence-base", self.scratch / "logits"
        runs = [run(*shared, "-m", self.models[0], "-f", text, "--chunks", chunks)]
        runs += [run(*shared, "-m", model, "--kl-divergence") for model in candidates]
        (self.scratch / "logits").unlink()
        return Run(sum(each.seconds for each in runs), runs[-1].output)

    def compare(self) -> None:
        text = self.scratch / "built-in.txt"
        text.write_text(builtin.default_text(), encoding="utf-8")

        def stock() -> Run:
            loop = sys.executable, "-m", "benchmarks.stock_loop"
            parts = {
                "llama-bench": [self.llama_bench("-p", 1024, "-n", 0), self.llama_bench("-p", 0, "-d", 1024)],
                "llama-perplexity": [self.llama_perplexity(self.models[1:], text, CHUNK.windows_for(DEFAULT_TOKENS))],
                "loop": [run(*loop, model, self.threads[1]) for model in self.models],
            }
            times = {name: sum(each.seconds for each in runs) for name, runs in parts.items()}
            return Run(sum(times.values()), ", ".join(f"{name} {seconds:.0f}" for name, seconds in times.items()))

        # --tokens keeps an undecided file from getting more than the peer scores.
        ours, quick, theirs = self.in_turns(
            lambda: self.fresh(*self.models, "--tokens", DEFAULT_TOKENS),
            lambda: self.fresh(*self.models, "--quick"),
            stock,
        )
        outside = statistics.median(1 - each.json["engine_s"] / each.seconds for each in ours)
        parts = ", ".join(f"{name} {s:.1f}" for name, s in ours[-1].json["elapsed_s"].items() if name != "total")
        note = f"{outside:.0%} outside the engine. Ours: {parts}. Peers: {theirs[-1].output}"
        _result("`compare`", ours, theirs, note)
        chosen = {each.json["recommendation"]["name"] for each in ours + quick}
        _result("`compare --quick`", quick, theirs, f"Both recommend {', '.join(map(str, chosen))}")
        (self.scratch / "run.json").write_text(ours[-1].output)
        (again,) = self.in_turns(lambda: probe("report", self.scratch / "run.json", "--max-kld", 0.1))
        _result("Judging again", again, ours, "Against the whole run")

    def fresh(self, *arguments: object) -> Run:
        """Each run has an empty cache of its own."""
        with tempfile.TemporaryDirectory() as cache:
            return probe("compare", *arguments, *self.threads, "--time", UNLIMITED_S, GGUFPROBE_CACHE=cache)

    def reuse(self) -> None:
        """A Q5_K_M file joins the three. A copy is a new file to the cache, so each round measures one."""
        fourth = self.scratch / "Q5_K_M.gguf"
        run(self.program("llama-quantize"), self.models[0], fourth, "Q5_K_M")
        flags = "--only", "kld,answers", "--tokens", DEFAULT_TOKENS, *self.threads, "--time", UNLIMITED_S
        whole, one = [], []
        for round in range(self.rounds):
            cache = self.scratch / f"cache-{round}"
            whole.append(probe("compare", *self.models, fourth, *flags, GGUFPROBE_CACHE=cache))
            copy = shutil.copy(fourth, self.scratch / "copy.gguf")
            one.append(probe("compare", *self.models, copy, *flags, GGUFPROBE_CACHE=cache))
        _result("One more file", one, whole, "Against a fresh run of all four")

    def kld(self, precision: float) -> None:
        text = self.scratch / "long.txt"  # Python's own manual: long enough, and on every machine
        text.write_text("\n".join(topics.values()), encoding="utf-8")
        reference, candidate = self.models[0], self.models[-1]

        def ours(tokens: int) -> tuple[Run, list[float]]:
            flags = "--only", "kld", "--text", text, "--tokens", tokens
            done = self.fresh(reference, candidate, *flags)
            return done, done.json["models"][1]["quality"]["kld"]["window_means"]

        def theirs(tokens: int) -> tuple[Run, list[float]]:
            done = self.llama_perplexity((candidate,), text, CHUNK.windows_for(tokens))
            # Each line holds the mean so far, in its third column of "value ± error".
            so_far = np.array(re.findall(r"^ *\d+(?: +\S+ ± +\S+){2} +(\S+) ±", done.output, re.MULTILINE), float)
            return done, np.diff(so_far * np.arange(1, len(so_far) + 1), prepend=0).tolist()

        (our_run, our_tokens, our_margin), (their_run, their_tokens, their_margin) = (
            _until_within(precision, side) for side in (ours, theirs)
        )
        level = their_run.seconds * their_margin**2 / (our_run.seconds * our_margin**2)
        note = (
            f"±{our_margin:.1%} from {our_tokens:,} tokens, against ±{their_margin:.1%} from {their_tokens:,}: "
            f"{level:.1f}x at equal precision"
        )
        _result(f"KL to ±{precision:.0%}", [our_run], [their_run], note)

    def bench(self) -> None:
        ours, theirs = self.in_turns(lambda: probe("bench", *self.models, *self.threads), self.llama_bench)
        # By run, file and test.
        mine = np.array([[[t["tokens_per_s"]["value"] for t in m["speed"]] for m in r.json["models"]] for r in ours])
        other = np.array([[test["avg_ts"] for test in each.json] for each in theirs]).reshape(mine.shape)
        gaps = np.median(mine / other, axis=0) - 1
        note = "; ".join(
            f"{name} {gap.min():+.0%} to {gap.max():+.0%}"
            for name, gap in zip(("prefill", "decode"), gaps.T, strict=True)
        )
        if self.rounds > 2:
            paired = np.array([[each["ratio"]["value"] for each in r.json["comparisons"]] for r in ours])
            spreads = (np.log(ratios).std(axis=0, ddof=1).mean() for ratios in (paired, other[:, 1:] / other[:, :1]))
            note += ". Ratios between files vary by {:.1%}, against {:.1%}".format(*spreads)
        _result("`bench`", ours, theirs, f"Against the peer's speeds: {note}")

    def inspect(self) -> None:
        model = self.models[-1]
        ours, dump, roofline = self.in_turns(
            lambda: run(GGUFPROBE, "inspect", model),
            lambda: run(self.program("gguf-dump"), model),
            lambda: run(self.program("llama-roofline"), "inspect", model),
        )
        _result("`inspect`", ours, dump, "gguf-dump")
        _result("`inspect`", ours, roofline, "llama-roofline")


def _until_within(precision: float, side: Callable[[int], tuple[Run, list[float]]]) -> tuple[Run, int, float]:
    """Longer and longer runs, of which only the last counts."""
    tokens = DEFAULT_TOKENS
    while True:
        done, window_means = side(tokens)
        mean = intervals.mean_of(window_means)
        if (margin := mean.high / mean.value - 1) <= precision:
            return done, tokens, margin
        tokens = math.ceil(tokens * max(1.2, (margin / precision) ** 2))


def _result(work: str, ours: list[Run], theirs: list[Run], note: str) -> None:
    mine, other = (statistics.median(each.seconds for each in runs) for runs in (ours, theirs))
    row(work, f"{mine:.3g} s", f"{other:.3g} s", f"{other / mine:.1f}x", note)


@click.command("peers")
@click.argument("programs", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("models", nargs=3, type=FILE, metavar="F16 Q8_0 Q4_K_M")
@click.option("--only", multiple=True, type=click.Choice(WORKS), default=WORKS)
@click.option("--rounds", default=1, show_default=True, help="Turns for each side; the median counts.")
@click.option("--precision", default=5.0, show_default=True, help="Of mean KL, in percent.")
@click.option("-t", "--threads", default=usable_cores())
def command(
    programs: Path, models: tuple[Path, ...], only: list[str], rounds: int, precision: float, threads: int
) -> None:
    """Side by side with the peers.

    PROGRAMS is the folder of llama-bench and llama-perplexity. llama-roofline (from PyPI) may be on the PATH.
    """
    heading("Work", "ggufprobe", "Peer", "Ratio", "Notes")
    with tempfile.TemporaryDirectory() as scratch:
        peers = Peers(programs, models, threads, rounds, Path(scratch))
        works = peers.compare, peers.reuse, lambda: peers.kld(precision / 100), peers.bench, peers.inspect
        for name, work in zip(WORKS, works, strict=True):
            if name in only:
                work()
