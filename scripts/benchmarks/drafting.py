"""`tune --draft`'s speed-up against a real draft-and-verify loop."""

import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click
import msgspec
import numpy as np
from benchmarks.running import FILE, heading, probe, row

from ggufprobe.engine.model import Model
from ggufprobe.examples.chat import chats_for, template_of
from ggufprobe.examples.example import Example
from ggufprobe.header.model_file import read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.host.facts import usable_cores
from ggufprobe.jobs.tune.draft_steps import REPLY_TOKENS
from ggufprobe.jobs.tune.drafting import LENGTHS, PROMPTS
from ggufprobe.records.settings import Settings


class Reply(NamedTuple):
    tokens: list[int]
    rounds: int
    accepted: int
    seconds: float  # after the first token


def _choices(model: Model, tokens: list[int], start: int, *, all_of_them: bool = False) -> list[int]:
    """The likeliest next token after the last of `tokens`, or after each."""
    positions = np.arange(start, start + len(tokens))
    blocks = model.evaluate(tokens, 0, positions, all_of_them or positions == positions[-1])
    return [token for block in blocks for token in block.argmax(axis=1).tolist()]


def write(target: Model, drafter: Model, prompt: list[int], length: int, most_tokens: int) -> Reply:
    """Greedy decoding with drafts of `length` tokens, in llama-server's steps. A length of 0 uses no draft."""
    for model in target, drafter:
        model.open(n_outputs_max=max(LENGTHS) + 1, n_outputs_max_per_seq=0)
    _choices(drafter, prompt, 0)
    reply, rounds, accepted = _choices(target, prompt, 0), 0, 0
    start = time.perf_counter()
    while len(reply) < most_tokens and not any(map(target.ends_text, reply[-length - 1 :])):
        at, batch = len(prompt) + len(reply) - 1, reply[-1:]
        for offset in range(length):
            batch += _choices(drafter, batch[-1:], at + offset)
        chosen = _choices(target, batch, at, all_of_them=True)
        agreed = next((count for count in range(length) if batch[count + 1] != chosen[count]), length)
        if length:
            drafter.rewind(at)
            _choices(drafter, batch, at)
            drafter.rewind(at + agreed + 1)
            target.rewind(at + agreed + 1)
        reply += chosen[: agreed + 1]
        rounds, accepted = rounds + 1, accepted + agreed
    seconds = time.perf_counter() - start
    end = next((index + 1 for index, token in enumerate(reply) if target.ends_text(token)), len(reply))
    return Reply(reply[: min(end, most_tokens)], rounds, accepted, seconds)


@click.command("draft")
@click.argument("model", type=FILE)
@click.argument("draft", type=FILE)
@click.option("--lengths", default="2,4,8", show_default=True, help=f"Draft lengths, among {LENGTHS}.")
@click.option("--prompts", "count", default=2, show_default=True, help="How many of the built-in prompts.")
@click.option("--tokens", default=REPLY_TOKENS, show_default=True, help="Of each reply in the real loop.")
@click.option("-t", "threads", default=usable_cores(), help="Threads.")
@click.option("--time", "seconds", default=90, show_default=True, help="`tune`'s --time.")
def command(model: Path, draft: Path, lengths: str, count: int, tokens: int, threads: int, seconds: int) -> None:
    """`tune --draft` against a real draft-and-verify loop on the same prompts."""
    no_search = ["-t", threads, "-ub", 512, "-fa", "auto", "--repack", "-ctk", "f16", "-c", 1024, "-p", 64, "-n", 64]
    with tempfile.TemporaryDirectory() as folder:
        (prompts := Path(folder, "prompts.txt")).write_text("\n".join(PROMPTS[:count]))
        record = probe("tune", model, "--draft", draft, "--prompts", prompts, "--time", seconds, *no_search).json
    foretold = {each["tokens"]: each for each in record["drafts"]}
    if not foretold:
        raise click.ClickException(record["tuning"]["drafting"]["reason"])
    chosen = next(each for each in record["models"] if each["name"] == record["recommendation"]["name"])
    settings = [msgspec.convert(each["settings"], Settings) for each in (chosen, record["tuning"]["drafting"])]
    examples = [Example([{"role": "user", "content": text}], None) for text in PROMPTS[:count]]
    chats = chats_for(template_of(read_model(LocalFile(model)), examples), examples, None)
    order = [0, *map(int, lengths.split(","))]
    totals = {length: Counter() for length in order}
    with Model(model, settings[0]) as target, Model(draft, settings[1]) as drafter:
        for index, (text, raw) in enumerate(zip(chats.prompts, chats.raw, strict=True)):
            for length in order[:: -1 if index % 2 else 1]:
                reply = write(target, drafter, target.tokenize(text, special=not raw), length, tokens)
                totals[length].update(reply._asdict() | {"tokens": len(reply.tokens) - 1})
    speeds = {length: total["tokens"] / total["seconds"] for length, total in totals.items()}
    heading("Draft length", "Accepted: `tune`", "Real", "Speed-up: `tune`", "Real", "Error")
    for length in order[1:]:
        ours, total, real = foretold[length], totals[length], speeds[length] / speeds[0]
        shares = ours["accepted_share"], total["accepted"] / (length * total["rounds"])
        speedup = ours["speedup"]["value"]
        row(
            length, *(f"{each:.0%}" for each in shares), f"{speedup:.2f}x", f"{real:.2f}x", f"{speedup / real - 1:+.1%}"
        )
