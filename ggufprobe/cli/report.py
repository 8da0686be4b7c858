"""`ggufprobe report`."""

from typing import Any

import click

from ggufprobe.cli.compare import limit_options
from ggufprobe.cli.output import output_options, run
from ggufprobe.cli.overwriting import RecordName


@click.command("report")
@click.argument("records", nargs=-1, type=RecordName(), metavar="[RECORD]...")
@click.option("--label", "labels", multiple=True, metavar="NAME", help="A name for each RECORD, in order.")
@click.option(
    "--baseline",
    multiple=True,
    type=RecordName(),
    metavar="RECORD",
    help="What to compare with, in place of the first RECORD. Give 3 or more reruns, and their spread sets the noise.",
)
@click.option(
    "--fail-slower",
    type=float,
    metavar="PERCENT",
    help="Exit 1 if a later record is slower than the first by more than this, beyond noise, or lacks a test.",
)
@limit_options
@click.option("--details", is_flag=True, help="Show all that the record's own command shows with --details.")
@click.option("--schema", is_flag=True, help="Print the record's JSON Schema, and exit.")
@output_options
def command(records: tuple[str, ...], schema: bool, check: bool, **options: Any) -> None:
    """Show saved results again, judge them by other limits, or set machines side by side.

    RECORD is a .json file from any command, llama-bench's JSON or JSONL, a folder of such files, or the name of a
    saved run. With no RECORD, lists the recent runs. Runs of `compare` against one reference make one table.

    \b
    Examples:
      ggufprobe report run.json --save run.html
      ggufprobe report a.json b.json --label laptop --label server
      ggufprobe report new.json --baseline reruns/ --fail-slower 5
    """
    if schema:
        from ggufprobe.records.store import json_schema

        click.echo(json_schema(), nl=False)
        return
    from ggufprobe.jobs.report import report

    is_gate = options["fail_slower"] is not None
    run(report, *records, may_be_partial=True, check=check or is_gate, judge=check and not is_gate, **options)
