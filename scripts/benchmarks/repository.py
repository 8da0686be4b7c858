"""`fit` on a whole repository of quants, served by a loopback stand-in for the hub."""

import sys
import tempfile
from pathlib import Path

import click
from benchmarks.running import FILE, GGUFPROBE, heading, probe, row, run

from ggufprobe.engine import quantizer
from ggufprobe.header.model_file import ModelFile
from ggufprobe.memory.standin import write_retyped, write_without_tokenizer
from ggufprobe.sources.locate import open_models

RECIPES = [
    *("F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_0", "Q4_K_M", "Q4_K_S", "Q4_0", "Q4_1", "IQ4_NL"),
    *("IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_XS", "IQ3_XXS", "Q2_K", "IQ2_M", "IQ2_XS", "IQ2_XXS"),
    "IQ1_M",
]
CARDS = ["6GB", "8GB", "12GB", "24GB"]


def _opened(path: Path) -> ModelFile:
    return open_models(path, download=False)[0]


def _quants(model: ModelFile, scratch: Path) -> dict[str, ModelFile]:
    write_without_tokenizer(model, scratch / "bare.gguf")
    for recipe in RECIPES:
        types = quantizer.plan(scratch / "bare.gguf", recipe, with_imatrix=True).types
        write_retyped(model, types, recipe, scratch / f"model-{recipe}.gguf")
    return {path.name: _opened(path) for path in scratch.glob("model-*.gguf")}


@click.command("repository")
@click.argument("model", type=FILE)
@click.option("--companion", "companions", multiple=True, type=FILE, help="A projector or a draft to serve too.")
@click.option("--delay", default=0.1, help="Seconds added to each request.")
@click.option("--show", metavar="VRAM", help="Print the answer for this card, and nothing else.")
def command(model: Path, companions: tuple[Path, ...], delay: float, show: str | None) -> None:
    """The time of an answer for 25 quants of MODEL, for four cards and this machine. A 16-bit header will do."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from file_server import Hollow, serving

    with tempfile.TemporaryDirectory() as scratch, serving() as hub, serving() as hub.cdn:
        files = _quants(_opened(model), Path(scratch)) | {path.name: _opened(path) for path in companions}
        hub.repos["owner/repo"] = {
            name: Hollow(file.shards[0].source.read(0, file.shards[0].length), file.size)
            for name, file in files.items()
        }
        hub.delay_s = hub.cdn.delay_s = delay
        environment = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": Path(scratch, "hub"), "no_proxy": "127.0.0.1"}
        asked = "fit", "hf:owner/repo", "-c", "16k"
        if show:
            click.echo(run(GGUFPROBE, *asked, "--ram", "32GB", "--vram", show, **environment).output)
            return
        heading("Machine", "Recommended", "Runner-up", "Traffic, MB", "Seconds")
        for machine in *(["--ram", "32GB", "--vram", card] for card in CARDS), []:
            sent, done = hub.cdn.sent, probe(*asked, *machine, **environment)
            chosen, traffic = done.json["recommendation"], f"{(hub.cdn.sent - sent) / 1e6:.0f}"
            label = " ".join(machine) or "this one, with its speed predicted"
            row(label, chosen["name"], chosen["runner_up"], traffic, f"{done.seconds:.1f}")
