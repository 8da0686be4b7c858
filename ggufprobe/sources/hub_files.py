"""Asks the Hugging Face hub for a repository's files, and keeps downloads in the cache that llama.cpp shares."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx2
import msgspec
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ggufprobe.base.errors import ProbeError, ResourceError
from ggufprobe.base.progress import Progress
from ggufprobe.header.model_file import ModelFile, read_model, shard_names
from ggufprobe.header.source import LocalFile
from ggufprobe.sources.download import all_shards, fetch, has_size
from ggufprobe.sources.hub_cache import REMEDY, CachedRepo, is_hash
from ggufprobe.sources.hub_names import MAIN, HubName, is_plain
from ggufprobe.sources.links import make_link
from ggufprobe.sources.transfer import Unreachable, ask, chunks_of, first_bytes, refusal
from ggufprobe.sources.web import WebFile, parsed_url

_LONGEST_LISTING = 32 << 20
_REDIRECTS = 5


class _File(msgspec.Struct):
    rfilename: str


class _Listing(msgspec.Struct):
    siblings: list[_File]


class _Version(NamedTuple):
    url: httpx2.URL
    commit: str
    etag: str
    size: int | None


def listing(name: HubName, progress: Progress) -> list[str]:
    """Asked directly, since the hub's own client sets no limit on a slow answer."""
    _require_online(name.base)
    revision = "" if name.revision == MAIN else f"/revision/{quote(name.revision, safe='')}"
    url = parsed_url(f"{constants.ENDPOINT}/api/models/{name.repo}{revision}")
    with ask("GET", url, build_hf_headers(), progress) as response:
        if not response.is_success:
            raise refusal(response, name.base, from_hub=True)
        body = first_bytes(chunks_of(response), _LONGEST_LISTING, url.host, progress)
    try:
        files = msgspec.json.decode(body, type=_Listing).siblings
    except (ValueError, msgspec.MsgspecError, RecursionError):
        raise _not_the_hub(name.base) from None
    return [file.rfilename for file in files if is_plain(file.rfilename)]


def read_from_hub(name: HubName, file: str, download: bool, progress: Progress, likely_header: int = 0) -> ModelFile:
    """The cache's copy if it is the hub's present one. Otherwise the download, or only the header."""
    cache, given = CachedRepo(name.repo), _version(name, file, progress)
    snapshot = cache.snapshot(given.commit)
    if has_size(snapshot / file, given.size):
        with suppress(ProbeError):  # a damaged copy in the cache: go to the hub's
            if (local := read_model(LocalFile(snapshot / file))).complete:
                return local
    remote = WebFile(given.url, progress, build_hf_headers(), likely_header)
    if not download:
        remote.require_ranges()
        return read_model(remote)
    for shard_file, shard in zip(shard_names(file), all_shards(remote), strict=True):
        version = given if shard_file == file else _version(name, shard_file, progress)
        if version.commit != given.commit or version.size not in (shard.size, None):
            raise ResourceError(f"{name.base} changed while it was being read. Try again.")
        # `hf_hub_download` would do, but it discards a broken download, which the next run then starts from nothing.
        if not has_size(snapshot / shard_file, shard.size):
            fetch(shard, cache.blob(version.etag), cache.lock(version.etag), REMEDY, progress, version.etag)
            make_link(snapshot / shard_file, cache.blob(version.etag), REMEDY)
    cache.remember(name.revision, given.commit)
    return read_model(LocalFile(snapshot / file))


def download_to(folder: Path, name: HubName, file: str, remedy: str, progress: Progress) -> Path:
    """For a file of any kind that is not to stay in the hub's cache. Each version gets a folder of its own."""
    version = _version(name, file, progress)
    target, lock = folder / version.etag / file, folder / f"{version.etag}.lock"
    fetch(WebFile(version.url, progress, build_hf_headers()), target, lock, remedy, progress, version.etag)
    return target


def _version(name: HubName, file: str, progress: Progress) -> _Version:
    """Asked by HEAD, since some mirrors state it in no other answer."""
    what = f"{name.base}/{file}"
    _require_online(what)
    url = parsed_url(f"{constants.ENDPOINT}/{name.repo}/resolve/{quote(name.revision, safe='')}/{quote(file)}")
    request = httpx2.Request("HEAD", url, headers=build_hf_headers())
    for _ in range(_REDIRECTS):  # a repository that was renamed leads to its new name
        with ask("HEAD", request.url, dict(request.headers), progress) as response:
            said = response.headers
        if response.is_error:
            raise refusal(response, what, from_hub=True)
        if "X-Repo-Commit" in said or not response.next_request:
            break
        request = response.next_request
    commit = said.get("X-Repo-Commit", "")
    etag = said.get("X-Linked-Etag", said.get("ETag", "")).removeprefix("W/").strip('"')
    if not (is_hash(commit) and is_hash(etag)):
        raise _not_the_hub(what)
    size = said.get("X-Linked-Size", said.get("Content-Length", "") if response.is_success else "")
    return _Version(url, commit, etag, int(size) if re.fullmatch("[0-9]{1,19}", size) else None)


def _require_online(what: str) -> None:
    if constants.HF_HUB_OFFLINE:
        raise Unreachable(f"{what} is not in the cache, and offline mode is on. Unset HF_HUB_OFFLINE.")


def _not_the_hub(what: str) -> Unreachable:
    return Unreachable(f"The answer about {what} is not the hub's. Check HF_ENDPOINT and any proxy.")
