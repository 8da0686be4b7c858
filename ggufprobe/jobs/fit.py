"""`fit`: will it fit, at what context, and how fast will it be? It needs only the header."""

import os
from typing import Unpack

from ggufprobe.base import options
from ggufprobe.base.errors import EngineError, InputError
from ggufprobe.base.options import Numbers, Words
from ggufprobe.base.progress import Progress, Step, silent
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.flags import EngineFlags, combinations
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.tensor_types import recipe_named
from ggufprobe.host.facts import describe_machine
from ggufprobe.memory import arithmetic
from ggufprobe.memory.capacity import IMAGINED_GPU, Capacity, capacity_of
from ggufprobe.memory.fitting import Fitting
from ggufprobe.memory.sizer import Sizer, loadable, scratch_folder
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.machine import Machine
from ggufprobe.records.memory import Memory
from ggufprobe.records.names import entry_names
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.settings import Settings
from ggufprobe.sources.locate import ModelNames, flattened, open_models
from ggufprobe.speed import prediction
from ggufprobe.speed.calibration import Calibration


def fit(
    *models: ModelNames,
    formats: Words = None,
    memory: int | str | None = None,
    vram: int | str | None = None,
    speed: bool = False,
    depth: Numbers = None,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """A model may also be a number of weights, such as "7B". `formats` is the command's `--as`."""
    job = _Fit(combinations(flags), options.words(formats), progress)
    job.budget = options.byte_count(memory, "--memory"), options.byte_count(vram, "--vram")
    job.depths = (options.numbers(depth, "-d", 0, options.MAX_TOKENS) or [0]) if speed else []
    if options.words(depth) and not speed:
        raise InputError("-d is the depth at which speed is predicted. Add --speed, or size a context with -c.")
    if not (names := flattened(models)):
        raise InputError("No model was named. Give a GGUF file, a remote name, or a number of weights such as 7B.")
    for name in names:
        if count := None if os.path.lexists(name) else arithmetic.weight_count(name):
            job.add_count(name, count)
        else:
            for file in open_models(name, download=False, models_only=True, progress=progress):
                job.add_file(file)
    return job.finish()


class _Fit:
    def __init__(self, settings: list[Settings], formats: list[str], progress: Progress) -> None:
        options.limit_combinations(len(settings) * max(1, len(formats)))
        self._settings, self._formats, self._progress = settings, formats, progress
        self._machine: Machine = describe_machine()
        self._record = Record(command="fit", machine=self._machine)
        self._named: list[tuple[str, Settings]] = []
        self._forecasts: list[prediction.Forecast] = []
        self.budget: tuple[int | None, int | None] = None, None
        self.depths: list[int] = []

    @property
    def _room(self) -> Capacity:
        return capacity_of(self._machine, *self.budget)

    def add_count(self, name: str, weights: int) -> None:
        if self.depths:
            raise InputError(f"--speed needs a model's shapes, and {name} is only a size. Give a file or an hf: name.")
        room = self._room.ram + (self.budget[1] or 0)
        for recipe, bits, exact in map(arithmetic.bits_of, self._formats or arithmetic.USUAL_FORMATS):
            size = arithmetic.bytes_of(weights, bits)
            entry = Entry("", file=FileFacts(tensor_bytes=size, weights=weights, bits_per_weight=bits, label=recipe))
            entry.memory = Memory(size, available_bytes=room, margin_bytes=room - size, fits=size <= room, exact=exact)
            entry.notes = (
                [] if exact else ["A mix of types, sized at typical bits. A real file can differ by several %."]
            )
            self._add(entry, f"{name}:{recipe}", self._settings[0])
        note = "These are the weights alone: the cache and the engine's buffers come on top. Give a file to size them."
        self._record.notes += [note] * (note not in self._record.notes)

    def add_file(self, file: ModelFile) -> None:
        if file.kind != "model" or file.missing_shards:
            file.require_runnable()
        recipes: list[str | None] = [recipe_named(name) for name in self._formats]
        self._progress(Step(f"Sizing {file.name}"))
        # A worker to each file, since the process's own size is part of the figure.
        with Worker() as worker, loadable(file) as path, scratch_folder() as scratch:
            self._machine.engine = self._machine.engine or worker.run(describe_engine)
            fitting = Fitting(worker, file, path, self._room, scratch)
            for recipe in recipes or [None]:
                name = f"{file.name.removesuffix('.gguf')}:{recipe}" if recipe else file.name
                for entry, asked in zip(
                    fitting.entries(recipe, self._settings, self._forecast), self._settings, strict=True
                ):
                    self._add(entry, name, asked)
        if fitting.failed:
            self._record.status = "partial"

    def _add(self, entry: Entry, name: str, settings: Settings) -> None:
        self._record.models.append(entry)
        self._named.append((name, settings))

    def _forecast(self, entry: Entry, sizer: Sizer, settings: Settings) -> None:
        if self.depths and IMAGINED_GPU in sizer.capacity.devices and settings.gpu_layers:
            entry.notes.append("Speed is not predicted for a GPU that is not here.")
            return
        for depth in self.depths:
            for forecast in filter(
                None, (prediction.forecast(sizer, settings, phase, depth) for phase in prediction.TOKENS)
            ):
                self._forecasts.append(forecast)
                entry.speed.append(forecast.row)
        if entry.speed and self._forecasts[-1].unusual:
            entry.notes.append("Its attention or recurrence is not what was timed, so the speed's interval is wide.")

    def finish(self) -> Record:
        record = self._record
        for entry, name in zip(record.models, entry_names(self._named), strict=True):
            entry.name = name
        if self._forecasts:
            self._progress(Step("Timing the engine's kernels"))
            try:
                with Worker() as worker:
                    prediction.predict(self._forecasts, Calibration(worker, self._machine))
            except EngineError as error:
                record.notes.append(f"Speed could not be predicted. {error}.")
                record.status = "partial"
        record.passed = all(entry.memory and entry.memory.fits for entry in record.models)
        return record
