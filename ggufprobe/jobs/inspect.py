"""`inspect`: what files hold, read from their headers."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import InputError, Interrupted, ProbeError
from ggufprobe.base.progress import Progress, Step, silent
from ggufprobe.header.facts import describe
from ggufprobe.header.inspection import ORDERS, examine, list_metadata, list_tensors
from ggufprobe.header.model_file import ModelFile
from ggufprobe.host.facts import describe_machine
from ggufprobe.records.record import Entry, Record
from ggufprobe.sources.locate import ModelName, ModelNames, flattened, locate, shown_name
from ggufprobe.sources.located import Located, as_text, told_apart

MAX_PATTERN_LENGTH = 1024


def inspect(
    *models: ModelNames,
    tensors: str | bool | None = None,
    sort: str | None = None,
    metadata: bool = False,
    against: ModelName | None = None,
    progress: Progress = silent,
) -> Record:
    """Describes each model. A lone model that cannot be read raises; one among several gets an `error`.

    `tensors` lists the tensors: all for True, or those that match a pattern. `sort` orders that list.
    `against` names a reference, to measure what rounding did. Only then are remote files downloaded.
    """
    names = flattened(models)
    if not names:
        raise InputError("No model was named. Give a path, a folder, an ollama: or hf: name, or a URL.")
    if sort is not None and sort not in ORDERS:
        raise InputError(f"Cannot sort tensors by {sort!r}. Choose from {', '.join(ORDERS)}.")
    pattern = tensors if isinstance(tensors, str) else "" if tensors or sort else None
    if len(pattern or "") > MAX_PATTERN_LENGTH:
        raise InputError(f"The tensor pattern passes the limit of {MAX_PATTERN_LENGTH:,} characters. Shorten it.")
    reference = None if against is None else _reference(against, progress)
    found = [each for name in names for each in _expanded(name, reference is not None, progress)]

    record = Record(command="inspect", machine=describe_machine(), notes=list(reference.notes) if reference else [])
    for index, located in enumerate(found):
        progress(Step(f"Reading {located.name}", index / len(found)))
        try:
            entry = _entry(located.open(), pattern, sort or "file", metadata, reference, progress)
        except ProbeError as error:
            if len(found) == 1:
                raise
            entry, record.status = Entry(located.name, error=as_text(str(error))), "partial"
        except KeyboardInterrupt:
            if not record.models:
                raise
            record.status = "partial"
            raise Interrupted(_with_distinct_names(record, found)) from None
        record.models.append(entry)
    return _with_distinct_names(record, found)


def _with_distinct_names(record: Record, found: list[Located]) -> Record:
    """By folder; and by number, when one file was named twice."""
    names = told_apart([(entry.name, each.folders) for entry, each in zip(record.models, found, strict=False)])
    seen: Counter[str] = Counter()
    entries = []
    for entry, name in zip(record.models, names, strict=True):
        seen[name] += 1
        entries.append(replace(entry, name=name if seen[name] == 1 else f"{name} ({seen[name]})"))
    return replace(record, models=entries)


def _expanded(name: str, download: bool, progress: Progress) -> list[Located]:
    """A name that leads nowhere fails when it is opened, as a bad file does."""
    try:
        return locate(name, download=download, progress=progress)
    except ProbeError as error:
        return [Located(shown_name(name), partial(_fail, error))]


def _fail(error: ProbeError) -> ModelFile:
    raise error


def _reference(name: ModelName, progress: Progress) -> ModelFile:
    found = [each for text in flattened(name) for each in locate(text, download=True, progress=progress)]
    if len(found) != 1:
        raise InputError(f"The reference must be one file, and {len(found)} were named. Give the most exact of them.")
    reference = found[0].open()
    reference.require_complete()
    return reference


def _entry(
    file: ModelFile, pattern: str | None, sort: str, metadata: bool, reference: ModelFile | None, progress: Progress
) -> Entry:
    facts = describe(file)
    inspection = examine(file, facts)
    if pattern is not None:
        inspection.tensors = list_tensors(file, pattern, sort)
    if metadata:
        inspection.metadata = list_metadata(file)
    if reference is not None:
        from ggufprobe.weights.against import measure_rounding  # loads numpy

        inspection.against = measure_rounding(file, reference, progress)
    return Entry(file.name, file=facts, inspection=inspection, notes=[*file.notes, *_loaded_with(file)])


def _loaded_with(file: ModelFile) -> list[str]:
    parts = [f"an adapter ({units.size(path.stat().st_size)})" for path in file.adapters]
    if file.projector:
        parts.append(f"a projector ({units.size(file.projector.size)})")
    return [f"Ollama loads it with {' and '.join(parts)}, which the figures here leave out."] if parts else []
