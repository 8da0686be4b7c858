"""`serve`: lends this machine's devices to runs that name it with `--rpc`."""

import os
import socket
import time
from contextlib import suppress

from ggufprobe.base import options, units
from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.base.progress import Note, Progress, silent
from ggufprobe.engine.lending import LOOPBACK, Server
from ggufprobe.engine.worker import Worker
from ggufprobe.host.facts import usable_cores

USUAL_PORT = 50052
CHECK_S = 0.25


def serve(
    *,
    port: int = USUAL_PORT,
    devices: options.Words = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: Progress = silent,
) -> None:
    """Serves until Ctrl-C, on the loopback address only. Port 0 takes a free one, which `progress` is told."""
    options.within(port, "--port", 0, 65_535)
    options.within(threads, "-t", 1, 512)
    limit_bytes = options.byte_count(memory, "--memory")
    names = list(dict.fromkeys(name.upper() for word in options.words(devices) for name in word.split("/")))
    port = _free_port(port)
    with suppress(KeyboardInterrupt):
        while True:
            with Worker() as worker:
                worker.host(Server, port, names, threads or usable_cores(), limit_bytes)
                lent = ", ".join(f"{name} ({units.size(size)})" for name, size in worker.call(Server.lent).items())
                progress(Note(f"Lending {lent} at {LOOPBACK}:{port}, to one client at a time. Ctrl-C ends it."))
                progress(Note(f"{_watch(worker)}. Starting again."))


def _watch(worker: Worker) -> EngineError:
    """Returns when a client's work has made the engine abort, which must not cost the next client its server."""
    try:
        while True:
            time.sleep(CHECK_S)
            worker.call(Server.lent)
    except EngineError as error:
        return error


def _free_port(port: int) -> int:
    try:
        with socket.create_server((LOOPBACK, port)) as trial:
            return int(trial.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise ResourceError(f"Port {port} cannot be used ({reason}). Take another with --port.") from error
