"""Text that the user supplies: the text for KL divergence, and raw prompts."""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import expanded

MAX_BYTES = 64_000_000
MAX_PROMPTS = 10_000

_ENCODING_REMEDY = 'Save it as UTF-8 text (in Excel: Save As, "CSV UTF-8").'
_EXPORT = 'Save it from the spreadsheet as "CSV UTF-8".'
_CONVERT = 'Convert it with pandas: read_{}(FILE).to_json("examples.jsonl", orient="records", lines=True)'
# By their first bytes: what each is, and how to get text out of it.
_OTHER_FORMATS = (
    (rb"PAR1[\0-\x1f]|PAR1.*PAR1\Z", "a Parquet file", _CONVERT.format("parquet")),
    (rb"ARROW1\0", "an Arrow file", _CONVERT.format("feather")),
    (rb"\xff\xff\xff\xff", "an Arrow stream", "Convert it with datasets: Dataset.from_file(FILE).to_json(NEW)"),
    (rb"PK\x03\x04.*xl/(?:workbook|worksheets|_rels)", "an Excel workbook (.xlsx)", _EXPORT),
    (rb"PK\x03\x04.*opendocument\.spreadsheet", "a spreadsheet (.ods)", _EXPORT),
    (rb"PK\x03\x04.*word/document", "a Word document", "Save it as plain text, in UTF-8."),
    (rb"PK\x03\x04", "a ZIP archive, as an Excel workbook (.xlsx) is", f"Unpack it. If it is a workbook: {_EXPORT}"),
    (rb"\xd0\xcf\x11\xe0", "an old Office file (.xls or .doc)", 'Save it as "CSV UTF-8" or as plain text.'),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ", "compressed", "Unpack it first."),
    (rb"%PDF-", "a PDF", "Give its text, in UTF-8."),
)


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a file or a pipe, with every line ending in a line feed."""
    data = _read_bytes(expanded(path))
    try:
        # Strictly, and by the file's own mark: a guessed encoding can change the user's words without a sign.
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. {_ENCODING_REMEDY}") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. {_ENCODING_REMEDY}")
    if not text.strip():
        raise InputError(f"{path} is empty. Give a file with text in it.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_prompts(source: str | os.PathLike[str] | Sequence[str]) -> list[str]:
    """The prompts of a file with one a line, or of a sequence, without the blank ones."""
    if isinstance(source, str | os.PathLike):
        name, lines = str(source), [line.lstrip() for line in read_text(source).split("\n") if line]
    else:
        name, lines = "The list of prompts", list(source)
        if not all(isinstance(line, str) for line in lines):
            raise InputError(f"{name} holds something other than text. Give each prompt as a string.")
    # A trailing space becomes a token of its own, after which the odds of the next word mean little.
    prompts = [prompt for line in lines if (prompt := line.rstrip())]
    if not prompts:
        raise InputError(f"{name} is empty. Give at least one prompt.")
    if len(prompts) > MAX_PROMPTS:
        raise InputError(f"{name} has {len(prompts):,} prompts, and the limit is {MAX_PROMPTS:,}. Keep a sample.")
    return prompts


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # a pipe has no size to check first
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a readable text file.") from error
    _refuse_other_formats(data, path)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {units.size(MAX_BYTES)}. Give a part of it.")
    return data


def _refuse_other_formats(data: bytes, path: Path) -> None:
    for start, kind, remedy in _OTHER_FORMATS:
        if re.match(start, data, re.DOTALL):
            raise InputError(f"{path} is {kind}, and only text is read. {remedy}")
