from typing import Any

import click

from ggufprobe.cli.compare import compare_options
from ggufprobe.cli.output import run


@click.command("demo")
@click.option("--size", default="135M", metavar="135M|360M|1.7B", show_default=True, help="Which SmolLM2.")
@compare_options
def command(**options: Any) -> None:
    """Fetch a small real model, quantize it, and compare.

    Downloads SmolLM2-Instruct (270 MB at 135M), and keeps its F16, Q8_0 and Q4_K_M files in the cache folder.

    \b
    Example:
      ggufprobe demo --save demo.html
    """
    from ggufprobe.jobs.demo import demo

    run(demo, **options)
