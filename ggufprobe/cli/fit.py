from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run


@click.command("fit")
@flags.models
@flags.listed("--as", "formats", metavar="LIST", help="Size these formats instead: Q8_0,Q4_K_M,...")
@click.option(
    "--ram", "--memory", metavar="SIZE", help="Another machine's RAM, such as 16GB.  [default: what is available]"
)
@click.option("--vram", metavar="SIZE", help="Another machine's GPU memory, such as 8GiB.")
@flags.listed("--bandwidth", metavar="RATE", help="Another machine's GPU's, then RAM's, such as 360GB/s,50GB/s.")
@click.option("--mmproj", metavar="FILE", help="Count this projector.  [default: the one that comes with the model]")
@click.option("--no-mmproj", is_flag=True, help="Leave the projector out.")
@click.option(
    "--speed/--no-speed",
    default=None,
    help="Predict prefill and decode speed on this machine.  [default: decode, for a folder or repository]",
)
@flags.listed("-d", "--depth", help="The depth for speeds.  [default: 0]")
@click.option("--check", is_flag=True, help="Exit 1 unless everything fits.")
@flags.details
@flags.parallel
@flags.engine_flags("4096; 0 is the trained one")
@output_options
def command(models: tuple[str, ...], **options: Any) -> None:
    """Which file fits, at what context, and how fast will it be?

    Reads only headers, so MODEL may be remote or half downloaded. Of a folder or a whole repository, it recommends
    one file. MODEL may also be a number of weights.

    \b
    Examples:
      ggufprobe fit hf:OWNER/REPO --vram 8GB --ram 32GB -c 16k
      ggufprobe fit model.gguf -c 4096,32768
      ggufprobe fit model-F16.gguf --as Q8_0,Q4_K_M --speed
      ggufprobe fit 30B-A3B --vram 12GB
    """
    from ggufprobe.jobs.fit.command import fit

    run(fit, *models, **options)
