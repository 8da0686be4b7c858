"""Models in Ollama's store, read from disk. Ollama need not run."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import CACHE_REMEDY, cache_folder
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
    return [Path(chosen).expanduser()] if chosen else [Path.home() / ".ollama/models", *map(Path, _SERVICE_STORES)]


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
        layers = [layer for layer in each.layers or [] if layer.media_type == "application/vnd.ollama.image.model"]
        blobs = [_blob(store, layer) for layer in layers]
        if not all(blob.is_file() for blob in blobs):
            raise InputError(f"The weights of {name} are missing from Ollama's store. Pull it again.")
        if blobs:
            return read_model(LocalFile(blobs[0], name) if len(blobs) == 1 else _as_shards(blobs, name), name)
    raise InputError(f"{name} has no GGUF file: it is a cloud model, or in another format. Pull a tag such as q4_K_M.")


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
