"""The engine's quantizer, for real or as a dry run."""

import ctypes
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from ggufprobe.base.errors import ResourceError
from ggufprobe.base.folders import CACHE_REMEDY
from ggufprobe.engine import activity, library
from ggufprobe.header.tensor_types import RECIPES

SLAB_BYTES = 256 * 2**20  # the engine's default would hold up to 8 GiB of rows at once


class Plan(NamedTuple):
    types: dict[str, str]  # of the tensors that change
    needs_imatrix: bool


def plan(source: Path, recipe: str, with_imatrix: bool = False) -> Plan:
    """Some recipes choose other types when there is an importance matrix."""
    with library.captured_log() as lines:
        _run(source, Path(os.devnull), recipe, {} if with_imatrix else None, dry_run=True, allow_requantize=True)
    log = "".join(lines)
    changes = re.findall(r"^\[ *\d+/ *\d+\] (.+?) +- \[.*-> +[\d.]+ MiB \((\w+)\)$", log, re.MULTILINE)
    return Plan({name: kind.upper() for name, kind in changes}, "will require an imatrix" in log)


def quantize(source: Path, target: Path, recipe: str, imatrix: dict[str, Any] | None, threads: int) -> None:
    _run(source, target, recipe, imatrix, nthread=threads, max_buf_size=SLAB_BYTES)


def _run(source: Path, target: Path, recipe: str, imatrix: dict[str, Any] | None, **fields: Any) -> None:
    engine = library.llama()
    params = engine.llama_model_quantize_default_params()
    params.ftype = RECIPES[recipe]
    for name, value in fields.items():
        setattr(params, name, value)
    if imatrix is not None:
        entry, floats = engine.llama_model_imatrix_data, ctypes.POINTER(ctypes.c_float)
        entries = [entry(name.encode(), values.ctypes.data_as(floats), values.size) for name, values in imatrix.items()]
        params.imatrix = (entry * (len(entries) + 1))(*entries)  # ends with a null name
    with activity.step():
        failed = engine.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params))
    if failed:
        error = library.refusal(f"The engine cannot make {recipe}")
        if re.search("ios|stream", str(error)):  # all that C++ says of a failed write
            raise ResourceError(f"Cannot write {recipe} to {target.parent}: the disk may be full. {CACHE_REMEDY}")
        raise error
