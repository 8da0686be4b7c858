"""Where other programs keep their GGUF files."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import platformdirs

from ggufprobe.base.folders import cache_folder
from ggufprobe.header.model_file import ModelFile, read_model, shard_names
from ggufprobe.header.source import LocalFile
from ggufprobe.sources import ollama
from ggufprobe.sources.hub_cache import CachedRepo, hub_cache
from ggufprobe.sources.search import gguf_files


class Stored(NamedTuple):
    name: str  # as the other commands accept it
    store: str
    open: Callable[[], ModelFile]
    path: Path  # of the file, or of its manifest


def in_stores() -> Iterator[Stored]:
    for name, manifest in ollama.manifests().items():
        yield Stored(name, "Ollama", partial(ollama.open_manifest, manifest, name), manifest)
    yield from _in_hub_cache()
    for models in _lm_studio_folders():
        yield from in_folder(models, "LM Studio")
    own = platformdirs.user_cache_dir("llama.cpp", appauthor=False, opinion=False)
    for folder in filter(None, [os.environ.get("LLAMA_CACHE"), own]):
        yield from in_folder(Path(folder), "llama.cpp")
    yield from in_folder(cache_folder(), "ggufprobe")


def in_folder(folder: Path, store: str) -> Iterator[Stored]:
    for path in gguf_files(folder):
        yield _stored(str(path), store, path)


def _stored(name: str, store: str, path: Path) -> Stored:
    return Stored(name, store, lambda: read_model(LocalFile(path)), path)


def _in_hub_cache() -> Iterator[Stored]:
    with suppress(OSError):
        for folder in sorted(hub_cache().glob("models--*--*")):
            repo = folder.name.removeprefix("models--").replace("--", "/", 1)
            sets: dict[str, Stored] = {}
            for file, path in CachedRepo(repo).files().items():
                sets.setdefault(shard_names(file)[0], _stored(f"hf:{repo}/{file}", "Hugging Face", path))
            yield from (sets[first] for first in sorted(sets))


class _LmStudioSettings(msgspec.Struct, rename="camel"):
    downloads_folder: str = ""


def _lm_studio_folders() -> list[Path]:
    """Where the user has moved the models folder, and then its usual places."""
    homes, moved = _lm_studio_homes(), []
    for folder in *homes, Path(platformdirs.user_config_dir("LM Studio", appauthor=False, roaming=True)):
        with suppress(OSError, ValueError, msgspec.MsgspecError):
            text = (folder / "settings.json").read_text(encoding="utf-8-sig")
            moved.append(msgspec.json.decode(text, type=_LmStudioSettings).downloads_folder)
    return list(dict.fromkeys([*(Path(folder) for folder in moved if folder), *(home / "models" for home in homes)]))


def _lm_studio_homes() -> list[Path]:
    homes = [os.environ.get("LMSTUDIO_HOME", "")]
    with suppress(OSError, ValueError):
        homes.append((Path.home() / ".lmstudio-home-pointer").read_text(encoding="utf-8").strip())
    return [*(Path(home) for home in homes if home), Path.home() / ".cache/lm-studio", Path.home() / ".lmstudio"]
