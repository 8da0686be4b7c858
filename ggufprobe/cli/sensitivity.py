from typing import Any

import click

from ggufprobe.cli import flags, quantizing
from ggufprobe.cli.output import output_options, run


@click.command("sensitivity")
@quantizing.reference
@click.option("--for", "explain", metavar="FILE", help="Say where this quantized file's KL comes from.")
@quantizing.measuring_options
@flags.details
@flags.force
@flags.engine_flags("unused")
@output_options
def command(model: str, **options: Any) -> None:
    """Which tensors matter: the KL that rounding each group causes.

    REF is an F16, BF16 or F32 file, or Q8_0 where those are too large.

    \b
    Examples:
      ggufprobe sensitivity model-F16.gguf --time 300
      ggufprobe sensitivity model-F16.gguf --for model-Q4_K_M.gguf
    """
    from ggufprobe.jobs.quantizing.sensitivity import sensitivity

    run(sensitivity, model, **options)
