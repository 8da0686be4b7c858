"""HTTP requests that wait when the server asks them to, and that a slow server cannot hold without a word."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import TypeVar

import httpx2
from huggingface_hub import constants

from ggufprobe import __version__
from ggufprobe.base import units
from ggufprobe.base.errors import InputError, ProbeError, ResourceError
from ggufprobe.base.progress import Note, Progress

TIMEOUT_S = 20.0
LEAST_BYTES = 64_000  # in each TIMEOUT_S; a server that sends less has stalled
LONGEST_WAIT_S = 120  # over all the tries of one request
PAUSE_S = 0.5  # doubled at each try, when the server names no time
_SLOW_S = 5.0  # after which the user is told
_TRIES = 4
T = TypeVar("T")


class Unreachable(ResourceError):
    """The server did not answer, or not to the end. Another try may succeed."""


class Busy(Unreachable):
    """The server still declines, after the waits that it asked for."""


class NotFound(InputError):
    """The server has no such file."""


@cache
def _client() -> httpx2.Client:
    # httpx drops the Authorization header when a redirect leaves the origin.
    headers = {"User-Agent": f"ggufprobe/{__version__}", "Accept-Encoding": "identity"}
    return httpx2.Client(headers=headers)


def in_background(work: Callable[[], T]) -> Future[T]:
    """An executor's threads are waited for at exit, so a silent server would outlast Ctrl-C. This one is not."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def ask(method: str, url: httpx2.URL, headers: dict[str, str], progress: Progress) -> Iterator[httpx2.Response]:
    """A response of any status, with its body still to be read by `chunks_of`. Only a GET follows redirects."""
    # A mirror may fetch a file before it answers, and its users allow for that with HF_HUB_DOWNLOAD_TIMEOUT.
    on_hub = url.netloc == httpx2.URL(constants.ENDPOINT).netloc
    limit = max(TIMEOUT_S, constants.HF_HUB_DOWNLOAD_TIMEOUT) if on_hub else TIMEOUT_S
    try:
        request = _client().build_request(method, url, headers=headers, timeout=limit)
        with closing(_when_ready(partial(_answer, request, limit, progress), progress)) as response:
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise _unreachable(url.host, str(error).rstrip(".") or type(error).__name__) from None


def _when_ready(send: Callable[[], httpx2.Response], progress: Progress) -> httpx2.Response:
    waited = 0.0
    for tries in range(_TRIES - 1):
        response = send()
        asked = _asked_wait(response)
        wait = PAUSE_S * 2**tries if asked is None else asked
        if not _is_busy(response) or waited + wait > LONGEST_WAIT_S:
            return response
        response.close()
        if wait >= 1:
            progress(Note(f"{response.url.host} is busy (HTTP {response.status_code}): waiting {wait:.0f} s."))
        time.sleep(wait)
        waited += wait
    return send()


def _answer(request: httpx2.Request, limit: float, progress: Progress) -> httpx2.Response:
    """The client's own limit is on each read, which a server that trickles its headers never passes."""
    host = request.url.host
    answer = in_background(partial(_client().send, request, stream=True, follow_redirects=request.method == "GET"))
    with suppress(TimeoutError):
        return answer.result(_SLOW_S)
    progress(Note(f"{host} is slow: waiting for its answer."))
    try:
        return answer.result(limit - _SLOW_S)
    except TimeoutError:
        raise _unreachable(host, f"it gave no answer in {limit:.0f} s") from None


def _is_busy(response: httpx2.Response) -> bool:
    return response.status_code in (408, 429) or response.status_code >= 500


def _asked_wait(response: httpx2.Response) -> float | None:
    """From Retry-After, which is seconds or a date, or from the RateLimit header that the hub sends."""
    after = response.headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(?:\.[0-9]+)?", after):
        return float(after)
    with suppress(ValueError, OverflowError):
        return max(0.0, float(parsedate_to_datetime(after).timestamp()) - time.time())
    reset = re.search(r"\br=0\s*;\s*t=([0-9]{1,12})", response.headers.get("RateLimit", ""))
    return float(reset[1]) if reset else None


def chunks_of(response: httpx2.Response) -> Iterator[bytes]:
    since, got = time.monotonic(), 0
    for chunk in response.iter_bytes():
        got += len(chunk)
        if got >= LEAST_BYTES:
            since, got = time.monotonic(), 0
        elif (elapsed := time.monotonic() - since) > TIMEOUT_S:
            raise Unreachable(
                f"{response.url.host} has stalled: it sent {units.size(got)} in {elapsed:.0f} s. "
                "Check the connection, or try again later."
            )
        yield chunk


def first_bytes(chunks: Iterator[bytes], length: int, host: str, progress: Progress) -> bytes:
    body, began, told = bytearray(), time.monotonic(), False
    for chunk in chunks:
        body += chunk
        if len(body) > length:
            break
        if not told and time.monotonic() - began > _SLOW_S:
            progress(Note(f"{host} is slow: still reading from it."))
            told = True
    return bytes(body[:length])


def _unreachable(host: str, cause: str) -> Unreachable:
    return Unreachable(f"Cannot reach {host}: {cause}. If you are offline, connect and try again, or use a local file.")


def refusal(response: httpx2.Response, name: str, from_hub: bool) -> ProbeError:
    """What an HTTP error means to the user."""
    host, status, code = response.url.host, response.status_code, response.headers.get("X-Error-Code")
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    bad_token = "credentials" in response.headers.get("X-Error-Message", "")
    if code == "GatedRepo":
        return InputError(f"{name} is gated. Accept its terms on its Hugging Face page, then {log_in}.")
    if code == "RevisionNotFound":
        return NotFound(f"{name}: the revision was not found. Give a branch, a tag, a commit or refs/pr/NUMBER.")
    if code == "RepoNotFound" or (from_hub and status == 401 and not bad_token):
        return NotFound(f"{name}: the repository was not found. Check its spelling; if it is private, {log_in}.")
    if status in (404, 410):
        return NotFound(f"{name} was not found on {host} (HTTP {status}). Check its spelling.")
    if status in (401, 403):
        remedy = f"Check your token: {log_in}" if from_hub else "Check that the link needs no login and has not expired"
        return InputError(f"{host} denies access to {name} (HTTP {status}). {remedy}.")
    if _is_busy(response):
        wait = _asked_wait(response)
        when = f"in {wait:,.0f} s, as it asks" if wait else "later"
        return Busy(f"{host} cannot serve {name} now (HTTP {status}). Try again {when}.")
    return InputError(f"{host} refused the request for {name} (HTTP {status}). Check the link in a browser.")
