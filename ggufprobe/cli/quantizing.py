"""Options that `compare`, `sensitivity` and `mix` share."""

from collections.abc import Callable

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import Command

FILE = click.Path(dir_okay=False, readable=False)


def imatrix_options(help: str) -> Callable[[Command], Command]:
    return flags.stacked(
        click.option("--imatrix", type=click.Path(readable=False), metavar="FILE|auto", help=help),
        click.option("--calibration", type=FILE, help="Your own text to calibrate on. KL is never scored on it."),
        click.option("--save-imatrix", type=FILE, help="Write the collected importance matrix, for llama-quantize."),
    )


measuring_options = flags.stacked(
    imatrix_options("An importance matrix, or auto to collect one.  [default: auto]"),
    click.option("--time", type=float, default=900, metavar="SECONDS", show_default=True, help="The time to measure."),
    click.option("--fresh", is_flag=True, help="Measure again, and reuse no earlier result."),
)
reference = click.argument("model", metavar="REF", type=click.Path(readable=False))
