from typing import Any

import click

from ggufprobe.cli import flags, quantizing
from ggufprobe.cli.output import output_options, run


@click.command("mix")
@quantizing.reference
@click.option("--out", required=True, type=click.Path(readable=False), metavar="FILE", help="The file to write.")
@click.option("--size", metavar="SIZE", help="The largest size, such as 900MB.")
@click.option("--bits", type=float, metavar="N", help="The most bits a weight, such as 4.2.")
@click.option("--like", metavar="FILE", help="No larger than this file.")
@click.option("--fit", is_flag=True, help="The most that this machine holds at -c: on its GPU, if it has one.")
@click.option("--vram", metavar="SIZE", help="--fit, for a GPU with this much memory.")
@click.option("--ram", metavar="SIZE", help="--fit, for a machine with this much RAM.")
@click.option("--text", type=quantizing.FILE, help="Your own text to score the result on.")
@click.option("--tokens", metavar="N|all", help="Tokens to score the result on.  [default: 3000]")
@quantizing.measuring_options
@flags.details
@flags.force
@flags.engine_flags("4096")
@output_options
def command(model: str, **options: Any) -> None:
    """Make the best file for a size, with a type for each tensor.

    It is scored beside the best stock recipe that fits. If it is not better, that recipe is written instead.

    \b
    Example:
      ggufprobe mix model-F16.gguf --bits 4.8 --out model-mine.gguf
    """
    from ggufprobe.jobs.quantizing.mix import mix

    run(mix, model, **options)
