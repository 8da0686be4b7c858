"""A file on an HTTP server, read by range requests."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import httpx2

from ggufprobe import __version__
from ggufprobe.base.errors import InputError, ProbeError, ResourceError

TIMEOUT_S = 30
_FIRST_BYTES = 256 << 10
_LONGEST_STEP = 8 << 20
_RANGE = re.compile(r"bytes (?:([0-9]{1,19})-[0-9]+|\*)/([0-9]{1,19})")


class Unreachable(ResourceError):
    """The server did not answer, or not to the end. Another try may succeed."""


class NotFound(InputError):
    """The server has no such file."""


class Reply(NamedTuple):
    start: int  # 0 from a server that ignores ranges
    size: int  # of the whole file
    version: str  # the ETag or the date; empty if the server gives neither
    checksum: str | None  # SHA-256, which only the hub states
    ranged: bool
    chunks: Iterator[bytes]


@cache
def _client() -> httpx2.Client:
    # httpx drops the Authorization header when a redirect leaves the origin.
    headers = {"User-Agent": f"ggufprobe/{__version__}", "Accept-Encoding": "identity"}
    return httpx2.Client(follow_redirects=True, timeout=TIMEOUT_S, headers=headers)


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


def unreachable(host: str, error: Exception) -> Unreachable:
    cause = str(error).rstrip(".") or type(error).__name__
    return Unreachable(f"Cannot reach {host}: {cause}. If you are offline, connect and try again, or use a local file.")


def refusal(response: httpx2.Response, name: str, from_hub: bool) -> ProbeError:
    """What an HTTP error means to the user."""
    host, status, code = response.url.host, response.status_code, response.headers.get("X-Error-Code")
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if code == "GatedRepo":
        return InputError(f"{name} is gated. Accept its terms on its Hugging Face page, then {log_in}.")
    if code == "RepoNotFound" or (from_hub and status == 401 and "credentials" not in _hub_message(response)):
        return NotFound(f"{name}: the repository was not found. Check its spelling; if it is private, {log_in}.")
    if status in (404, 410):
        return NotFound(f"{name} was not found on {host} (HTTP {status}). Check its spelling.")
    if status in (401, 403):
        remedy = f"Check your token: {log_in}" if from_hub else "Check that the link needs no login and has not expired"
        return InputError(f"{host} denies access to {name} (HTTP {status}). {remedy}.")
    if status in (408, 429) or status >= 500:
        return Unreachable(f"{host} cannot serve {name} now (HTTP {status}). Try again later.")
    return InputError(f"{host} refused the request for {name} (HTTP {status}). Check the link in a browser.")


def _hub_message(response: httpx2.Response) -> str:
    return str(response.headers.get("X-Error-Message", ""))


class WebFile:
    """Keeps what it has read of the start of the file, so that each byte of a header is fetched once."""

    path: Path | None = None

    def __init__(self, url: httpx2.URL, hub_headers: dict[str, str] | None = None) -> None:
        self.url, self.name, self._hub_headers = url, name_in(url), hub_headers
        with self.request(0, _FIRST_BYTES) as reply:
            self.size, self.version, self.checksum = reply.size, reply.version, reply.checksum
            self._ranged = reply.ranged
            self._start = _first(reply.chunks, _FIRST_BYTES)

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
            # A header's length is not known until it has been read. Doubling keeps the requests few.
            end = min(self.size, max(wanted, have + min(have, _LONGEST_STEP)))
            with self.request(have, end) as reply:
                self.require_unchanged(reply)
                more = _first(reply.chunks, end - have) if reply.start == have else b""
            if not more:
                raise Unreachable(f"{self.url.host} did not send the range of {self.name} asked for. Try again.")
            self._start += more
        return self._start[offset : offset + length]

    def require_unchanged(self, reply: Reply) -> None:
        if (reply.size, reply.version) != (self.size, self.version):
            raise ResourceError(f"{self.name} changed on {self.url.host} while it was being read. Try again.")

    def sibling(self, name: str) -> "WebFile | None":
        path, mark, query = self.url.raw_path.partition(b"?")
        beside = path.rpartition(b"/")[0] + b"/" + quote(name).encode() + mark + query
        try:
            return WebFile(self.url.copy_with(raw_path=beside), self._hub_headers)
        except NotFound:
            return None

    @contextmanager
    def request(self, start: int, end: int | None = None) -> Iterator[Reply]:
        headers = {**(self._hub_headers or {}), "Range": f"bytes={start}-{'' if end is None else end - 1}"}
        try:
            with _client().stream("GET", self.url, headers=headers) as response:
                yield self._reply(response, start)
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise unreachable(self.url.host, error) from None

    def _reply(self, response: httpx2.Response, asked: int) -> Reply:
        headers, chunks = response.headers, response.iter_bytes()
        version = headers.get("ETag") or headers.get("Last-Modified") or ""
        stated = [step.headers.get("X-Linked-Etag", "").strip('"') for step in [*response.history, response]]
        checksum = next((text for text in stated if re.fullmatch("[0-9a-f]{64}", text)), None)
        if response.status_code == 416 and not asked:  # an empty file has no first byte
            return Reply(0, 0, version, checksum, True, iter(()))
        if not response.is_success:
            raise refusal(response, self.name, self._hub_headers is not None)
        if response.status_code == 206:
            span = _RANGE.fullmatch(headers.get("Content-Range", ""))
            if not span or span[1] is None or int(span[1]) != asked:
                raise ResourceError(
                    f"{self.url.host} answered a range request for {self.name} wrongly. "
                    "Download the file, and give its path."
                )
            return Reply(asked, int(span[2]), version, checksum, True, chunks)
        length = headers.get("Content-Length", "")
        if re.fullmatch("[0-9]{1,19}", length) and "Content-Encoding" not in headers:
            return Reply(0, int(length), version, checksum, False, chunks)
        body = _first(chunks, _FIRST_BYTES)  # a web page, most often, which the header's reader will name
        if len(body) == _FIRST_BYTES and body.startswith(b"GGUF"):
            raise ResourceError(
                f"{self.url.host} ignores range requests and does not state the size of {self.name}. "
                "Download the file, and give its path."
            )
        return Reply(0, len(body), version, checksum, False, iter([body]))


def _first(chunks: Iterator[bytes], length: int) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > length:
            break
    return bytes(body[:length])
