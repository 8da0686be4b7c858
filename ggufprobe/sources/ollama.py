"""Models in Ollama's store, read from disk. Ollama need not run."""

import os
import re
import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import platformdirs

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import CACHE_REMEDY, cache_folder, expanded
from ggufprobe.header.model_file import ModelFile, read_model
from ggufprobe.header.reader import read_header
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.links import make_link

MAX_MANIFEST_BYTES = 4 << 20
_SERVICE_STORES = ["/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"]
_OWN_HOSTS = ("ollama.com", "registry.ollama.ai")


class _Part(msgspec.Struct, rename="camel"):
    digest: str = ""
    media_type: str = ""


class _Manifest(msgspec.Struct):
    layers: list[_Part] | None = None
    manifests: list[_Part] | None = None  # of a list that has one manifest for each of Ollama's engines


def _stores() -> list[Path]:
    chosen = os.environ.get("OLLAMA_MODELS")
    if chosen:
        return [expanded(chosen), *_chosen_in_app()]
    return [*_chosen_in_app(), Path.home() / ".ollama/models", *map(Path, _SERVICE_STORES)]


def _chosen_in_app() -> list[Path]:
    """The desktop app keeps its "Model location" in its database, and not in the environment."""
    found = []
    for folder in Path(platformdirs.user_data_dir("Ollama", appauthor=False)), Path.home() / ".ollama":
        address = f"{(folder / 'db.sqlite').absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=1, uri=True)) as database:
            rows = database.execute("SELECT models FROM settings LIMIT 1")
            found += [Path(path) for (path,) in rows if isinstance(path, str) and path]
    return found


def _short(parts: list[str]) -> str:
    """A name as `ollama list` gives it, from its host, namespace, model and tag."""
    *place, tag = parts
    if len(place) == 3 and place[0].lower() in _OWN_HOSTS:
        place = place[1:]
    if len(place) == 2 and place[0].lower() == "library":
        place = place[1:]
    return f"ollama:{'/'.join(place)}:{tag}"


def manifests() -> dict[str, Path]:
    """Every model's name, and its manifest."""
    found: dict[str, Path] = {}
    for store in _stores():
        for layout in "manifests-v2", "manifests":
            with suppress(OSError):
                for path in sorted((store / layout).glob("*/*/*/*")):
                    if not path.name.startswith(".") and path.is_file():
                        found.setdefault(_short(list(path.parts[-4:])), path)
    return found


def open_ollama(name: str) -> ModelFile:
    *place, last = name.removeprefix("ollama:").split("/")
    model, _, tag = last.partition(":")
    wanted, known = _short([*place, model, tag or "latest"]).lower(), manifests()
    for full, manifest in known.items():
        if full.lower() == wanted:
            return open_manifest(manifest, name)
    if not known:
        raise InputError(
            f"{name} was not found: there are no Ollama models to read in {_stores()[0]}. "
            "Pull it with Ollama, or set OLLAMA_MODELS to the store's folder."
        )
    alike = [full for full in known if full.lower().rpartition(":")[0] == wanted.rpartition(":")[0]]
    raise InputError(
        f"{name} was not found in Ollama's store. Run `ollama pull {name.removeprefix('ollama:')}`, "
        f"or choose from: {', '.join((alike or list(known))[:20])}."
    )


def open_manifest(manifest: Path, name: str) -> ModelFile:
    store, document = manifest.parents[4], _read(manifest, name)
    children = (_blob(store, child) for child in document.manifests or [])
    for each in [document, *(_read(child, name) for child in children if child.is_file())]:
        if blobs := _layers(store, each, "model", name):
            file = read_model(LocalFile(blobs[0], name) if len(blobs) == 1 else _as_shards(blobs, name), name)
            adapters = [_companion(blob, "adapter", name) for blob in _layers(store, each, "adapter", name)]
            projectors = [_companion(blob, "projector", name) for blob in _layers(store, each, "projector", name)]
            paths = [path for adapter in adapters for path in adapter.paths]
            return replace(file, source_name=name, adapters=paths, projector=next(iter(projectors), None))
    raise InputError(f"{name} has no GGUF file: it is a cloud model, or in another format. Pull a tag such as q4_K_M.")


def _layers(store: Path, manifest: _Manifest, kind: str, name: str) -> list[Path]:
    media_type = f"application/vnd.ollama.image.{kind}"
    blobs = [_blob(store, layer) for layer in manifest.layers or [] if layer.media_type == media_type]
    if not all(blob.is_file() for blob in blobs):
        raise InputError(f"The {kind} weights of {name} are missing from Ollama's store. Pull it again.")
    return blobs


def _companion(blob: Path, kind: str, name: str) -> ModelFile:
    return replace(read_model(LocalFile(blob, f"{name}'s {kind}")), source_name=str(blob))


def _read(manifest: Path, name: str) -> _Manifest:
    try:
        return msgspec.json.decode(LocalFile(manifest).read(0, MAX_MANIFEST_BYTES), type=_Manifest)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        raise InputError(f"Ollama's manifest for {name} is damaged. Pull it again.") from None


def _blob(store: Path, part: _Part) -> Path:
    return store / "blobs" / re.sub(r"\W", "-", part.digest[:128])


def _as_shards(blobs: list[Path], name: str) -> LocalFile:
    """llama.cpp finds shards by their names, which blobs lack, so they get links in the cache."""
    folder = cache_folder() / "ollama-shards" / blobs[0].name
    numbered = {str(read_header(LocalFile(blob, name)).metadata.get("split.no")): blob for blob in blobs}
    links = {folder / f"model-{n + 1:05}-of-{len(blobs):05}.gguf": numbered.get(str(n)) for n in range(len(blobs))}
    for link, blob in links.items():
        if blob is None:  # the layers are not one split set
            return LocalFile(blobs[0], name)
        make_link(link, blob, CACHE_REMEDY)
    return LocalFile(next(iter(links)))
