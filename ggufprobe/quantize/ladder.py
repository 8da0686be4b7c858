"""Makes the stock formats of a file, and keeps them for the next run."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import CACHE_REMEDY, cache_folder, writing
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.base.result_cache import ResultCache, key_of
from ggufprobe.engine import quantizer
from ggufprobe.engine.worker import Worker
from ggufprobe.header.facts import fingerprint
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.header.tensor_types import TYPES, type_named
from ggufprobe.quantize.imatrix import Imatrix
from ggufprobe.quantize.making import is_whole, make_file, require_room, usual_name


def require_unrounded(source: ModelFile) -> None:
    if rounded := sorted({t.type_name for t in source.tensors if t.type_id in TYPES and TYPES[t.type_id].bits < 16}):
        raise InputError(
            f"{source.name} is already quantized ({', '.join(rounded)}). Formats made from it would be rounded twice, "
            "and worse than real ones. Start from an F16, BF16 or F32 file."
        )


def make_formats(
    source: ModelFile,
    recipes: Sequence[str],
    *,
    imatrix: Imatrix | None,
    out: Path | None,
    threads: int,
    progress: Progress,
) -> list[ModelFile]:
    """In the cache, or in the folder `out`. There, a file is used again if it was made so, and is never replaced."""
    identity, known = _identity(source, imatrix), ResultCache()
    home = cache_folder() / "formats" / identity
    targets = {each: (out or home) / usual_name(source, each, with_imatrix=bool(imatrix)) for each in recipes}

    def is_made(path: Path) -> bool:
        return is_whole(path) and (out is None or known.get(_mark(identity, path), bool) is not None)

    def missing() -> dict[str, Path]:
        return {recipe: path for recipe, path in targets.items() if not is_made(path)}

    if missing():
        progress(Step("Preparing the formats"))
        with writing(home, CACHE_REMEDY):
            home.mkdir(parents=True, exist_ok=True)
            with FileLock(home / ".lock"):  # another run may be making the same files
                wanted = missing()
                if out and (taken := [path for path in wanted.values() if os.path.lexists(path)]):
                    raise InputError(
                        f"{taken[0]} exists, and was not made from this reference and importance matrix. "
                        "Name it as a model to compare it, or move it, or choose another --out."
                    )
                sizes = _sizes(source, list(wanted), imatrix)
                require_room({out or home: sum(sizes.values())})
                for recipe, path in wanted.items():
                    order = quantizer.Order(recipe, imatrix_name=imatrix.name if imatrix else None)
                    size = sizes[recipe]
                    make_file(source, path, order, imatrix=imatrix, size=size, threads=threads, progress=progress)
                    known.put(_mark(identity, path), True)
    kept = f"in {out}." if out else f"kept in {home} for the next run. Delete that folder to free the space."
    progress(Note(f"{', '.join(recipes)}: {kept}"))
    return [dataclasses.replace(read_model(LocalFile(path)), adapters=source.adapters) for path in targets.values()]


def _identity(source: ModelFile, imatrix: Imatrix | None) -> str:
    """The fingerprint only samples the weights, so the time of the last change counts too."""
    changed = [path.stat().st_mtime_ns for path in source.paths]
    return key_of(fingerprint(source), changed, imatrix.key if imatrix else None)[:16]


def _mark(identity: str, path: Path) -> str:
    return key_of("made", identity, fingerprint(read_model(LocalFile(path))), path.stat().st_mtime_ns)


def _sizes(source: ModelFile, recipes: list[str], imatrix: Imatrix | None) -> dict[str, int]:
    with Worker() as worker:
        plans = {recipe: worker.run(quantizer.plan, source.paths[0], recipe, bool(imatrix)) for recipe in recipes}
    if not imatrix and (needy := [recipe for recipe, plan in plans.items() if plan.needs_imatrix]):
        raise InputError(
            f"{', '.join(needy)} cannot be made without an importance matrix. Add --imatrix auto, or --imatrix FILE, "
            "or leave that format out."
        )
    return {recipe: _planned_bytes(source, plan) for recipe, plan in plans.items()}


def _planned_bytes(source: ModelFile, plan: quantizer.Plan) -> int:
    changed = ((tensor, type_named(plan.types.get(tensor.name, ""))) for tensor in source.tensors)
    return source.size + sum(kind.size_of(tensor.weights) - tensor.bytes for tensor, kind in changed if kind)
