"""`--imatrix`, `--calibration` and `--save-imatrix`: the user's importance matrix, or one collected here and kept."""

import math
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import CACHE_REMEDY, atomically, cache_folder, expanded, writing
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.base.result_cache import key_of
from ggufprobe.engine.column_sums import added, sum_columns
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.quantizing.reference import Reference
from ggufprobe.quantize.calibration import CHUNK_TOKENS, Calibration, CalibrationText, read_calibration
from ggufprobe.quantize.imatrix import Collected, Imatrix, imatrix_for, read_collected, read_imatrix, write_collected

File = str | os.PathLike[str]
AUTO = "auto"
SAVE_EVERY_S = 20


class ImatrixRequest(NamedTuple):
    given: Path | None  # or else it is collected
    text: CalibrationText
    save_to: Path | None
    fresh: bool


def read_request(
    imatrix: File | None, calibration: File | None, save_to: File | None, *, fresh: bool = False
) -> ImatrixRequest:
    """Refuses now what would fail after the long work."""
    given = None if imatrix in (None, AUTO) else expanded(imatrix or "")
    target = None if save_to is None else expanded(save_to)
    if given:
        if target:
            raise InputError("--save-imatrix writes the one that --imatrix auto collects. Yours is already a file.")
        read_imatrix(given)
    if target and not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: its folder does not exist. Make it, or choose another.")
    if target and os.path.lexists(target):
        try:
            read_imatrix(target)
        except InputError:
            raise InputError(f"{target} exists, and is not an importance matrix. Choose another name.") from None
    return ImatrixRequest(given, read_calibration(calibration), target, fresh)


def given_imatrix(path: Path, file: ModelFile) -> tuple[Imatrix, str]:
    return imatrix_for(file, path, path.name), f"the importance matrix {path.name}"


def obtain_imatrix(
    request: ImatrixRequest, reference: Reference, text: Calibration, progress: Progress, seconds: float = math.inf
) -> tuple[Imatrix, str]:
    """The matrix, and words that say what it is. Collecting stops before `seconds`, counted over all runs."""
    if request.given:
        return given_imatrix(request.given, reference.file)
    chunks = text.chunks()
    path = cache_folder() / "imatrices" / key_of(reference.file_key, chunks)[:16] / "imatrix.gguf"
    if request.fresh:
        with writing(path, CACHE_REMEDY):
            path.unlink(missing_ok=True)
    done = _collect(reference, text.name, chunks, path, seconds, progress)
    if request.save_to:
        with atomically(request.save_to) as partial:
            shutil.copyfile(path, partial)
        progress(Note(f"Wrote the importance matrix to {request.save_to}."))
    words = f"an importance matrix from {units.counted(done * CHUNK_TOKENS, 'token')} of {text.name}"
    return imatrix_for(reference.file, request.save_to or path, path.name), words


def _collect(
    reference: Reference, dataset: str, chunks: list[list[int]], path: Path, seconds: float, progress: Progress
) -> int:
    """Goes on from where the file stopped. Returns the number of chunks that it holds."""
    collected = saved = read_collected(path)

    def save() -> None:
        with writing(path, CACHE_REMEDY):
            path.parent.mkdir(parents=True, exist_ok=True)
        with atomically(path, CACHE_REMEDY) as partial:
            write_collected(partial, collected, dataset, CHUNK_TOKENS)

    try:
        for done in range(collected.chunks, len(chunks)):
            each_s = collected.seconds / max(1, done)
            if collected.seconds + each_s > seconds:
                break
            left_s = min(each_s * (len(chunks) - done), seconds - collected.seconds)
            progress(Step("Collecting the importance matrix", done / len(chunks), left_s or None))
            start = time.monotonic()
            sums = added(collected.sums, reference.call(sum_columns, chunks[done]))
            collected = Collected(sums, done + 1, collected.seconds + time.monotonic() - start)
            if collected.seconds - saved.seconds > SAVE_EVERY_S:
                save()
                saved = collected
    finally:
        if collected is not saved:
            save()
    return collected.chunks
