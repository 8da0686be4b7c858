"""Chooses a record's view and a format's writer, importing only those, and sends the text where it is wanted."""

import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.folders import atomically, writing
from ggufprobe.records.record import Record
from ggufprobe.records.store import to_json
from ggufprobe.render.document import Block

PIPED_COLUMNS = 100
FEWEST_COLUMNS = 20
EXTENSIONS = [".json", ".csv", ".md", ".html"]


def to_text(record: Record, format: str = "table", *, details: bool = False) -> str:
    """The record as "table", "md", "csv", "json" or "html"."""
    if format == "json":
        return to_json(record)
    if format == "csv":
        from ggufprobe.render import tidy

        return tidy.draw(record)
    if format == "md":
        from ggufprobe.render import markdown

        return markdown.draw(_blocks(record, details))
    if format == "html":
        from ggufprobe.render import page

        return page.draw(record, _blocks(record, details))
    if format == "table":
        return _for_terminal(record, details, PIPED_COLUMNS, colour=False)
    raise InputError(f"There is no format {format!r}. Choose table, md, csv, json or html.")


def _blocks(record: Record, details: bool) -> list[Block]:
    blocks: list[Block] = importlib.import_module(f"ggufprobe.render.views.{record.command}").view(record, details)
    return blocks


def _for_terminal(record: Record, details: bool, width: int, colour: bool) -> str:
    from ggufprobe.render import terminal

    return terminal.draw(_blocks(record, details), max(FEWEST_COLUMNS, width), colour)


def print_record(record: Record, format: str = "table", *, details: bool = False) -> None:
    """Writes the record to stdout, fitted to the terminal if there is one."""
    if sys.stdout is None:  # closed before the command began
        return
    if format != "table":
        _write(to_text(record, format, details=details))
        return
    on_screen = sys.stdout.isatty()
    asked = os.environ.get("COLUMNS", "").isdecimal()
    width = shutil.get_terminal_size((PIPED_COLUMNS, 0)).columns if on_screen or asked else PIPED_COLUMNS
    colour = on_screen and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    _write(_for_terminal(record, details, width, colour))


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    if "×±".encode(encoding, "replace") == b"??":
        text = text.replace("×", "x").replace(" ±", "+-")  # as wide as before, so that columns stay in line
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        # Python flushes stdout again as it exits, and would print this error then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has all that it wants
            raise ResourceError(f"Cannot write the output: {error.strerror}. Send it somewhere else.") from error


def check_target(path: str | os.PathLike[str]) -> None:
    """Raises now what `save` would raise after the run."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in EXTENSIONS:
        raise InputError(f"Cannot tell what to write to {path}. End its name with one of {', '.join(EXTENSIONS)}.")
    with writing(path, "Choose a folder that exists and that you may write to."):
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"Cannot write {path}: it exists, and is not a file that you may change. Rename one.")
        target = Path(os.path.realpath(path))
        tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", suffix=".partial").close()


def save(record: Record, path: str | os.PathLike[str], *, details: bool = False) -> None:
    """Writes the format that the extension names: the whole file, or none of it."""
    check_target(path)
    text = to_text(record, Path(path).suffix.lower()[1:], details=details)
    with atomically(Path(path).expanduser().resolve()) as partial:
        partial.write_bytes(text.encode())
