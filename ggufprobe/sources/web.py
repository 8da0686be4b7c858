"""A file on an HTTP server, read by range requests."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx2

from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.progress import Progress
from ggufprobe.sources.transfer import NotFound, Unreachable, ask, chunks_of, first_bytes, refusal

_FIRST_BYTES = 256 << 10
_LONGEST_STEP = 8 << 20
_LONGEST_UNSIZED = 16 << 20
_RANGE = re.compile(r"bytes (?:([0-9]{1,19})-[0-9]+|\*)/([0-9]{1,19})")


class Reply(NamedTuple):
    start: int  # 0 from a server that ignores ranges
    size: int  # of the whole file
    version: str  # the ETag or the date; empty if the server gives neither
    ranged: bool
    chunks: Iterator[bytes]


def parsed_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        if url.host and (url.port or 0) < 1 << 16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise InputError("That URL is not valid. Write it as https://HOST/PATH/FILE.gguf.")


def name_in(url: httpx2.URL) -> str:
    """The last part of the path: never the credentials or the query, and safe as a file name."""
    name = re.sub(r'[\x00-\x1f\\:*?"<>|]', "_", url.path.rstrip("/").rpartition("/")[2]).lstrip(".")
    return name.encode()[-200:].decode(errors="ignore") or "model.gguf"


class WebFile:
    """Keeps what it has read of the start of the file, so that each byte of a header is fetched once.

    `likely_header` is the length of a like file's header. It only sizes a request: every byte is still read.
    """

    path: Path | None = None

    def __init__(
        self, url: httpx2.URL, progress: Progress, hub_headers: dict[str, str] | None = None, likely_header: int = 0
    ) -> None:
        self.url, self.name = url, name_in(url)
        self._progress, self._hub_headers, self._likely_header = progress, hub_headers, likely_header
        with self.request(0, _FIRST_BYTES) as reply:
            self.size, self.version, self._ranged = reply.size, reply.version, reply.ranged
            self._start = self._first(reply.chunks, _FIRST_BYTES)

    def require_ranges(self) -> None:
        if not self._ranged and self.size > len(self._start) and self._start.startswith(b"GGUF"):
            raise ResourceError(
                f"{self.url.host} ignores range requests, so the header of {self.name} cannot be read alone. "
                "Download the file, and give its path."
            )

    def read(self, offset: int, length: int) -> bytes:
        wanted = min(offset + length, self.size)
        while (have := len(self._start)) < wanted:
            self.require_ranges()
            end = min(self.size, max(wanted, self._next_end(have)))
            with self.request(have, end) as reply:
                self.require_unchanged(reply)
                more = self._first(reply.chunks, end - have) if reply.start == have else b""
            if not more:
                raise Unreachable(f"{self.url.host} did not send the range of {self.name} asked for. Try again.")
            self._start += more
        return self._start[offset : offset + length]

    def _next_end(self, have: int) -> int:
        """A header's length is not known until it has been read. Doubling keeps the requests few."""
        if have < self._likely_header:
            return self._likely_header + 2 * _FIRST_BYTES  # the reader looks that far past a header's end
        return have + min(have - self._likely_header, _LONGEST_STEP)

    def require_unchanged(self, reply: Reply) -> None:
        if (reply.size, reply.version) != (self.size, self.version):
            raise ResourceError(f"{self.name} changed on {self.url.host} while it was being read. Try again.")

    def sibling(self, name: str) -> "WebFile | None":
        path, mark, query = self.url.raw_path.partition(b"?")
        beside = path.rpartition(b"/")[0] + b"/" + quote(name).encode() + mark + query
        try:
            return WebFile(self.url.copy_with(raw_path=beside), self._progress, self._hub_headers)
        except NotFound:
            return None

    @contextmanager
    def request(self, start: int, end: int | None = None) -> Iterator[Reply]:
        headers = {**(self._hub_headers or {}), "Range": f"bytes={start}-{'' if end is None else end - 1}"}
        with ask("GET", self.url, headers, self._progress) as response:
            yield self._reply(response, start)

    def _reply(self, response: httpx2.Response, asked: int) -> Reply:
        headers, chunks = response.headers, chunks_of(response)
        version = headers.get("ETag") or headers.get("Last-Modified") or ""
        if response.status_code == 416 and not asked:  # an empty file has no first byte
            return Reply(0, 0, version, True, iter(()))
        if not response.is_success:
            raise refusal(response, self.name, self._hub_headers is not None)
        if response.status_code == 206:
            span = _RANGE.fullmatch(headers.get("Content-Range", ""))
            if not span or span[1] is None or int(span[1]) != asked:
                raise ResourceError(
                    f"{self.url.host} answered a range request for {self.name} wrongly. "
                    "Download the file, and give its path."
                )
            return Reply(asked, int(span[2]), version, True, chunks)
        length = headers.get("Content-Length", "")
        if re.fullmatch("[0-9]{1,19}", length) and "Content-Encoding" not in headers:
            return Reply(0, int(length), version, False, chunks)
        body = self._first(chunks, _LONGEST_UNSIZED)  # a web page, most often, which the header's reader will name
        if len(body) == _LONGEST_UNSIZED:
            raise ResourceError(
                f"{self.url.host} ignores range requests and does not state the size of {self.name}. "
                "Download the file, and give its path."
            )
        return Reply(0, len(body), version, False, iter([body]))

    def _first(self, chunks: Iterator[bytes], length: int) -> bytes:
        return first_bytes(chunks, length, self.url.host, self._progress)
