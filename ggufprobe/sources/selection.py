"""Which of the files that some names lead to are the models meant, and what to say of the others."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ggufprobe.base.errors import ProbeError, ResourceError
from ggufprobe.header.kinds import COMPANIONS
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.signatures import NotAModel
from ggufprobe.records.contents import KIND_NAMES
from ggufprobe.sources.choosing import DRAFT_PREFIXES
from ggufprobe.sources.located import Located, as_text, told_apart

_NAMED = 20  # files in one note, and notes on files that cannot be used


class _Read(NamedTuple):
    located: Located
    file: ModelFile | None  # None if it could not be read
    problem: ProbeError | None = None
    role: str | None = None  # what it is, if that is why it is left out

    @property
    def kept(self) -> bool:
        return self.problem is None and self.role is None


def select(
    groups: list[tuple[str, list[Located]]], require: Callable[[ModelFile], None]
) -> tuple[list[tuple[Located, ModelFile]], list[str]]:
    """From each name with the files that it leads to: the models, and notes on the rest."""
    files: list[_Read] = []
    for name, found in groups:
        read = [_read(each, require) for each in found]
        files += _of_group(name, read) if found[0].in_group else read
    models = [(each.located, each.file) for each in files if each.file and each.kept]
    # A shell wildcard names a model's companions with it. One that comes without a model was meant, and is refused.
    beside_a_model = {located.folders for located, _ in models if located.folders}
    for each in files:
        if each.problem and not each.located.in_group and each.located.folders not in beside_a_model:
            raise each.problem
    return _each_set_once(models), _notes([each for each in files if not each.kept])


def _read(located: Located, require: Callable[[ModelFile], None]) -> _Read:
    """A file is refused by its header before it is downloaded. A server that gives no header alone is no reason."""
    if located.preview:
        with suppress(ResourceError):
            if not (previewed := _judged(located, located.preview, require)).kept:
                return previewed
    return _judged(located, located.open_with_projector, require)


def _judged(located: Located, read: Callable[[], ModelFile], require: Callable[[ModelFile], None]) -> _Read:
    file = None
    try:
        file = read()
        require(file)
    except ResourceError:  # the server's trouble and not the file's, which may be the very one to choose
        raise
    except ProbeError as error:
        is_companion = file.kind in COMPANIONS if file else isinstance(error, NotAModel)
        if not (located.in_group or is_companion):
            raise
        return _Read(located, file, error, KIND_NAMES[file.kind] if file and file.kind != "model" else None)
    return _Read(located, file)


def _of_group(name: str, files: list[_Read]) -> list[_Read]:
    """Where there are language models, a folder or a repository means those."""
    if not any(each.kept for each in files):
        # The trouble with a model matters more than the presence of a projector.
        first = next(each.problem for each in sorted(files, key=lambda each: bool(each.role)) if each.problem)
        raise type(first)(f"{name if '://' not in name else 'That repository'} has no model that can be used. {first}")
    if not (sizes := [each.file.weights for each in files if each.kept and each.file and each.file.kind == "model"]):
        return files
    return [each._replace(role=_role(each.file, max(sizes))) if each.file and each.kept else each for each in files]


def _role(file: ModelFile, largest: int) -> str | None:
    if file.kind != "model":
        return KIND_NAMES[file.kind]
    # A draft may be a whole small model, which only its publisher's name for it tells from any other.
    named_so = file.shards[0].source.name.startswith(DRAFT_PREFIXES)
    return "a small model that is named as a draft" if named_so and 2 * file.weights < largest else None


def _each_set_once(models: list[tuple[Located, ModelFile]]) -> list[tuple[Located, ModelFile]]:
    """A wildcard names every shard of a split model. The same name given twice still counts twice."""
    first_names: dict[tuple[object, ...], str] = {}
    return [
        (located, file)
        for located, file in models
        if len(file.shards) == 1 or first_names.setdefault((located.folders, file.name), located.name) == located.name
    ]


def _notes(left_out: list[_Read]) -> list[str]:
    names = told_apart([(each.located.name, each.located.folders) for each in left_out])
    home = f"{Path.home()}{os.sep}"  # an error may give a path, and a record must not hold this part
    roles = [f"{name} ({each.role})" for name, each in zip(names, left_out, strict=True) if each.role]
    notes = [
        as_text(f"{name} was left out. {each.problem}".replace(home, f"~{os.sep}"))
        for name, each in zip(names, left_out, strict=True)
        if not each.role
    ]
    if len(notes) > _NAMED:
        notes[_NAMED:] = [f"{len(notes) - _NAMED:,} more files were left out. `ggufprobe inspect` says why."]
    if roles:
        more = f", and {len(roles) - _NAMED:,} more" if len(roles) > _NAMED else ""
        notes.insert(0, f"Left out of the models: {', '.join(roles[:_NAMED])}{more}.")
    return notes
