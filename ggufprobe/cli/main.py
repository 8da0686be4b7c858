"""The `ggufprobe` command: finds the subcommand, and turns errors into exit statuses."""

import atexit
import gc
import importlib
import signal
import sys
from typing import NoReturn

import click

from ggufprobe import __version__
from ggufprobe.base.errors import ProbeError
from ggufprobe.cli import streams

COMMANDS = [
    "compare",
    "demo",
    "inspect",
    "list",
    "formats",
    "round",
    "fit",
    "bench",
    "tune",
    "sensitivity",
    "mix",
    "machine",
    "serve",
    "report",
]
BUG_STATUS = 70  # Python's own, 1, would read as a failed check


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"ggufprobe.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ProbeError as error:
            _fail(error)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


def _fail(error: ProbeError) -> NoReturn:
    from ggufprobe.cli.output import tell

    tell(f"Error: {error}")
    sys.exit(error.exit_status)


@click.group("ggufprobe", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ggufprobe")
def commands() -> None:
    """Which GGUF file should I run on this machine, and why?

    \b
    Examples:
      ggufprobe demo
      ggufprobe compare model-F16.gguf model-Q8_0.gguf model-Q4_K_M.gguf
    """


def main() -> None:
    # Collecting the imports' objects, as they load and again at exit, would be a sixth of a quick command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    streams.protect()
    try:
        commands(prog_name="ggufprobe")
    except SystemExit as ending:
        if not ending.code and (error := streams.output_error()):  # such as that of --help on a full disk
            _fail(error)
        raise
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(BUG_STATUS)
