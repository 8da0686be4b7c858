"""`mix` against the stock recipes, on texts that played no part in its choice."""

import tempfile
from pathlib import Path

import click
from benchmarks.running import FILE, heading, probe, row

from ggufprobe.base.ratios import ratio_of_means

RECIPES = ["Q4_K_M", "Q3_K_M"]


@click.command("mixes")
@click.argument("reference", type=FILE)
@click.argument("texts", nargs=-1, required=True, type=FILE)
@click.option("--tokens", default=6000, help="Of each text.")
def command(reference: Path, texts: tuple[Path, ...], tokens: int) -> None:
    """At the sizes of Q4_K_M and Q3_K_M, and halfway between them. The first mix starts from an empty cache."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cache = {"GGUFPROBE_CACHE": folder / "cache"}
        sized = probe("fit", reference, "--as", ",".join(RECIPES)).json["models"]
        sizes = [entry["file"]["bytes"] for entry in sized]
        heading("MB", "Against", "Seconds", "Written", "Text", "Stock KL", "Written file's KL", "Ratio")
        for size, recipe in [*zip(sizes, RECIPES, strict=True), (sum(sizes) // 2, None)]:
            out = folder / f"{size}.gguf"
            made = probe("mix", reference, "--size", size, "--out", out, **cache)
            summary = made.json["mix"]
            rival = recipe or summary["stock_recipe"]
            for text in texts:
                options = ["--formats", rival, "--imatrix", "auto", "--only", "kld", "--text", text, "--tokens", tokens]
                compared = probe("compare", reference, out, *options, "--time", 10**6, **cache).json
                ours, stock = (entry["quality"]["kld"] for entry in compared["models"][1:])
                ratio = ratio_of_means(ours["window_means"], stock["window_means"])
                assert ratio
                row(
                    f"{size / 1e6:,.0f}",
                    rival,
                    f"{made.seconds:.0f}",
                    "the mix" if summary["written"] == summary["mixed"] else summary["stock_recipe"],
                    text.name,
                    *(f"{each['mean']['value']:.4f}" for each in (stock, ours)),
                    f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})",
                )
