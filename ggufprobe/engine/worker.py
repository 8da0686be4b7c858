"""The parent's end of a worker process. An abort or a hang there is an `EngineError` here."""

import os
import pickle
import queue
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, Self, TypeVar

import psutil

from ggufprobe.base.errors import EngineError, ProbeError, ResourceError
from ggufprobe.engine.library import REINSTALL
from ggufprobe.host import system

P = ParamSpec("P")
T = TypeVar("T")
POLL_S = 0.05
IDLE_LIMIT_S = 20.0  # a worker that uses no processor time for this long is stuck
SILENT_LIMIT_S = 1800.0  # no single engine step is this long, even when a large model is paged from disk
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # BLAS threads spin after their work, and slow the next timed slice
    "GGML_NO_BACKTRACE": "1",  # an abort would otherwise start a debugger
}


class Worker:
    """Functions travel by name, so they must be importable; their arguments and results are pickled."""

    def __init__(
        self,
        *,
        engine: bool = True,
        shared: IO[bytes] | None = None,
        environment: dict[str, str] | None = None,
        limit_s: float | None = None,
    ) -> None:
        """With `engine`, it starts to load llama.cpp at once, while the parent goes on."""
        search_path = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "ggufprobe.engine.worker_process", *["--engine"] * engine],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **ENVIRONMENT, **(environment or {}), "PYTHONPATH": os.pathsep.join(search_path)},
            **system.child_options(shared),
        )
        self.process = psutil.Process(self._popen.pid)
        self.engine_s = 0.0
        self.watch: Callable[[], None] = lambda: None  # called while a call is awaited, and when it ends
        self._limit_s = limit_s
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._last_words: deque[bytes] = deque(maxlen=20)
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._read_replies, self._read_errors)]
        for reader in self._readers:
            reader.start()

    def run(self, function: Callable[P, T], *arguments: P.args, **_: P.kwargs) -> T:
        result: T = self._request("run", function, arguments)
        return result

    def host(self, factory: Callable[P, object], *arguments: P.args, **_: P.kwargs) -> None:
        """Builds the object that later calls act on."""
        self._request("host", factory, arguments)

    def call(self, function: Callable[Concatenate[Any, P], T], *arguments: P.args, **_: P.kwargs) -> T:
        """Calls `function(hosted, *arguments)`."""
        result: T = self._request("call", function, arguments)
        return result

    @property
    def ended(self) -> bool:
        return self._popen.returncode is not None

    def close(self) -> None:
        self._popen.kill()
        self._popen.wait()
        for reader in self._readers:
            reader.join(1)
        for pipe in (self._popen.stdin, self._popen.stdout, self._popen.stderr):
            with suppress(OSError):
                assert pipe
                pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_replies(self) -> None:
        assert self._popen.stdout
        with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(self._popen.stdout))
        self._replies.put(("ended", None, self.engine_s))

    def _read_errors(self) -> None:
        with suppress(OSError, ValueError):
            for line in self._popen.stderr or ():
                self._last_words.append(line)

    def _send(self, message: bytes) -> None:
        assert self._popen.stdin
        with suppress(OSError, ValueError):  # a dead worker is reported by the reader
            self._popen.stdin.write(message)
            self._popen.stdin.flush()

    def _request(self, mode: str, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        message = pickle.dumps((mode, function, arguments, self._limit_s), pickle.HIGHEST_PROTOCOL)
        threading.Thread(target=self._send, args=(message,), daemon=True).start()  # a stuck worker reads nothing
        watchdog = _Watchdog(self.process, self._limit_s)
        while True:
            try:
                kind, value, self.engine_s = self._replies.get(timeout=POLL_S)
            except queue.Empty:
                kind, value = "waiting", None
            if kind == "ended":
                raise self._cause_of_death()
            with suppress(psutil.Error):
                self.watch()
            if kind == "result":
                return value
            if kind == "error":
                raise value
            if problem := watchdog.problem(heard=kind == "beat"):
                self.close()
                raise EngineError(problem)

    def _cause_of_death(self) -> ProbeError:
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(2)
        self.close()
        self._replies.put(("ended", None, self.engine_s))  # for any later call
        ending = system.ending(self._popen.returncode)
        if ending == "SIGILL":
            return ResourceError(f"The engine was built for another processor. Build it here with: {REINSTALL}")
        if ending == "SIGKILL":
            return EngineError("The worker was killed, most often for lack of memory. `ggufprobe fit` shows what fits")
        lines = [line.decode(errors="replace").strip() for line in self._last_words if line.strip()]
        last = re.sub(r"^\S*[/\\]", "", lines[-1]) if lines else "it gave no reason"  # without the build's folder
        return EngineError(f"The engine stopped ({ending}): {last}")


class _Watchdog:
    """Counts polls, not the clock, so that a suspended parent or a sleeping laptop is not taken for a hang."""

    def __init__(self, process: psutil.Process, limit_s: float | None) -> None:
        self._process, self._limit_s = process, limit_s or SILENT_LIMIT_S
        self._checked = time.monotonic()
        self._idle_s = self._silent_s = self._used_s = 0.0

    def problem(self, *, heard: bool) -> str | None:
        if heard:
            self._silent_s = 0
        if time.monotonic() - self._checked < 0.5:
            return None
        self._checked = time.monotonic()
        with suppress(psutil.Error):
            used_s = sum(self._process.cpu_times()[:2])
            busy = used_s > self._used_s or self._process.status() == psutil.STATUS_DISK_SLEEP
            self._used_s, self._idle_s = used_s, 0 if busy else self._idle_s + 0.5
        self._silent_s += 0.5
        if self._idle_s >= IDLE_LIMIT_S:
            return f"The worker hung: it did no work for {IDLE_LIMIT_S:g} s, and was ended"
        if self._silent_s >= self._limit_s:
            return f"The worker hung: one step took over {self._limit_s:g} s, and it was ended"
        return None
