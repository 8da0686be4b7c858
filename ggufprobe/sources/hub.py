"""Models on the Hugging Face hub: `hf:OWNER/REPO[:QUANT]`, `hf:OWNER/REPO/FILE`, and links to its files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import httpx2
import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ggufprobe.base.errors import InputError, ProbeError, ResourceError
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.header.model_file import ModelFile, read_model, shard_names
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.download import all_shards, fetch, has_size
from ggufprobe.sources.hub_cache import REMEDY, CachedRepo, is_hash
from ggufprobe.sources.links import make_link
from ggufprobe.sources.web import TIMEOUT_S, NotFound, Unreachable, WebFile, parsed_url, refusal, unreachable

_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"
_NAME = re.compile(rf"hf:{_REPO}(?::(?P<quant>[^/:]+)|/(?P<file>.+)|/)?", re.ASCII)
_LINK = re.compile(rf"/{_REPO}(?:/(?:resolve|blob)/(?P<revision>\w[\w.-]*)/(?P<file>.+)|/tree/main/?|/)?", re.ASCII)
_COMPANION = re.compile(r"mmproj|imatrix|^mtp-", re.IGNORECASE)
_CHOICES_SHOWN = 60


class HubName(NamedTuple):
    shown: str | None  # None for a link, which goes by its file's name
    repo: str
    file: str | None = None
    quant: str | None = None
    revision: str = "main"


def hub_name(text: str) -> HubName | None:
    """None for a URL that is not a hub model's."""
    if text.startswith("hf:"):
        found = _NAME.fullmatch(text.replace("hf://", "hf:", 1))
        if not found:
            raise InputError(
                f"{text} is not a hub name. Write hf:OWNER/REPO, hf:OWNER/REPO:QUANT or hf:OWNER/REPO/FILE."
            )
        return HubName(text, found["repo"], found["file"], found["quant"])
    url, hub = parsed_url(text), parsed_url(constants.ENDPOINT)
    found = _LINK.fullmatch(url.path) if (url.scheme, url.netloc) == (hub.scheme, hub.netloc) else None
    if not found or found["repo"].lower().endswith(".gguf"):
        return None
    return HubName(None, found["repo"], found["file"], revision=found["revision"] or "main")


def open_hub(name: HubName, download: bool, progress: Progress) -> ModelFile:
    if name.file and not _is_plain(name.file):
        raise InputError(f"{name.file} is not a file's path in a repository. Write hf:OWNER/REPO/FILE.")
    progress(Step(f"Looking up hf:{name.repo}"))
    try:
        file = name.file or _chosen(name, _listing(name))
        return _open(name, file, download, progress)
    except (Unreachable, NotFound) as error:
        cached = CachedRepo(name.repo).files(name.revision)
        matches = [name.file] if name.file else _matching(name.quant, _sets(list(cached)))
        if len(matches) != 1 or matches[0] not in cached:
            raise
        cause = "cannot be reached" if isinstance(error, Unreachable) else "does not offer it now"
        progress(Note(f"Using the cached copy of {matches[0]}: the hub {cause}."))
        return read_model(LocalFile(cached[matches[0]]), name.shown)


def _is_plain(file: str) -> bool:
    parts = file.split("/")
    return not re.search(r"[\\:\x00-\x1f]", file) and all(p.strip(".") and len(p.encode()) < 200 for p in parts)


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except errors.OfflineModeIsEnabled:
        raise Unreachable(f"{what} is not in the cache, and offline mode is on. Unset HF_HUB_OFFLINE.") from None
    except errors.HfHubHTTPError as error:
        raise refusal(error.response, what, from_hub=True) from None
    except errors.HFValidationError:
        raise InputError(f"{what} is not a valid repository name. Copy it from the model's page.") from None
    except httpx2.HTTPError as error:
        raise unreachable(parsed_url(constants.ENDPOINT).host, error) from None
    except (ValueError, KeyError, TypeError) as error:
        raise Unreachable(f"The answer about {what} is not the hub's. Check HF_ENDPOINT and any proxy.") from error


def _listing(name: HubName) -> list[str]:
    with _asking(f"hf:{name.repo}"):
        # Of the client's ways to list a repository, only this one takes a time limit.
        files = huggingface_hub.HfApi().model_info(name.repo, timeout=TIMEOUT_S).siblings or []
    return [file.rfilename for file in files if file.rfilename.lower().endswith(".gguf") and _is_plain(file.rfilename)]


def _sets(files: list[str]) -> list[str]:
    """Each split set by its first shard."""
    return sorted({shard_names(file)[0] for file in files})


def _matching(quant: str | None, sets: list[str]) -> list[str]:
    models = [file for file in sets if not _COMPANION.search(PurePosixPath(file).name)]
    if quant is None:
        return models or sets
    word = rf"(?<![a-z0-9]){re.escape(quant)}"
    # From exact to loose: Q4_K_M is not Q4_K_M_L, Q4_0 is not IQ4_0, and F16 is not BF16.
    for pattern in (
        rf"{word}(?:-[0-9]{{5}}-of-[0-9]{{5}})?(?:\.gguf)?$",
        rf"{word}(?![a-z0-9_])",
        rf"{word}(?![a-z0-9])",
    ):
        for files in models, sets:
            if found := [file for file in files if re.search(pattern, file, re.IGNORECASE)]:
                return found
    return []


def _chosen(name: HubName, files: list[str]) -> str:
    sets = _sets(files)
    if not sets:
        raise InputError(f"hf:{name.repo} holds no GGUF files. Look for a repository whose name ends in -GGUF.")
    matches = _matching(name.quant, sets)
    if len(matches) == 1:
        return matches[0]
    asked, choices = name.shown or f"hf:{name.repo}", matches or sets
    problem = f"{asked} is ambiguous: it could be {len(matches)} files" if matches else f"{asked} matches no file"
    lines = [f"  {_shortest_name(name.repo, file, sets)}" for file in choices[:_CHOICES_SHOWN]]
    more = [f"  and {len(choices) - len(lines)} more"] if len(choices) > len(lines) else []
    raise InputError("\n".join([f"{problem}. Choose one of:", *lines, *more]))


def _shortest_name(repo: str, file: str, sets: list[str]) -> str:
    found = re.search(r"([A-Za-z]+[0-9]\w*)(?:-[0-9]{5}-of-[0-9]{5})?\.gguf$", file)
    return f"hf:{repo}:{found[1]}" if found and _matching(found[1], sets) == [file] else f"hf:{repo}/{file}"


class _Version(NamedTuple):
    url: str
    commit: str
    etag: str
    size: int | None


def _version(name: HubName, file: str) -> _Version:
    with _asking(f"hf:{name.repo}/{file}"):
        url = huggingface_hub.hf_hub_url(name.repo, file, revision=name.revision)
        found = huggingface_hub.get_hf_file_metadata(url, timeout=TIMEOUT_S)
        if not (is_hash(found.commit_hash) and is_hash(found.etag)):
            raise ValueError("no commit or ETag")
    return _Version(url, str(found.commit_hash), str(found.etag), found.size)


def _open(name: HubName, file: str, download: bool, progress: Progress) -> ModelFile:
    cache, given = CachedRepo(name.repo), _version(name, file)
    pointer = cache.snapshot(given.commit) / file
    if has_size(pointer, given.size):
        try:
            local = read_model(LocalFile(pointer), name.shown)
            if local.complete:
                return local
        except ProbeError:
            pass  # a damaged copy in the cache: go to the hub's
    remote = WebFile(parsed_url(given.url), build_hf_headers())
    if not download:
        remote.require_ranges()
        return read_model(remote, name.shown)
    for shard_file, shard in zip(shard_names(file), all_shards(remote), strict=True):
        version = given if shard_file == file else _version(name, shard_file)
        if version.commit != given.commit or version.size not in (shard.size, None):
            raise ResourceError(f"hf:{name.repo} changed while it was being read. Try again.")
        _store(cache, shard, cache.snapshot(given.commit) / shard_file, version.etag, progress)
    cache.remember(name.revision, given.commit)
    return read_model(LocalFile(pointer), name.shown)


def _store(cache: CachedRepo, shard: WebFile, pointer: Path, etag: str, progress: Progress) -> None:
    # `hf_hub_download` would do, but it discards a broken download, which the next run then starts from nothing.
    if not has_size(pointer, shard.size):
        fetch(shard, cache.blob(etag), cache.lock(etag), REMEDY, progress)
        make_link(pointer, cache.blob(etag), REMEDY)
