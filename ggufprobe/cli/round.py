from typing import Any

import click

from ggufprobe.cli import output


# Unknown options pass through as values, so that -0.5 needs no `--` before it.
@click.command(
    "round", short_help="What does a format do to these numbers?", context_settings={"ignore_unknown_options": True}
)
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option("--to", multiple=True, metavar="FORMATS", help="Formats to round to.  [default: F16,BF16,FP8,Q8_0,Q4_0]")
@click.option("--bits", multiple=True, metavar="WIDTHS", help="Round to integers this wide, with one shared scale.")
@click.option("--model", metavar="MODEL", help="Round a block of 256 of this file's weights, in place of VALUEs.")
@click.option("--tensor", metavar="NAME", help="The tensor for --model.  [default: a layer's first matrix]")
@click.option("--block", type=int, metavar="N", help="Which block of that tensor.  [default: 0]")
@click.option("--details", is_flag=True, help="Show every value.")
@output.output_options
def command(values: tuple[str, ...], **options: Any) -> None:
    """Round values as a format would, and show what is stored. With no VALUE, sample weights are used.

    \b
    Examples:
      ggufprobe round 2049 70000 --to F16,BF16
      ggufprobe round 0.02 -0.4 1.3 --bits 8,6,4
      ggufprobe round --model model-F16.gguf --to Q6_K,Q4_K,Q4_0
    """
    from ggufprobe.jobs.round import round_values

    output.run(round_values, *values, **options)
