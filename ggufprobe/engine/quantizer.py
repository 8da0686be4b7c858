"""The engine's quantizer, for real or as a dry run."""

import contextlib
import ctypes
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.engine import activity, library
from ggufprobe.header.tensor_types import RECIPES, TensorType

SLAB_BYTES = 256 * 2**20  # the engine's default would hold up to 8 GiB of rows at once
STAMP_BYTES = 256  # the most that naming the importance matrix adds to a file
LONGEST_NAME_BYTES = 127


class Plan(NamedTuple):
    types: dict[str, str]  # of the tensors that change
    needs_imatrix: bool


class Order(NamedTuple):
    """What to make."""

    recipe: str
    overrides: Sequence[tuple[str, TensorType]] = ()  # regular expressions for tensors that leave the recipe
    imatrix_name: str | None = None  # for the header, where llama-quantize also puts it


def plan(source: Path, recipe: str, with_imatrix: bool = False, *, pure: bool = False) -> Plan:
    """Some recipes choose other types when there is an importance matrix. A `pure` one has a single type."""
    with library.captured_log() as lines:
        _run(source, "unwritten", Order(recipe), {} if with_imatrix else None, dry_run=True, pure=pure)
    log = "".join(lines)
    changes = re.findall(r"^\[ *\d+/ *\d+\] (.+?) +- \[.*-> +[\d.]+ MiB \((\w+)\)$", log, re.MULTILINE)
    return Plan({name: kind.upper() for name, kind in changes}, "will require an imatrix" in log)


def quantize(source: Path, target: Path, order: Order, imatrix: dict[str, Any] | None, threads: int) -> None:
    source = source.absolute()
    try:
        with contextlib.chdir(target.parent):  # on Windows the engine can write only to an ASCII path
            _run(source, target.name, order, imatrix, nthread=threads, max_buf_size=SLAB_BYTES)
    except EngineError as error:
        if re.search(r"basic_ios|ios_base|iostream", str(error)):  # all that C++ says of a failed write
            raise ResourceError(
                f"Cannot write {order.recipe} to {target.parent}: the disk may be full. Free some space."
            ) from error
        raise


def _run(source: Path, target: str, order: Order, imatrix: dict[str, Any] | None, **fields: Any) -> None:
    engine = library.llama()
    params = engine.llama_model_quantize_default_params()
    params.ftype, params.allow_requantize = RECIPES[order.recipe], True
    for name, value in fields.items():
        setattr(params, name, value)
    if imatrix is not None:
        entry, floats = engine.llama_model_imatrix_data, ctypes.POINTER(ctypes.c_float)
        entries = [entry(name.encode(), values.ctypes.data_as(floats), values.size) for name, values in imatrix.items()]
        params.imatrix = _ended(entry, entries)
    rule = engine.llama_model_tensor_override
    params.tt_overrides = _ended(rule, [rule(pattern.encode(), kind.id) for pattern, kind in order.overrides])
    if order.imatrix_name:
        key = engine.llama_model_kv_override(engine.LLAMA_KV_OVERRIDE_TYPE_STR, b"quantize.imatrix.file")
        cut = order.imatrix_name.encode(errors="replace")[:LONGEST_NAME_BYTES]
        key.value.val_str = cut.decode(errors="ignore").encode()
        params.kv_overrides = _ended(type(key), [key])
    with activity.step(), library.captured_log() as lines:
        failed = engine.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params))
    if failed:
        refusal = library.refusal(f"The engine cannot make {order.recipe}")
        # Here the cause comes last. The first line of its log may be a row of "=".
        cause = re.search(r"failed to quantize: (.+)", "".join(lines))
        raise EngineError(f"The engine cannot make {order.recipe}: {cause[1]}") if cause else refusal


def _ended(kind: Any, items: list[Any]) -> Any:
    """An array with the empty item that ends it."""
    return (kind * (len(items) + 1))(*items)
