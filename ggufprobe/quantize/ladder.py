"""Makes smaller formats of a file with the engine's quantizer, and keeps them for the next run."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from ggufprobe.base import units
from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.folders import CACHE_REMEDY, atomically, cache_folder, writing
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.engine import quantizer
from ggufprobe.engine.worker import Worker
from ggufprobe.header.facts import fingerprint
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.tensor_types import TYPES, type_named
from ggufprobe.host.facts import usable_cores
from ggufprobe.quantize.imatrix import read_imatrix
from ggufprobe.sources.locate import open_models


def make_formats(
    source: ModelFile, recipes: Sequence[str], imatrix: Path | None, progress: Progress
) -> list[ModelFile]:
    if rounded := sorted({t.type_name for t in source.tensors if t.type_id in TYPES and TYPES[t.type_id].bits < 16}):
        raise InputError(
            f"{source.name} is already quantized ({', '.join(rounded)}). Formats made from it would be rounded twice, "
            "and worse than real ones. Start from an F16, BF16 or F32 file."
        )
    if imatrix and not set(read_imatrix(imatrix)) & {tensor.name for tensor in source.tensors}:
        raise InputError(f"{imatrix.name} names no tensor of {source.name}. Give this model's importance matrix.")
    folder = cache_folder() / "formats" / _identity(source, imatrix)
    stem = Path(source.paths[0].name).stem.removesuffix(f"-{source.label}").removesuffix(f"-{source.label}".lower())
    targets = {recipe: folder / f"{stem[:150]}-{recipe}.gguf" for recipe in recipes}
    if not all(map(_whole, targets.values())):
        with writing(folder, CACHE_REMEDY):
            folder.mkdir(parents=True, exist_ok=True)
            progress(Step("Preparing the formats"))
            with FileLock(folder / ".lock"):  # another run may be making the same files
                _make(source, {r: path for r, path in targets.items() if not _whole(path)}, imatrix, progress)
    progress(Note(f"{', '.join(recipes)}: kept in {folder} for the next run. Delete that folder to free the space."))
    return open_models(list(targets.values()), download=False)


def _identity(source: ModelFile, imatrix: Path | None) -> str:
    """The fingerprint only samples the weights, so the time of the last change counts too."""
    stamps = [fingerprint(source), *(path.stat().st_mtime_ns for path in source.paths)]
    return hashlib.sha256(repr(stamps).encode() + (imatrix.read_bytes() if imatrix else b"")).hexdigest()[:16]


def _whole(path: Path) -> bool:
    try:
        return open_models(path, download=False)[0].complete
    except InputError:
        return False


def _make(source: ModelFile, targets: dict[str, Path], imatrix: Path | None, progress: Progress) -> None:
    if not targets:
        return
    path, folder = source.paths[0], next(iter(targets.values())).parent
    for leftover in folder.glob(".*.partial"):  # of a run that was killed
        leftover.unlink()
    importance = read_imatrix(imatrix) if imatrix else None
    with Worker() as worker:
        plans = {recipe: worker.run(quantizer.plan, path, recipe, bool(imatrix)) for recipe in targets}
        if needy := [recipe for recipe, plan in plans.items() if plan.needs_imatrix]:
            raise InputError(
                f"{', '.join(needy)} cannot be made without an importance matrix. Give one with --imatrix FILE "
                "(llama-imatrix makes it, and many model pages offer one), or leave that format out."
            )
        needed, free = sum(planned_bytes(source, plan) for plan in plans.values()), shutil.disk_usage(folder).free
        if needed > free:
            raise ResourceError(
                f"The formats need {units.size(needed)} of disk, and {units.size(free)} is free. {CACHE_REMEDY}"
            )
        for done, (recipe, target) in enumerate(targets.items()):
            progress(Step(f"Making {recipe}", done / len(targets)))
            with atomically(target, CACHE_REMEDY) as partial:
                try:
                    worker.run(quantizer.quantize, path, partial, recipe, importance, usable_cores())
                except BaseException:
                    worker.close()  # before the partial file is removed, or the engine could create it again
                    raise


def planned_bytes(source: ModelFile, plan: quantizer.Plan) -> int:
    changed = ((tensor, type_named(plan.types.get(tensor.name, ""))) for tensor in source.tensors)
    return source.size + sum(kind.size_of(tensor.weights) - tensor.bytes for tensor, kind in changed if kind)
