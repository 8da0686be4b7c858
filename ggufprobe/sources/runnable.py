"""The files of a run, checked before any long work."""

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress
from ggufprobe.header.model_file import ModelFile
from ggufprobe.sources.locate import ModelNames, open_models


def open_runnable(models: ModelNames, progress: Progress) -> list[ModelFile]:
    files = open_models(models, download=True, models_only=True, progress=progress)
    if not files:
        raise InputError("No model was named. Give a GGUF file, a folder, or an ollama: or hf: name.")
    for file in files:
        file.require_runnable()
    return files


def require_language_model(file: ModelFile) -> None:
    """Quality needs a model that reads text and predicts the next token."""
    remedy = "Give a text-generating model, or time this one with `ggufprobe bench`."
    if file.setting("attention.causal") is False or file.count("pooling_type"):
        raise InputError(f"{file.name} is an embedding or encoder model, not a language model. {remedy}")
    if file.token(0) is None:
        raise InputError(f"{file.name} has no token list, so it is not a language model that reads text. {remedy}")
