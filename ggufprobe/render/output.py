"""Chooses a record's view and a format's writer, importing only those, and sends the text where it is wanted."""

import importlib
import io
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import atomically, expanded, writing
from ggufprobe.base.overwriting import is_gguf
from ggufprobe.records.record import Record
from ggufprobe.records.store import to_json
from ggufprobe.render import card_files
from ggufprobe.render.document import Block

PIPED_COLUMNS = 100
FEWEST_COLUMNS = 20
TEXT_FORMATS = {".json": "json", ".csv": "csv", ".tsv": "rows", ".md": "md", ".html": "html"}
PICTURES = [".svg", ".png"]
CARD_COMMANDS = ["compare", "mix"]


def to_text(record: Record, format: str = "table", *, details: bool = False) -> str:
    """The record as "table", "md", "rows", "csv", "json", "html", or "notebook": HTML to put inside another page."""
    if format == "json":
        return to_json(record)
    if format in ("csv", "rows"):
        from ggufprobe.render import tidy

        return tidy.measurements(record) if format == "csv" else tidy.rows(record)
    if format == "md":
        from ggufprobe.render import markdown

        return markdown.draw(_blocks(record, details))
    if format == "html":
        from ggufprobe.render import page

        return page.draw(record, _blocks(record, details=True))  # its reader cannot ask for more
    if format == "notebook":
        from ggufprobe.render import notebook

        return notebook.draw(record, _blocks(record, details))
    if format == "table":
        return _for_terminal(record, details, PIPED_COLUMNS, colour=False)
    raise InputError(f"There is no format {format!r}. Choose table, md, rows, csv, json, html or notebook.")


def _blocks(record: Record, details: bool) -> list[Block]:
    blocks: list[Block] = importlib.import_module(f"ggufprobe.render.views.{record.command}").view(record, details)
    return blocks


def _for_terminal(record: Record, details: bool, width: int, colour: bool) -> str:
    from ggufprobe.render import terminal

    return terminal.draw(_blocks(record, details), max(FEWEST_COLUMNS, width), colour)


def print_record(record: Record, format: str = "table", *, details: bool = False) -> None:
    """Writes the record to stdout, fitted to the terminal if there is one."""
    on_screen = sys.stdout.isatty()
    if format != "table":
        if not on_screen:  # a program reads it, so it is the same bytes as a saved file, whatever the locale
            cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", newline="\n")
        _write(to_text(record, format, details=details))
        return
    asked = os.environ.get("COLUMNS", "").isdecimal()
    width = shutil.get_terminal_size((PIPED_COLUMNS, 0)).columns if on_screen or asked else PIPED_COLUMNS
    _write(_for_terminal(record, details, width, colour=on_screen and _wants_colour()))


def _wants_colour() -> bool:
    from ggufprobe.host.system import takes_colour

    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb" and takes_colour(sys.stdout)


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    if "×±".encode(encoding, "replace") == b"??":
        text = text.replace("×", "x").replace(" ±", "+-")  # as wide as before, so that columns stay in line
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))


def is_slow_to_write(path: Path) -> bool:
    """Charts take a second or more."""
    return path.suffix.lower() in (".html", *PICTURES) or card_files.is_card(path)


def check_target(path: str | os.PathLike[str]) -> None:
    """Raises now what `save` would raise after the run."""
    path = expanded(path)
    if path.suffix.lower() not in (extensions := [*TEXT_FORMATS, *PICTURES]):
        raise InputError(f"Cannot tell what to write to {path}. End its name with one of {', '.join(extensions)}.")
    with writing(path, "Choose a folder that exists and that you may write to."):
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"Cannot write {path}: it exists, and is not a file that you may change. Rename one.")
        if is_gguf(path):
            raise InputError(f"Cannot write {path}: it is a GGUF file, and those are only read. Choose another name.")
        target = Path(os.path.realpath(path))
        tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", suffix=".partial").close()


def save(record: Record, path: str | os.PathLike[str], *, details: bool = False) -> list[Path]:
    """Writes the format that the extension names: the whole file, or none of it. Returns the paths written.

    A comparison saved under a name that ends in "card.md" is a model card's section, with its chart beside it.
    """
    check_target(path)
    extension = Path(path).suffix.lower()
    target = expanded(path)
    if extension in PICTURES:
        files = {target: _picture(record, path)}
    elif card_files.is_card(target) and record.command in CARD_COMMANDS and record.models:
        files = _card(record, target)
    else:
        files = {target: to_text(record, TEXT_FORMATS[extension], details=details).encode()}
    with ExitStack() as stack:
        for each, content in files.items():
            stack.enter_context(atomically(each.resolve())).write_bytes(content)
    return list(files)


def _card(record: Record, path: Path) -> dict[Path, bytes]:
    from ggufprobe.render import card
    from ggufprobe.render.charts.canvas import to_svg

    beside = card_files.chart_path(path)
    text, chart = card.draw(record, card_files.link_to(beside))
    picture = {beside: card_files.stamped(to_svg(chart, in_page=False).encode())} if chart else {}
    return {path: text.encode(), **picture}


def _picture(record: Record, path: str | os.PathLike[str]) -> bytes:
    from ggufprobe.render.charts import canvas, leading_chart

    if not (chart := leading_chart(record)):
        raise InputError(f"Cannot write {path}: this `{record.command}` has no chart. Save it as .html, .md or .tsv.")
    return canvas.to_png(chart) if Path(path).suffix.lower() == ".png" else canvas.to_svg(chart, in_page=False).encode()
