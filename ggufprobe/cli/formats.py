from typing import Any

import click

from ggufprobe.cli import output


@click.command("formats", short_help="What does each format store?")
@click.argument("name", required=False)
@output.output_options
def command(name: str | None, **options: Any) -> None:
    """Show the bits, range and precision of number formats, and the blocks of GGUF's tensor types.

    NAME is a format (BF16, Q4_K), a family (FP8, IQ2) or a recipe (Q4_K_M).

    \b
    Examples:
      ggufprobe formats
      ggufprobe formats Q4_K
    """
    from ggufprobe.jobs.formats import formats

    output.run(formats, name, **options)
