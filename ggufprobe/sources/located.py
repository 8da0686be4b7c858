"""A file that a name leads to, before it is read."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.header.kinds import COMPANIONS
from ggufprobe.header.model_file import ModelFile


class Located(NamedTuple):
    name: str
    open: Callable[[], ModelFile]
    folders: tuple[str, ...] = ()  # that lead to it, the outermost first
    in_group: bool = False  # found in a folder or a repository, and not named by the user
    projectors: Callable[[], Iterable["Located"]] = tuple  # files beside it that may be its projector, the best first
    preview: Callable[[], ModelFile] | None = None  # its header alone, where `open` is a long download

    def open_with_projector(self) -> ModelFile:
        file = self.open()
        if file.kind in COMPANIONS:
            return file
        for beside in self.projectors():
            try:
                projector = beside.open()
            except InputError:
                continue  # llama.cpp could not load it either
            except ResourceError as error:
                note = f"The projector {beside.name} was not counted. {error}"
                return replace(file, projector_error=str(error), notes=[*file.notes, note])
            if projector.kind == "projector" and _feeds(projector, file):
                return replace(file, projector=projector)
        return file


def _feeds(projector: ModelFile, model: ModelFile) -> bool:
    """One folder may hold several models. A projector that states its width must have its model's."""
    stated = [value for key, value in projector.metadata.items() if key.endswith(".projection_dim")]
    # Older files state the width of the image encoder there.
    sides = [side for tensor in projector.tensors if tensor.name.startswith("mm.") for side in tensor.shape[-1:]]
    return not stated or model.count("embedding_length") in [*stated, *sides]


def told_apart(files: Sequence[tuple[str, tuple[str, ...]]]) -> list[str]:
    """From each file's name and folders: the name, after as many folders as tell it from the others of that name."""
    places: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for name, folders in files:
        places[name].add(folders)
    depths = {name: _depth(each) for name, each in places.items()}
    return ["/".join([*folders[::-1][: depths[name]][::-1], name]) for name, folders in files]


def _depth(places: set[tuple[str, ...]]) -> int:
    depth = 0
    while len({folders[::-1][:depth] for folders in places}) < len(places):
        depth += 1
    return depth


def without_secrets(url: str) -> str:
    """Without credentials or a query."""
    return re.sub(r"[?#].*|(?<=://)[^/]*@", "", url)


def as_text(name: str) -> str:
    """A file name or a message about one need not be valid Unicode, but a record's text must be."""
    return name.encode(errors="backslashreplace").decode()
