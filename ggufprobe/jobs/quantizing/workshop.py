"""Where `mix` keeps its two files until one is chosen. They outlast an interruption, and nothing else."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import CACHE_REMEDY, atomically, cache_folder, writing
from ggufprobe.base.progress import Progress
from ggufprobe.base.result_cache import key_of
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.jobs.quantizing.choosing import Choices
from ggufprobe.jobs.quantizing.reference import Reference
from ggufprobe.quantize.imatrix import Imatrix
from ggufprobe.quantize.making import is_whole, make_file, require_room, usual_name

OUT_REMEDY = "Choose a folder that exists and that you may write to."


def require_free_name(out: Path) -> None:
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and mix never replaces a file. Choose another --out, or delete it.")
    with writing(out, OUT_REMEDY):
        tempfile.TemporaryFile(dir=out.parent).close()


class Workshop:
    def __init__(self, reference: Reference, out: Path) -> None:
        self._reference, self._out = reference, out
        self._folder = cache_folder() / "mixes" / key_of(os.fsencode(out.resolve()))[:16]
        with writing(self._folder, CACHE_REMEDY):
            self._folder.mkdir(parents=True, exist_ok=True)

    def require_room(self, size: int) -> None:
        held = sum(path.stat().st_size for path in self._folder.glob("*/*"))
        require_room({self._folder: 2 * size - held})
        if self._folder.stat().st_dev != self._out.parent.stat().st_dev:
            require_room({self._out.parent: size})

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            with FileLock(self._folder.with_suffix(".lock"), timeout=0):
                yield
        except Timeout:
            raise InputError(f"Another run is making {self._out}. Wait for it, or choose another --out.") from None

    def make(self, both: Choices, imatrix: Imatrix, progress: Progress) -> list[ModelFile]:
        """The stock recipe's file, if one fits, and the mix's."""
        choices = {**({both.stock.order.recipe: both.stock} if both.stock else {}), "mix": both.mixed}
        source, threads = self._reference.file, self._reference.threads
        paths = [
            self._folder
            / key_of(self._reference.file_key, imatrix.key, choice.order)[:16]
            / usual_name(source, label, with_imatrix=True)
            for label, choice in choices.items()
        ]
        for stale in set(self._folder.iterdir()) - {path.parent for path in paths}:
            shutil.rmtree(stale, ignore_errors=True)
        for path, (order, _, size, _) in zip(paths, choices.values(), strict=True):
            if not is_whole(path):
                make_file(source, path, order, imatrix=imatrix, size=size, threads=threads, progress=progress)
        return [dataclasses.replace(read_model(LocalFile(path)), adapters=source.adapters) for path in paths]

    def deliver(self, made: ModelFile) -> ModelFile:
        """Puts the file in its place, and deletes the other."""
        require_free_name(self._out)
        try:
            os.link(made.paths[0], self._out)
        except OSError:  # another disk, or a file system without links
            with atomically(self._out) as partial:
                shutil.copyfile(made.paths[0], partial)
                require_free_name(self._out)
        shutil.rmtree(self._folder, ignore_errors=True)
        return read_model(LocalFile(self._out))
