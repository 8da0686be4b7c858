from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run


@click.command("fit")
@flags.models
@flags.listed("--as", "formats", metavar="LIST", help="Size these formats instead: Q8_0,Q4_K_M,...")
@click.option("--memory", metavar="SIZE", help="Another machine's RAM, such as 16GB.  [default: what is available]")
@click.option("--vram", metavar="SIZE", help="Another machine's GPU memory, such as 8GiB.")
@click.option("--speed", is_flag=True, help="Predict prefill and decode speed on this machine.")
@flags.listed("-d", "--depth", help="The depth for --speed.  [default: 0]")
@click.option("--check", is_flag=True, help="Exit 1 unless everything fits.")
@flags.parallel
@flags.engine_flags("4096; 0 is the trained one")
@output_options
def command(models: tuple[str, ...], **options: Any) -> None:
    """Will it fit, at what context, and how fast will it be?

    Reads only the header, so MODEL may be remote or half downloaded. It may also be a number of weights.

    \b
    Examples:
      ggufprobe fit model.gguf -c 4096,32768
      ggufprobe fit model-F16.gguf --as Q8_0,Q4_K_M --speed
      ggufprobe fit 70B --memory 64GB
    """
    from ggufprobe.jobs.fit import fit

    run(fit, *models, **options)
