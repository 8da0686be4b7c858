"""Reads the headers of a whole repository from a loopback stand-in for the hub."""

import sys
import time
from pathlib import Path

import click
from benchmarks.running import FILE, heading, row
from huggingface_hub import constants

from ggufprobe.sources.locate import find_models, open_models


@click.command("headers")
@click.argument("model", type=FILE)
@click.option("--files", default=25, help="Copies of MODEL's header in the repository.")
@click.option("--delay", default=0.1, help="Seconds added to each request.")
def command(model: Path, files: int, delay: float) -> None:
    """The time and traffic of reading a repository's headers. MODEL may be a header alone."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from file_server import Hollow, serving

    file = open_models(model, download=False)[0]
    header = file.shards[0].source.read(0, file.shards[0].length)
    with serving() as hub, serving() as hub.cdn:
        hub.repos["bench/repo"] = {f"model-Q{number}_K.gguf": Hollow(header, file.size) for number in range(files)}
        hub.delay_s = hub.cdn.delay_s = delay
        constants.ENDPOINT = hub.url
        start = time.perf_counter()
        found = find_models("hf:bench/repo", download=False, whole_repos=True)
        seconds = time.perf_counter() - start
    heading("files", "one header, MB", "requests", "traffic, MB", "seconds")
    requests = len(hub.tokens) + len(hub.cdn.tokens)
    row(len(found.models), f"{len(header) / 1e6:.1f}", requests, f"{hub.cdn.sent / 1e6:.0f}", f"{seconds:.1f}")
