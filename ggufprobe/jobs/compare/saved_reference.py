"""A reference's results as one file, against which other files are scored where its weights are not.

It is a ZIP archive: `reference.json` describes it, and `PART.msgpack` holds each part's results.
"""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import atomically, expanded, writing
from ggufprobe.examples.chat import Chats
from ggufprobe.header.identity import Identity
from ggufprobe.parts.listing import PART_TYPES
from ggufprobe.parts.task import Material
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.settings import Settings

VERSION = 1
DESCRIPTION = "reference.json"
MOST_BYTES = 4 * 10**9  # unpacked


class _Stamp(msgspec.Struct, frozen=True):
    version: int = VERSION


class SavedReference(_Stamp, frozen=True, kw_only=True):
    name: str
    facts: FileFacts
    settings: Settings
    identity: Identity
    material: Material
    match: str
    chats: Chats | None  # the examples as the reference got them
    results: Mapping[str, Sequence[Any]] = {}  # by part


def is_saved_reference(name: str | os.PathLike[str]) -> bool:
    """By its first entry, so that one whose end is missing is still known for what it is."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := expanded(name)).is_file():
            with path.open("rb") as file:
                start = file.read(64)
            return start.startswith(b"PK\x03\x04") and start[30:].startswith(DESCRIPTION.encode())
    return False


def check_reference_target(path: Path) -> None:
    """Raises before the run what `write_reference` would raise after it."""
    with writing(path, "Choose a folder that exists and that you may write to."):
        if path.exists() and not is_saved_reference(path) and (not path.is_file() or path.stat().st_size):
            raise InputError(f"{path} exists, and is not a saved reference. Give --save-reference another name.")
        tempfile.TemporaryFile(dir=path.parent).close()


def write_reference(reference: SavedReference, path: Path) -> None:
    with atomically(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(DESCRIPTION, msgspec.json.encode(replace(reference, results={})))
        for name, found in reference.results.items():
            archive.writestr(f"{name}.msgpack", msgspec.msgpack.encode(found))


def read_reference(path: Path) -> SavedReference:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} passes the limit of {units.size(MOST_BYTES)}. Save it with fewer --tokens.")
            text = archive.read(DESCRIPTION)
            if (version := msgspec.json.decode(text, type=_Stamp).version) > VERSION:
                raise InputError(
                    f"{path} is a reference of version {version}, newer than {VERSION}. Upgrade ggufprobe."
                )
            found = msgspec.json.decode(text, type=SavedReference)
            results = {
                kind.name: msgspec.msgpack.decode(archive.read(member), type=kind.results_type)
                for kind in PART_TYPES
                if (member := f"{kind.name}.msgpack") in archive.namelist()
            }
    except (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"{path} is a damaged saved reference ({error}). Copy it again, or save it anew.") from error
    return replace(found, results=results)
