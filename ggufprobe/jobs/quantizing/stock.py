"""`compare --formats`: the stock recipes of the reference, with or without an importance matrix."""

from pathlib import Path
from typing import NamedTuple

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import expanded
from ggufprobe.base.options import Words
from ggufprobe.base.progress import Progress
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.tensor_types import recipe_named
from ggufprobe.jobs.quantizing.importance import File, ImatrixRequest, given_imatrix, obtain_imatrix, read_request
from ggufprobe.jobs.quantizing.reference import Reference
from ggufprobe.quantize.calibration import require_unseen, tokenized
from ggufprobe.quantize.imatrix import Imatrix
from ggufprobe.quantize.ladder import make_formats, require_unrounded
from ggufprobe.records.settings import Settings
from ggufprobe.running.workers import Workers
from ggufprobe.sources.locate import Found

UNAIDED_RECIPES = {"F32", "F16", "BF16", "Q8_0"}  # the quantizer makes no use of an importance matrix for these


class FormatsRequest(NamedTuple):
    recipes: list[str]
    imatrix: ImatrixRequest | None
    out: Path | None


def read_formats(
    formats: Words,
    imatrix: File | None,
    calibration: File | None,
    save_imatrix: File | None,
    out: File | None,
    scored_text: str | None,
) -> FormatsRequest | None:
    """`--calibration` and `--save-imatrix` each imply `--imatrix auto`."""
    recipes = list(dict.fromkeys(map(recipe_named, options.words(formats))))
    guiding = {"--imatrix": imatrix, "--calibration": calibration, "--save-imatrix": save_imatrix}
    if not recipes:
        if given := [flag for flag, value in {**guiding, "--out": out}.items() if value is not None]:
            raise InputError(f"{given[0]} is for the making of formats. Add --formats, or leave it out.")
        return None
    request = read_request(imatrix, calibration, save_imatrix) if any(guiding.values()) else None
    if request and request.given and calibration:
        raise InputError("--calibration is the text for --imatrix auto. Leave it out, or leave out your matrix.")
    if request and not request.given and scored_text:
        require_unseen(request.text, scored_text)
    folder = None if out is None else expanded(out)
    if folder and (folder.is_file() or folder.suffix.lower() == ".gguf"):
        raise InputError(f"--out takes a folder for the formats, and {folder} is a file's name. Give a folder.")
    return FormatsRequest(recipes, request, folder)


def made_formats(
    request: FormatsRequest, source: ModelFile, settings: Settings, progress: Progress, *, force: bool
) -> Found:
    require_unrounded(source)
    imatrix, words = _imatrix(request.imatrix, source, settings, progress, force) if request.imatrix else (None, None)
    threads = settings.threads or 1
    files = make_formats(source, request.recipes, imatrix=imatrix, out=request.out, threads=threads, progress=progress)
    if not words:
        aided = set(request.recipes) - UNAIDED_RECIPES
        words = "no importance matrix" + (". Most published files have one: add --imatrix auto" if aided else "")
    return Found(files, [f"{', '.join(request.recipes)}: made with {words}."])


def _imatrix(
    request: ImatrixRequest, source: ModelFile, settings: Settings, progress: Progress, force: bool
) -> tuple[Imatrix, str]:
    if request.given:
        return given_imatrix(request.given, source)
    text = tokenized(request.text, source)
    with Workers() as workers:
        return obtain_imatrix(request, Reference(source, settings, workers, progress, force=force), text, progress)
