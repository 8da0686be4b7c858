"""Records as JSON files: the runs that are saved as they go, and reading one back."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import atomically, data_folder, expanded, writing
from ggufprobe.records.record import SCHEMA, Record

COMMANDS = [
    "compare",
    "inspect",
    "list",
    "formats",
    "round",
    "fit",
    "bench",
    "tune",
    "machine",
    "sensitivity",
    "mix",
    "report",
]
LARGEST_FILE_BYTES = 256_000_000
DATA_REMEDY = "Free some space, or set GGUFPROBE_DATA to a writable folder."
READ_REMEDY = "Give a file that ggufprobe wrote with --json or --save, or llama-bench with -o json."
Shape = TypeVar("Shape")


def runs_folder() -> Path:
    return data_folder() / "runs"


class SavedRun:
    """The file that keeps a run's record. Names sort by age."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.path = runs_folder() / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{record.command}-{os.urandom(3).hex()}.json"

    def update(self) -> None:
        """Writes the record as it now stands."""
        with writing(self.path, DATA_REMEDY):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(self.path, DATA_REMEDY) as partial:
            partial.write_bytes(to_json(self.record).encode())


def to_json(record: Record) -> str:
    """In ASCII, so that it is the same in every locale and holds nothing that a terminal acts on."""
    try:
        encoded = msgspec.json.encode(record)
    except UnicodeEncodeError:
        encoded = msgspec.json.encode(_without_surrogates(msgspec.to_builtins(record)))
    return re.sub(r"[^\x00-\x7e]+", _escaped, msgspec.json.format(encoded, indent=2).decode()) + "\n"


def _escaped(match: re.Match[str]) -> str:
    return "\\u" + match[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")


def _without_surrogates(part: object) -> object:
    """A file name that is not UTF-8 arrives with lone surrogates, which JSON readers refuse."""
    if isinstance(part, str):
        return part.encode(errors="backslashreplace").decode()
    if isinstance(part, dict):
        return {_without_surrogates(key): _without_surrogates(value) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [_without_surrogates(value) for value in part]
    return part


def record_files(given: str | os.PathLike[str]) -> list[Path]:
    """The files that an argument stands for: itself, the saved run of that name, or those in that folder."""
    if not os.fspath(given):
        raise InputError(f"A record's path is empty. {READ_REMEDY}")
    path = Path(given)
    with _reading(given):
        path = expanded(path)
        if path.is_dir():
            files = [file for file in path.iterdir() if file.suffix.lower() in (".json", ".jsonl")]
            if files := sorted(file for file in files if not file.name.startswith(".")):
                return files
            raise InputError(f"The folder {given} holds no .json or .jsonl file. {READ_REMEDY}")
        if path.exists() or len(path.parts) > 1:
            return [path]
        saved = runs_folder() / f"{path.name.removesuffix('.json')}.json"
        return [saved if saved.exists() else path]


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:  # the last two: a NUL in the name, an unknown ~user
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}. {READ_REMEDY}") from error


def read_record(path: str | os.PathLike[str]) -> Record:
    """A saved record. Keys that this version does not know are skipped."""
    return parse_record(read_text(path), path)


def read_text(path: str | os.PathLike[str]) -> str:
    with _reading(path), expanded(path).open("rb") as file:
        if file.peek(4).startswith(b"GGUF"):
            raise InputError(f"{path} is a model, not a record. Run `ggufprobe bench` or `inspect` on it.")
        content = file.read(LARGEST_FILE_BYTES + 1)
    if len(content) > LARGEST_FILE_BYTES:
        raise InputError(f"{path} is over {LARGEST_FILE_BYTES // 10**6} MB, the limit for a record. {READ_REMEDY}")
    try:
        # Windows PowerShell's `>` writes UTF-16. A log line may cut a character in two, which only `decoded` minds.
        text = content.decode(json.detect_encoding(content), "surrogateescape").strip()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. {READ_REMEDY}") from error
    if not text:
        raise InputError(f"{path} is empty. Check that the command that wrote it ended well.")
    return text


def decoded(text: str, shape: type[Shape], path: str | os.PathLike[str]) -> Shape:
    try:
        return msgspec.json.decode(text, type=shape)
    except UnicodeEncodeError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. {READ_REMEDY}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a record, or is damaged: {str(error)[:200]}. {READ_REMEDY}") from error


def json_schema() -> str:
    """The JSON Schema of the record, made from its types."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Record)}
    return msgspec.json.format(msgspec.json.encode(schema), indent=2).decode() + "\n"


class _Stamp(msgspec.Struct):
    schema: int


def parse_record(text: str, path: str | os.PathLike[str]) -> Record:
    # The schema is read first, because a newer record may give the other keys other types.
    schema = decoded(text, _Stamp, path).schema
    if schema > SCHEMA:
        raise InputError(f"{path} has schema {schema}, newer than the {SCHEMA} that this reads. Upgrade ggufprobe.")
    if schema < 1:
        raise InputError(f"{path} has schema {schema}, which no ggufprobe writes. {READ_REMEDY}")
    record = decoded(text, Record, path)
    if record.command not in COMMANDS:
        raise InputError(f"{path} is from the unknown command {record.command[:40]!r}. Upgrade ggufprobe.")
    return record
