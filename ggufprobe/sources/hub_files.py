"""Asks the Hugging Face hub for a repository's files, and keeps downloads in the cache that llama.cpp shares."""

from contextlib import suppress
from urllib.parse import quote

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
from ggufprobe.sources.transfer import Unreachable, chunks_of, first_bytes, get, refusal
from ggufprobe.sources.web import WebFile, parsed_url

_LONGEST_LISTING = 32 << 20


class _File(msgspec.Struct):
    rfilename: str


class _Listing(msgspec.Struct):
    siblings: list[_File]


def listing(name: HubName, progress: Progress) -> list[str]:
    """Asked directly, since the hub's own client sets no limit on a slow answer."""
    _require_online(name.base)
    revision = "" if name.revision == MAIN else f"/revision/{quote(name.revision, safe='')}"
    url = parsed_url(f"{constants.ENDPOINT}/api/models/{name.repo}{revision}")
    with get(url, build_hf_headers(), progress) as response:
        if not response.is_success:
            raise refusal(response, name.base, from_hub=True)
        body = first_bytes(chunks_of(response), _LONGEST_LISTING, url.host, progress)
    try:
        files = msgspec.json.decode(body, type=_Listing).siblings
    except (ValueError, msgspec.MsgspecError, RecursionError):
        raise _not_the_hub(name.base) from None
    return [file.rfilename for file in files if is_plain(file.rfilename)]


def remote_file(name: HubName, file: str, progress: Progress, likely_header: int = 0) -> WebFile:
    _require_online(f"{name.base}/{file}")
    url = parsed_url(f"{constants.ENDPOINT}/{name.repo}/resolve/{quote(name.revision, safe='')}/{quote(file)}")
    return _stated(WebFile(url, progress, build_hf_headers(), likely_header))


def read_from_hub(name: HubName, file: str, download: bool, progress: Progress, likely_header: int = 0) -> ModelFile:
    """The cache's copy if it is the hub's present one. Otherwise the download, or only the header."""
    cache, remote = CachedRepo(name.repo), remote_file(name, file, progress, likely_header)
    snapshot = cache.snapshot(remote.commit)
    if has_size(snapshot / file, remote.size):
        with suppress(ProbeError):  # a damaged copy in the cache: go to the hub's
            if (local := read_model(LocalFile(snapshot / file))).complete:
                return local
    if not download:
        remote.require_ranges()
        return read_model(remote)
    for shard_file, shard in zip(shard_names(file), map(_stated, all_shards(remote)), strict=True):
        if shard.commit != remote.commit:
            raise ResourceError(f"{name.base} changed while it was being read. Try again.")
        # `hf_hub_download` would do, but it discards a broken download, which the next run then starts from nothing.
        if not has_size(snapshot / shard_file, shard.size):
            fetch(shard, cache.blob(shard.hub_etag), cache.lock(shard.hub_etag), REMEDY, progress)
            make_link(snapshot / shard_file, cache.blob(shard.hub_etag), REMEDY)
    cache.remember(name.revision, remote.commit)
    return read_model(LocalFile(snapshot / file))


def _stated(file: WebFile) -> WebFile:
    if not (is_hash(file.commit) and is_hash(file.hub_etag)):
        raise _not_the_hub(file.name)
    return file


def _require_online(what: str) -> None:
    if constants.HF_HUB_OFFLINE:
        raise Unreachable(f"{what} is not in the cache, and offline mode is on. Unset HF_HUB_OFFLINE.")


def _not_the_hub(what: str) -> Unreachable:
    return Unreachable(f"The answer about {what} is not the hub's. Check HF_ENDPOINT and any proxy.")
