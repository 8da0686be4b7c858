"""The files of a run, checked before any long work."""

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress
from ggufprobe.header.model_file import ModelFile
from ggufprobe.sources.locate import Found, ModelNames, find_models


def find_runnable(models: ModelNames, progress: Progress) -> Found:
    """Models that can be timed, on disk. What cannot be is refused by its kind, or left out of its folder."""
    found = find_models(models, download=True, progress=progress, require=ModelFile.require_runnable)
    if not found.models:
        raise InputError("No model was named. Give a GGUF file, a folder, or an ollama: or hf: name.")
    return found


def require_language_model(file: ModelFile) -> None:
    """Quality needs a model that reads text and predicts the next token."""
    file.require_runnable()
    if file.token(0) is None:
        raise InputError(
            f"{file.name} has no token list, so it is not a language model that reads text. "
            "Give a text-generating model, or time this one with `ggufprobe bench`."
        )
