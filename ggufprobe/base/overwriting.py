"""Keeps a run from writing over a file that it reads, or writing two results to one file."""

import itertools
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ggufprobe.base.errors import InputError


def refuse_overwriting(outputs: Sequence[tuple[str, Path]], inputs: Iterable[Path]) -> None:
    """Each output comes with the option that named it. `inputs` is only gone through if an output exists."""
    for (option, path), (other_option, other) in itertools.combinations(outputs, 2):
        if _resolved(path) == _resolved(other) or _same_file(path, other):
            raise InputError(f"{option} {path} and {other_option} {other} are one file. Give each its own name.")
    if existing := [(option, path) for option, path in outputs if os.path.lexists(path)]:
        for read, (option, path) in ((read, output) for read in inputs for output in existing):
            if _same_file(read, path):
                raise InputError(f"{option} {path} would overwrite {read}, which this run reads. Choose another name.")


def is_gguf(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return False


def _resolved(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))


def _same_file(one: Path, other: Path) -> bool:
    """Through any link, hard or symbolic, and any spelling of a name."""
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        return False
