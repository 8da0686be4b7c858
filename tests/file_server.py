"""A loopback server of files, which also answers as the Hugging Face hub does."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

COMMIT = "c0" * 20


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}  # path -> content
        self.repos = {}  # name -> {file: content}
        self.gated = set()
        self.cdn = None  # the server to which hub downloads are redirected
        self.ranges, self.etags, self.status = True, True, None
        self.budget = None  # bytes that open-ended requests may still get before they break
        self.corrupt = False
        self.sent, self.tokens = 0, []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.tokens.append(self.headers.get("Authorization"))
        if server.status:
            self.answer(server.status)
        elif found := re.fullmatch(r"/api/models/([^/]+/[^/]+)|/([^/]+/[^/]+)/resolve/main/(.+)", path):
            self.as_hub(found[1] or found[2], found[3])
        elif path in server.files:
            self.send_file(server.files[path])
        else:
            self.answer(404)

    do_HEAD = do_GET

    def as_hub(self, repo, file):
        files = self.server.repos.get(repo)
        if files is None:
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif file is None:
            listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            self.answer(200, {}, json.dumps(listing).encode())
        elif repo in self.server.gated:
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif file not in files:
            self.answer(404, {"X-Error-Code": "EntryNotFound"})
        else:
            digest = hashlib.sha256(files[file]).hexdigest()
            self.server.cdn.files[f"/{digest}"] = files[file]
            linked = {"X-Linked-Etag": f'"{digest}"', "X-Linked-Size": len(files[file]), "X-Repo-Commit": COMMIT}
            self.answer(302, {"Location": f"{self.server.cdn.url}/{quote(digest)}", **linked})

    def send_file(self, content):
        server, asked = self.server, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'} if server.etags else {}
        if server.corrupt:
            content = content[:-1] + b"?"
        open_ended = not (asked and asked[2])
        if not (asked and server.ranges):
            self.answer(200, headers, content, open_ended)
        elif (start := int(asked[1])) >= len(content):
            self.answer(416, {"Content-Range": f"bytes */{len(content)}"})
        else:
            part = content[start : int(asked[2] or len(content)) + 1]
            span = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
            self.answer(206, {**headers, "Content-Range": span}, part, open_ended)

    def answer(self, status, headers=None, body=b"", breakable=False):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if breakable and self.server.budget is not None:
            body = body[: self.server.budget]
            self.server.budget -= len(body)
        if self.command == "GET":
            self.server.sent += len(body)
            with suppress(ConnectionError):
                self.wfile.write(body)


@contextmanager
def serving():
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
