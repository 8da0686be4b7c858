"""Runs the slow steps with a sign of life, and keeps their output in a log."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input"]
REDRAW_S = 1.0
PIPED_EVERY_S = 30.0


class SetupError(Exception):
    """Its message names the cause and the remedy."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def pip(title: str, arguments: list[str], log: Path, environment: dict[str, str] | None = None) -> None:
    """`pip install`, showing the time so far and how far a compiler has got."""
    say(title)
    variables = {**os.environ, **(environment or {}), "PYTHONIOENCODING": "utf-8"}
    command, start = [*PIP, "install", *arguments], time.monotonic()
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output, env=variables) as process:
        on_screen, line = sys.stderr.isatty(), ""
        while not _ends_within(process, REDRAW_S if on_screen else PIPED_EVERY_S):
            minutes, seconds = divmod(round(time.monotonic() - start), 60)
            line = f"  {minutes}:{seconds:02}{how_far(_text(log))}".ljust(len(line))
            print(line, end="\r" if on_screen else "\n", file=sys.stderr, flush=True)
        if on_screen:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)
    if process.returncode:
        raise SetupError(f"pip failed:\n{cause(_text(log))}\nThe whole log is in {log}.")


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _text(log: Path) -> str:
    return log.read_text("utf-8", "replace")


def how_far(log: str) -> str:
    """From Ninja's count of steps or Make's percentage. Visual Studio prints neither."""
    marks = re.findall(r"^ *\[ *(\d+)(?:/(\d+)|%)\] ", log, re.MULTILINE)
    if not marks:
        return ""
    done, total = marks[-1]
    return f", {100 * int(done) // int(total or 100)}% compiled"


def cause(log: str) -> str:
    """The first error and the lines after it. pip's own last lines only say that a build failed."""
    lines = [line.strip()[:200] for line in log.splitlines() if line.strip()]
    errors = (number for number, line in enumerate(lines) if re.search(r"(?i)\berror(:| at | in | [A-Z]+\d)", line))
    first = next(errors, max(0, len(lines) - 6))
    return "\n".join(f"  {line}" for line in lines[first : first + 6])
