"""What every command does with its record: results go to stdout, and everything else to stderr."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, Interrupted, NotWritten, ProbeError
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.cli import streams
from ggufprobe.cli.overwriting import check_files

if TYPE_CHECKING:
    from ggufprobe.records.record import Record

Command = TypeVar("Command", bound=Callable[..., Any])
PIPED_STEP_EVERY_S = 10


def output_options(command: Command) -> Command:
    """Adds the options that `run` takes out of a command's keyword arguments."""
    formats = click.Choice(["table", "md", "rows", "csv", "json"], case_sensitive=False)
    for option in [
        click.option(
            "--save",
            multiple=True,
            type=click.Path(path_type=Path),
            help="Also write a .json, .tsv, .csv, .md or .html file, or the first chart as .svg or .png. "
            "A comparison as card.md is for a model card.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Short for -o json."),
        click.option("-o", "--output", type=formats, default="table", help="What to print.  [default: table]"),
    ]:
        command = option(command)
    return command


def run(job: Callable[..., "Record"], *arguments: Any, may_be_partial: bool = False, **options: Any) -> "Record":
    """Calls a job with the command's own options, and saves and shows its record.

    Exits 1 on a failed `--check`. A partial record exits 3, as the engine's failure, unless it `may_be_partial`.
    """
    from ggufprobe.render.output import check_target

    output = options.pop("output")
    if options.pop("as_json"):
        output = "json"
    targets, details, check = options.pop("save"), options.pop("details", False), options.pop("check", False)
    check_files(click.get_current_context())
    for target in targets:
        check_target(target)
    try:
        with _progress() as progress:
            record = job(*arguments, **options, progress=progress)
    except (Interrupted, NotWritten) as ending:
        _deliver(ending.record, targets, output, details)
        raise
    if not _deliver(record, targets, output, details):
        sys.exit(ProbeError.exit_status)
    if record.status == "partial" and not may_be_partial:
        sys.exit(EngineError.exit_status)
    if check and not record.passed:
        sys.exit(1)
    return record


def _deliver(record: "Record", targets: Sequence[Path], output: str, details: bool) -> bool:
    """Writes the record to each place that it can, and tells of the others. True if there are no others."""
    from ggufprobe.render.output import is_slow_to_write, print_record, save

    streams.ignore_hang_ups()
    errors = []
    for target in sorted(targets, key=is_slow_to_write):  # so that Ctrl-C at a chart costs no data
        try:
            tell(f"Wrote {' and '.join(map(str, save(record, target, details=details)))}")
        except ProbeError as error:
            errors.append(error)
    print_record(record, output, details=details)
    errors += filter(None, [streams.output_error()])
    for each in errors:
        tell(f"Error: {each}")
    return not errors


def tell(text: str) -> None:
    from ggufprobe.render.text import printable

    click.echo("\n".join(printable(line) for line in text.split("\n")), err=True)


def _described(step: Step) -> str:
    left = "" if step.seconds_left is None else f", about {units.duration(max(1, step.seconds_left))} left"
    return step.text + left


@contextmanager
def _progress() -> Iterator[Progress]:
    if sys.stderr.isatty():
        with _progress_bar() as progress:
            yield progress
        return
    last_shown = time.monotonic()

    def as_lines(event: Step | Note) -> None:
        nonlocal last_shown
        if isinstance(event, Note):
            tell(event.text)
        elif time.monotonic() - last_shown >= PIPED_STEP_EVERY_S:
            last_shown = time.monotonic()
            tell(_described(event) + ("" if event.fraction is None else f" ({event.fraction:.0%})"))

    yield as_lines


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    from ggufprobe.render.text import printable

    # Redrawn on events only: a refresh thread would take processor time from the slice being timed.
    display = bars.Progress(
        bars.BarColumn(20),
        bars.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
    )
    task = display.add_task("", total=1, visible=False)
    last_drawn = 0.0

    def as_bar(event: Step | Note) -> None:
        nonlocal last_drawn
        if isinstance(event, Note):
            display.console.out(printable(event.text), highlight=False)
        elif event.fraction is None or time.monotonic() - last_drawn > 0.2:
            last_drawn = time.monotonic()
            display.update(task, description=printable(_described(event)), completed=event.fraction, visible=True)
            display.refresh()

    with display:
        yield as_bar
