from typing import Any

import click

from ggufprobe.cli import flags


@click.command("serve")
@click.option("-p", "--port", type=int, default=50052, show_default=True, help="0 takes a free one.")
@flags.listed("-dev", "--device", "devices", metavar="NAMES", help="What to lend.  [default: the GPUs, else CPU]")
@click.option("-t", "--threads", type=int, help="Threads, for CPU.  [default: the usable physical cores]")
@click.option("--memory", metavar="SIZE", help="The most that each device lends, such as 8GB.  [default: all]")
def command(**options: Any) -> None:
    """Lend this machine's devices to another's --rpc.

    The protocol has no authentication, so this listens on 127.0.0.1 only. Reach it through an ssh tunnel.

    \b
    Example:
      ggufprobe serve --port 50052 --memory 8GB

    \b
    Then, on the other machine:
      ssh -N -L 50052:127.0.0.1:50052 LENDER
    and add --rpc 127.0.0.1:50052 to fit, bench or compare.
    """
    from ggufprobe.base.progress import Note
    from ggufprobe.jobs.serve import serve

    serve(**options, progress=lambda event: click.echo(event.text) if isinstance(event, Note) else None)
