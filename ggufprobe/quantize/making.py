"""Writes quantized files: each one whole or not at all, and only once the disk is known to have room."""

import glob
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from ggufprobe.base import units
from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.folders import atomically, writing
from ggufprobe.base.progress import Progress, Step
from ggufprobe.engine import quantizer
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.quantize.imatrix import Imatrix

DISK_REMEDY = "Free some space, or choose another place (for the cache, with GGUFPROBE_CACHE)."
LONGEST_STEM = 150


def usual_name(source: ModelFile, label: str, *, with_imatrix: bool) -> str:
    """`MODEL-Q4_K_M.gguf`. llama.cpp's -hf passes over a name with "imatrix" in it, so the mark is "imat"."""
    stem = re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", source.paths[0].name, flags=re.IGNORECASE)
    stem = re.sub(r"([-._]imat)?[-._](b?fp?16|fp?32|q8_0)$", "", stem, flags=re.IGNORECASE)
    return f"{stem[:LONGEST_STEM]}{'-imat' if with_imatrix else ''}-{label}.gguf"


def is_whole(path: Path) -> bool:
    try:
        return read_model(LocalFile(path)).complete
    except InputError:
        return False


def require_room(needs: Mapping[Path, int]) -> None:
    """`needs` is bytes by folder. A folder need not exist yet."""
    for folder, needed in needs.items():
        with writing(folder, DISK_REMEDY):
            free = shutil.disk_usage(next(each for each in [folder, *folder.absolute().parents] if each.exists())).free
        if needed > free:
            raise ResourceError(
                f"The files need {units.size(needed)} of disk in {folder}, and {units.size(free)} is free. "
                + DISK_REMEDY
            )


def make_file(
    source: ModelFile,
    target: Path,
    order: quantizer.Order,
    *,
    imatrix: Imatrix | None,
    size: int,
    threads: int,
    progress: Progress,
) -> None:
    """Call it under a lock. `size` is the expected one, for the progress."""
    with writing(target, DISK_REMEDY):
        target.parent.mkdir(parents=True, exist_ok=True)
        for leftover in target.parent.glob(f".{glob.escape(target.name)}.*.partial"):  # of a run that was killed
            leftover.unlink()
    # The worker ends first, or the engine could create the partial file again.
    with atomically(target, DISK_REMEDY) as partial, Worker() as worker:
        worker.watch = lambda: progress(Step(f"Making {target.name}", min(1, _size_of(partial) / size)))
        worker.run(quantizer.quantize, source.paths[0], partial, order, imatrix and imatrix.values, threads)


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
