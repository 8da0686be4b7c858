"""From a name on the Hugging Face hub to the files that it means."""

import threading
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePosixPath

from ggufprobe.base.errors import InputError, ProbeError
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.header.model_file import ModelFile, read_model, shard_names
from ggufprobe.header.pieces import refuse_piece
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.choosing import gguf_sets, has_quant, matching, projectors_of, quant_of
from ggufprobe.sources.hub_cache import CachedRepo
from ggufprobe.sources.hub_files import listing, read_from_hub
from ggufprobe.sources.hub_names import MAIN, HubName
from ggufprobe.sources.located import Located
from ggufprobe.sources.transfer import NotFound, Unreachable, in_background

MAX_REPO_FILES = 200  # of which the headers are read, and held in memory
_AT_ONCE = 12
_CHOICES_SHOWN = 60


def on_hub(name: HubName, *, download: bool, whole_repo: bool, progress: Progress) -> list[Located]:
    progress(Step(f"Looking up {name.base}"))
    repo = _Repo(name, progress)
    if name.file:
        return [repo.located(name.file, download, shown=name.typed or PurePosixPath(name.file).name)]
    if not repo.sets:
        raise repo.failure or InputError(
            f"{name.base}/{name.folder}".rstrip("/")
            + " holds no GGUF files. Look for a repository whose name ends in -GGUF."
        )
    return repo.every_file(download) if whole_repo and not name.quant else [repo.chosen(download)]


class _Repo:
    """A repository's files as the hub lists them or, failing that, as the cache holds them."""

    def __init__(self, name: HubName, progress: Progress) -> None:
        said = cache(progress)  # files that are read side by side meet the same trouble
        self._progress: Progress = lambda event: said(event) if isinstance(event, Note) else progress(event)
        self._name = name
        self._headers: dict[str, Future[ModelFile]] = {}
        self.failure: ProbeError | None = None
        try:
            self._files = listing(name, progress)
        except (Unreachable, NotFound) as error:
            self._files, self.failure = list(CachedRepo(name.repo).files(name.revision)), error
        self.sets = [file for file in gguf_sets(self._files) if file.startswith(name.folder)]

    def chosen(self, download: bool) -> Located:
        quant, matches = self._name.quant, matching(self._name.quant, self.sets)
        if not matches:
            raise self.failure or self._no_match()
        file, others = matches[0], matches[1:] if quant else [each for each in self.sets if each != matches[0]]
        if not others:
            return self.located(file, download, shown=self._name.typed)
        asked = self._name.asked
        more = f" It also matches {', '.join(others[:3])}." if quant else f" `ggufprobe fit {asked}` shows them all."
        note = f"{asked} was taken to mean {file}, as llama.cpp's -hf takes it.{more}"
        self._progress(Note(note))
        located = self.located(file, download)
        return located._replace(open=lambda: _noted(located.open(), note))

    def every_file(self, download: bool) -> list[Located]:
        if len(self.sets) > MAX_REPO_FILES:
            raise InputError(
                f"{self._name.base} holds {len(self.sets):,} GGUF files, and the limit is {MAX_REPO_FILES}. "
                "Name the files that you want, or give the link to one of its folders."
            )
        if not download:
            self._read_side_by_side()
        return [self.located(file, download)._replace(in_group=True) for file in self.sets]

    def _read_side_by_side(self) -> None:
        """One model's header comes first, since its length tells how much of each other file to ask for."""
        text = f"Reading the headers in {self._name.base}"
        self._progress(Step(text, 0))
        first = self._header((matching(None, self.sets) or self.sets)[0])
        likely = 0 if first.exception() else first.result().shards[0].length
        turns = threading.Semaphore(_AT_ONCE)
        for done, file in enumerate(self.sets):
            turns.acquire()
            self._progress(Step(text, done / len(self.sets)))
            self._header(file, likely).add_done_callback(lambda _: turns.release())

    def _header(self, file: str, likely_header: int = 0) -> Future[ModelFile]:
        """Each is read once, though a projector belongs to many models."""
        if file not in self._headers:
            self._headers[file] = in_background(partial(self._open, file, False, likely_header))
        return self._headers[file]

    def located(self, file: str, download: bool, shown: str | None = None) -> Located:
        name = shown or self._source_name(file)
        return Located(
            name,
            lambda: replace(self._open(file, True) if download else self._header(file).result(), name=name),
            folders=(*self._name.base.removeprefix("hf:").split("/"), *file.split("/")[:-1]),
            projectors=lambda: [self.located(each, False) for each in projectors_of(file, gguf_sets(self._files))],
            preview=self.located(file, False, name).open if download else None,
        )

    def _open(self, file: str, download: bool, likely_header: int = 0) -> ModelFile:
        name = self._name
        try:
            if isinstance(self.failure, Unreachable):  # asking again would only double the wait
                raise self.failure
            model = read_from_hub(name, file, download, self._progress, likely_header)
        except (Unreachable, NotFound) as error:
            if not (copy := CachedRepo(name.repo).files(name.revision).get(file)):
                raise
            cause = "could not be asked" if isinstance(error, Unreachable) else "does not offer it now"
            note = f"The cached copy of {file} was used, and may be out of date: the hub {cause}."
            self._progress(Note(note))
            model = _noted(read_model(LocalFile(copy)), note)
        model = replace(model, source_name=self._source_name(file))
        # llama.cpp reads only the main branch, and of a repository with a preset only that preset.
        if name.revision != MAIN or "preset.ini" in self._files:
            return model
        quant = self._quant(file)
        return replace(model, hub=quant and f"{name.repo}:{quant}", hub_repo=name.repo, hub_file=shard_names(file)[0])

    def _quant(self, file: str) -> str | None:
        """Only the hub's own list shows that no other file has it."""
        return None if self.failure else quant_of(shard_names(file)[0], self._files)

    def _source_name(self, file: str) -> str:
        quant = self._quant(file)
        return f"{self._name.base}:{quant}" if quant else f"{self._name.base}/{file}"

    def _no_match(self) -> InputError:
        quant = self._name.quant
        for file in self.sets:
            if quant and has_quant(file, quant):
                refuse_piece(PurePosixPath(file).name)
        lines = [f"  {self._source_name(file)}" for file in self.sets[:_CHOICES_SHOWN]]
        more = [f"  and {len(self.sets) - len(lines)} more"] if len(self.sets) > len(lines) else []
        return InputError("\n".join([f"{self._name.asked} matches no file of a model. Choose one of:", *lines, *more]))


def _noted(file: ModelFile, note: str) -> ModelFile:
    return replace(file, notes=[*file.notes, note])
