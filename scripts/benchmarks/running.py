"""Runs a program and times it, and prints Markdown rows."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click

GGUFPROBE = Path(sys.executable).with_name("ggufprobe")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Run(NamedTuple):
    seconds: float
    output: str

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def run(*command: object, **environment: object) -> Run:
    with tempfile.TemporaryDirectory() as runs:  # keeps these runs out of the user's list
        variables = {**os.environ, "GGUFPROBE_DATA": runs, **{name: str(value) for name, value in environment.items()}}
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", env=variables)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise click.ClickException(f"{' '.join(map(str, command))} failed:\n{done.stderr[-1000:]}")
    return Run(seconds, done.stdout)


def probe(*arguments: object, **environment: object) -> Run:
    return run(GGUFPROBE, *arguments, "--json", **environment)


def heading(*columns: str) -> None:
    row(*columns)
    click.echo("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")
