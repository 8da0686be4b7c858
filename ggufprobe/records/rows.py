"""A record as one flat table. Columns come from the record's own keys, so a new key is a new column."""

import functools
from collections.abc import Iterator
from types import UnionType
from typing import TYPE_CHECKING, get_args

import msgspec

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.lineup import Standing
from ggufprobe.records.machine import Machine

if TYPE_CHECKING:
    from ggufprobe.records.record import Entry, Record

Row = dict[str, object]
RAW = {"samples", "timeline", "window_means"}  # the readings behind a figure, which only JSON holds


def rows_of(record: "Record") -> list[Row]:
    """Every row has the same keys, in the same order."""
    rows = list(_rows(record))
    columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    return [{key: row.get(key) for key in columns} for row in rows]


def _rows(record: "Record") -> Iterator[Row]:
    if record.command == "sensitivity":
        yield from map(_flat, record.sensitivity)
        return
    if record.lineup and not record.models:  # runs of `compare` that were joined have both, and a row for each file
        sources = {source.source: source for source in record.lineup.sources}
        for standing in record.lineup.standings:
            yield _standing(standing) | _machine(
                sources[standing.source].machine if standing.source in sources else None
            )
        yield from ({**_flat(test), **test.settings, "gate": "missing"} for test in record.lineup.missing)
        yield from map(_flat, record.lineup.recent)
    for rounding in record.rounding:
        format = {"format": rounding.name, "bits_per_weight": rounding.bits_per_weight}
        yield from (format | _flat(value) for value in rounding.values)
    yield from map(_flat, record.formats)
    for index, entry in enumerate(record.models):
        place = _flat(record.stored[index]) if index < len(record.stored) else {}
        for results in _results(record, entry):
            yield {"model": entry.name} | place | results | _facts(entry) | _machine(record.machine)
    if record.machine and not record.models:
        yield from (_flat(bandwidth) | _machine(record.machine) for bandwidth in record.machine.bandwidth)


def _results(record: "Record", entry: "Entry") -> Iterator[Row]:
    """`bench` has a row for each test. Elsewhere a file has one, with its speeds side by side."""
    settings = _flat(entry.settings)
    chosen: Row = {"recommended": record.recommendation.name == entry.name} if record.recommendation else {}
    if record.command == "bench" and entry.speed:
        for speed in entry.speed:
            own = {"threads": speed.threads or settings.get("threads"), "error": speed.error}
            yield {"test": speed.test, **_flat(speed), **settings, **own, **chosen}
    elif entry.inspection and entry.inspection.tensors:
        yield from (_flat(tensor, "tensor_") for tensor in entry.inspection.tensors)
    else:
        results = _flat(entry.verdict, "verdict_") | _flat(entry.quality) | _depths_side_by_side(entry)
        results |= _flat(entry.trial, "trial_") | _speeds_side_by_side(entry)
        yield chosen | results | settings | {"error": entry.error}


def _depths_side_by_side(entry: "Entry") -> Row:
    row: Row = {}
    for at in (entry.quality and entry.quality.depths) or []:
        row |= _estimate(at.kld.mean if at.kld else None, f"d{at.depth}_kld_mean")
        row |= {f"d{at.depth}_asked": at.asked, f"d{at.depth}_recalled": at.recalled}
    return row


def _speeds_side_by_side(entry: "Entry") -> Row:
    """Under the phase's name. Further tests of a phase go under their own."""
    row: Row = {}
    for speed in entry.speed:
        name = speed.test.replace(" @ ", "_") if f"{speed.phase}_test" in row else speed.phase
        row |= {f"{name}_test": speed.test, f"{name}_predicted": speed.predicted}
        row |= _estimate(speed.tokens_per_s, f"{name}_tokens_per_s")
    return row


def _facts(entry: "Entry") -> Row:
    own: Row = {key: getattr(entry, key) for key in ("backend", "placement", "load_s", "server_command")}
    return _flat(entry.file, "file_") | _flat(entry.memory, "memory_") | (own if entry.settings else {})


def _standing(standing: Standing) -> Row:
    numbers = {key: int(text) for key, text in standing.settings.items() if text.removeprefix("-").isdecimal()}
    return {**_flat(standing), **standing.settings, **numbers}


def _machine(machine: Machine | None) -> Row:
    if machine is None:
        return {}
    return {"processor": machine.processor, "engine": machine.engine.version if machine.engine else None}


def _flat(part: msgspec.Struct | None, prefix: str = "") -> Row:
    """Single values, and lists of words. Tables inside the part, such as raw samples, are left out."""
    if part is None:
        return {}
    row: Row = {}
    for name, kinds in _field_types(type(part)).items():
        value = getattr(part, name)
        if Estimate in kinds:
            row |= _estimate(value, prefix + name)
        elif any(isinstance(kind, type) and issubclass(kind, msgspec.Struct) for kind in kinds):
            row |= _flat(value, f"{prefix}{name}_")
        elif isinstance(value, list | tuple):
            if value and not isinstance(value[0], msgspec.Struct) and name not in RAW:
                row[prefix + name] = ",".join(map(str, value))
        elif not isinstance(value, dict):
            row[prefix + name] = value
    return row


def _estimate(estimate: Estimate | None, name: str) -> Row:
    values = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
    return dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=True))


@functools.cache
def _field_types(section: type[msgspec.Struct]) -> dict[str, tuple[object, ...]]:
    """By type and not by value, so that an unknown estimate keeps its three columns."""
    return {
        field.name: get_args(field.type) if isinstance(field.type, UnionType) else (field.type,)
        for field in msgspec.structs.fields(section)
    }
