from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run


@click.command("machine")
@flags.listed("-t", "--threads", help="Thread counts to measure at.  [default: 1, 2, 4 ... the usable cores]")
@flags.rpc
@output_options
def command(**options: Any) -> None:
    """What this machine is, and how fast it reads memory.

    \b
    Example:
      ggufprobe machine -t 1-8
    """
    from ggufprobe.jobs.machine import machine

    run(machine, **options)
