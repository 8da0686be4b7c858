"""One file's entries in `fit`: as it is, or in formats that do not exist yet."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ggufprobe.base.errors import EngineError
from ggufprobe.engine import quantizer
from ggufprobe.engine.dry_run import DryRun
from ggufprobe.engine.worker import Worker
from ggufprobe.header.facts import describe
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.header.tensor_types import TYPES
from ggufprobe.memory import advice
from ggufprobe.memory.arithmetic import USUAL_FORMATS, bits_of
from ggufprobe.memory.capacity import IMAGINED_GPU, Capacity
from ggufprobe.memory.server_command import server_flags
from ggufprobe.memory.sizer import Sizer
from ggufprobe.memory.standin import write_retyped
from ggufprobe.records.memory import Memory, Remedy
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings

Sized = Callable[[Entry, Sizer, Settings], None]


class Fitting:
    def __init__(self, worker: Worker, file: ModelFile, path: Path, room: Capacity, scratch: Path) -> None:
        """`path` is what the engine can open for `file`."""
        self._worker, self._file, self._path, self._room, self._scratch = worker, file, path, room, scratch
        self.failed = False  # for another cause than a file that is newer than the engine

    def entries(self, recipe: str | None, settings: list[Settings], also: Sized) -> list[Entry]:
        """`also` is called for each entry that the engine could size."""
        entries = [Entry("", settings=each) for each in settings]
        try:
            file, path, notes = self._in_format(recipe) if recipe else (self._file, self._path, [])
        except EngineError as error:
            for entry in entries:
                self._explain(entry, error)
            return entries
        facts = replace(describe(file), fingerprint=None, complete=None) if recipe else describe(file)
        sizer = Sizer(self._worker, file, path, self._room)
        for entry, each in zip(entries, settings, strict=True):
            entry.file, entry.notes = facts, list(notes)
            try:
                also(entry, sizer, self._size(entry, sizer, each))
            except EngineError as error:
                self._explain(entry, error)
        self._close()
        for entry in entries:
            self._suggest_format(entry)
        return entries

    def _close(self) -> None:
        if not self._worker.ended:
            self._worker.call(DryRun.close)

    def _in_format(self, recipe: str) -> tuple[ModelFile, Path, list[str]]:
        plan = self._worker.run(quantizer.plan, self._path, recipe)
        notes = [f"Making {recipe} needs an importance matrix."] * plan.needs_imatrix
        target = self._scratch / f"{recipe}.gguf"
        write_retyped(self._file, plan.types, recipe, target)
        return read_model(LocalFile(target)), target, notes

    def _explain(self, entry: Entry, error: EngineError) -> None:
        """Only what the header says for certain: the weights."""
        entry.error = str(error).replace(str(self._path), self._file.name)
        unknown_type = any(tensor.type_id not in TYPES for tensor in self._file.tensors)
        self.failed |= not unknown_type and "unknown model architecture" not in entry.error
        if entry.file and not entry.memory:
            too_large = (entry.file.tensor_bytes or 0) > self._room.ram + sum(self._room.devices.values())
            entry.memory = Memory(
                entry.file.tensor_bytes, available_bytes=self._room.ram, fits=False if too_large else None
            )

    def _size(self, entry: Entry, sizer: Sizer, asked: Settings) -> Settings:
        settings = sizer.resolve(asked)
        if self._room.devices and asked.gpu_layers is None and not asked.cpu_moe:
            settings = advice.best_offload(sizer, settings)
        entry.settings = settings
        memory = entry.memory = sizer.describe(settings)
        memory.max_context = advice.max_context(sizer, settings)
        if memory.fits:
            memory.server_flags = server_flags(sizer.file, settings, has_gpu=bool(self._room.devices))
        else:
            memory.remedies = list(advice.setting_remedies(sizer, settings, memory.max_context))
        entry.notes += _notes(sizer, settings)
        return settings

    def _suggest_format(self, entry: Entry) -> None:
        """The most precise usual format that fits, sized exactly. Typical bits only say where to start looking."""
        memory, facts = entry.memory, entry.file
        if entry.error or not memory or not facts or not entry.settings or (memory.margin_bytes or 0) >= 0:
            return
        bits, room = facts.bits_per_weight or 0, (memory.weights_bytes or 0) + (memory.margin_bytes or 0)
        for recipe in USUAL_FORMATS:
            typical = bits_of(recipe)[1]
            if typical > 0.97 * bits or typical * (facts.weights or 0) / 8 > 1.05 * room:
                continue
            try:
                file, path, _ = self._in_format(recipe)
                needed = Sizer(self._worker, file, path, self._room).needed(entry.settings)
                self._close()
            except EngineError:
                return
            if self._room.margin(needed) >= 0:
                memory.remedies.append(Remedy(f"a smaller format: {recipe}", sum(needed.values())))
                return


def _notes(sizer: Sizer, settings: Settings) -> Iterator[str]:
    trained = sizer.file.count("context_length")
    if trained and (settings.context or 0) > trained * settings.parallel:
        yield f"The context is beyond the {trained:,} tokens that it was trained on. It is sized as asked."
    if IMAGINED_GPU in sizer.capacity.devices:
        yield "This engine has no GPU to ask, so the split between RAM and GPU is an estimate."
    elif not sizer.allocate(settings).exact:
        yield "This build of the engine does not tell where weights sit, so these figures are estimates."
