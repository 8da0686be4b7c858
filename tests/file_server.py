"""A loopback server of files, which also answers as the Hugging Face hub does."""

import hashlib
import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

COMMIT = "c0" * 20
_LISTING = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(?:/revision/(?P<revision>[^/]+))?")
_DOWNLOAD = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


class Hollow(NamedTuple):
    """A file of any size that holds zeros after its header. It can be served, but not downloaded whole."""

    header: bytes
    size: int


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # path -> bytes, or a Hollow
        self.repos = {}  # "OWNER/REPO" or "OWNER/REPO@REVISION" -> {file: bytes, or a Hollow}
        self.gated = set()
        self.renamed = {}  # old name -> new
        self.cdn = None  # the server to which hub downloads are redirected
        self.ranges, self.etags, self.status = True, True, None
        self.refusals = []  # a status and headers for each of the next requests
        self.delay_s = 0  # before each answer
        self.trickle = None  # "headers" or "body": what is sent a byte at a time
        self.budget = None  # bytes that open-ended requests may still get before they break
        self.corrupt = False
        self.sent, self.tokens = 0, []
        self.waiting = self.most_waiting = 0  # requests in their delay at one time
        self.lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        server.tokens.append(self.headers.get("Authorization"))
        self.delay()
        if server.refusals:
            self.answer(*server.refusals.pop(0))
        elif server.status:
            self.answer(server.status)
        elif found := _LISTING.fullmatch(path) or _DOWNLOAD.fullmatch(path):
            self.as_hub(**{key: unquote(value) for key, value in found.groupdict().items() if value})
        elif unquote(path) in server.files:
            self.send_file(server.files[unquote(path)])
        else:
            self.answer(404)

    do_HEAD = do_GET

    def delay(self):
        server = self.server
        with server.lock:
            server.waiting += 1
            server.most_waiting = max(server.most_waiting, server.waiting)
        time.sleep(server.delay_s)
        with server.lock:
            server.waiting -= 1

    def as_hub(self, repo, revision="main", file=None):
        files = self.server.repos.get(repo if revision == "main" else f"{repo}@{revision}")
        commit = COMMIT if revision == "main" else hashlib.sha1(revision.encode()).hexdigest()
        if repo in self.server.renamed:
            self.answer(307, {"Location": self.path.replace(repo, self.server.renamed[repo], 1)})
        elif repo not in self.server.repos:
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif files is None:
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif file is None:
            listing = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            self.answer(200, {}, json.dumps(listing).encode())
        elif repo in self.server.gated:
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif file not in files:
            self.answer(404, {"X-Error-Code": "EntryNotFound"})
        else:
            start, size = _stored(files[file])
            digest = hashlib.sha256(start).hexdigest()
            self.server.cdn.files[f"/{digest}"] = files[file]
            said = {"X-Linked-Etag": f'"{digest}"', "X-Linked-Size": size, "X-Repo-Commit": commit}
            # Some mirrors say this only in answer to HEAD.
            self.answer(
                302, {"Location": f"{self.server.cdn.url}/{digest}", **(said if self.command == "HEAD" else {})}
            )

    def send_file(self, file):
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        content, size = _stored(file)
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'} if server.etags else {}
        if server.corrupt:
            content = content[:-1] + b"?"
        open_ended = not (asked and asked[2])
        if not (asked and server.ranges):
            self.answer(200, headers, content, open_ended)
        elif (start := int(asked[1])) >= size:
            self.answer(416, {"Content-Range": f"bytes */{size}"})
        else:
            end = min(size, int(asked[2] or len(content)) + 1)
            part = content[start:end].ljust(end - start, b"\0")
            self.answer(206, {**headers, "Content-Range": f"bytes {start}-{end - 1}/{size}"}, part, open_ended)

    def answer(self, status, headers=None, body=b"", breakable=False):
        server = self.server
        lines = [f"{name}: {value}" for name, value in {**(headers or {}), "Content-Length": len(body)}.items()]
        head = "\r\n".join([f"HTTP/1.0 {status} -", *lines, "", ""]).encode()
        if breakable and server.budget is not None:
            body = body[: server.budget]
            server.budget -= len(body)
        with suppress(ConnectionError):
            self.send(head, server.trickle == "headers")
            if self.command == "GET":
                with server.lock:
                    server.sent += len(body)
                self.send(body, server.trickle == "body")

    def send(self, content, slowly):
        for part in (content[at : at + 1] for at in range(len(content))) if slowly else [content]:
            self.wfile.write(part)
            time.sleep(0.02 if slowly else 0)


def _stored(file):
    return file if isinstance(file, Hollow) else (file, len(file))


@contextmanager
def serving():
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serving_hub(monkeypatch, cache):
    """Stands in for the hub, for this process and the commands that it starts. Fill its `repos`."""
    with serving() as hub, serving() as hub.cdn:
        for name, value in {
            "ENDPOINT": hub.url,
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_DOWNLOAD_TIMEOUT": 0,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
        }.items():
            monkeypatch.setattr(constants, name, value)
            monkeypatch.setenv(name if name.startswith("HF_") else f"HF_{name}", str(value))
        monkeypatch.setenv("HF_TOKEN", "hf_made_up")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("ggufprobe.sources.transfer.PAUSE_S", 0)
        monkeypatch.setattr("ggufprobe.sources.download._PAUSE_S", 0)
        yield hub
