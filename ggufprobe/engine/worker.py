"""The parent's end of a worker process. An abort or a hang there is an `EngineError` here."""

import os
import pickle
import queue
import re
import subprocess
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
from ggufprobe.engine.messages import Request, read_messages, write_message
from ggufprobe.host import system

P = ParamSpec("P")
T = TypeVar("T")
POLL_S = 0.05
CHECK_S = 0.5
IDLE_LIMIT_S = 20.0  # for a worker that the system has suspended
WAIT_LIMIT_S = 600.0  # for one that sleeps: it may be waiting for a GPU, a shader compiler or an RPC server
SILENT_LIMIT_S = 1800.0  # no single engine step is this long, even when a large model is paged from disk
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # BLAS threads spin after their work, and slow the next timed slice
    "GGML_NO_BACKTRACE": "1",  # an abort would otherwise start a debugger
}


class WorkerBug(RuntimeError):
    """A Python error in a worker, with its traceback. It is no `ProbeError`, so that no file is blamed for it."""


class Worker:
    """Functions travel by name, so they must be importable; their arguments and results are pickled.

    One thread at a time may call it. Any thread may close it, which ends a call in progress with an `EngineError`.
    """

    def __init__(
        self,
        *,
        engine: bool = True,
        environment: dict[str, str] | None = None,
        limit_s: float | None = None,
    ) -> None:
        """With `engine`, it starts to load llama.cpp at once, while the parent goes on."""
        search_path = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])])
        python, python_environment = system.interpreter()
        self._popen = subprocess.Popen(
            [python, "-P", "-m", "ggufprobe.engine.worker_process", *(["--engine"] if engine else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **ENVIRONMENT, **python_environment, **(environment or {}), "PYTHONPATH": search_path},
            **system.child_options(),
        )
        self.process = psutil.Process(self._popen.pid)
        self.engine_s = 0.0
        self.watch: Callable[[], None] = lambda: None  # called while a call is awaited, and when it ends
        self._limit_s = limit_s
        self._closed = False
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._last_words: deque[bytes] = deque(maxlen=20)
        # Each pipe has one thread, which also closes it: a stuck worker then blocks neither a call nor `close`.
        self._threads = [
            threading.Thread(target=serve, args=(pipe,), daemon=True)
            for serve, pipe in [
                (self._write_requests, self._popen.stdin),
                (self._read_replies, self._popen.stdout),
                (self._read_errors, self._popen.stderr),
            ]
        ]
        for thread in self._threads:
            thread.start()

    def run(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        result: T = self._ask(Request("run", function, arguments, keywords))
        return result

    def host(self, factory: Callable[P, object], *arguments: P.args, **keywords: P.kwargs) -> None:
        """Builds the object that later calls act on."""
        self._ask(Request("host", factory, arguments, keywords))

    def call(self, function: Callable[Concatenate[Any, P], T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Calls `function(hosted, *arguments)`."""
        result: T = self._ask(Request("call", function, arguments, keywords))
        return result

    @property
    def ended(self) -> bool:
        return self._popen.returncode is not None

    def close(self) -> None:
        self._closed = True
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end(self) -> None:
        self._popen.kill()
        self._requests.put(None)
        self._popen.wait()
        for thread in self._threads:
            thread.join(1)

    def _write_requests(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # a dead worker is reported by the reader
            while message := self._requests.get():
                write_message(pipe, message)

    def _read_replies(self, pipe: IO[bytes]) -> None:
        try:
            with pipe:
                for message in read_messages(pipe):
                    self._replies.put(message)
        finally:
            self._replies.put(None)

    def _read_errors(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            self._last_words.extend(pipe)

    def _ask(self, request: Request) -> Any:
        message = pickle.dumps(request._replace(limit_s=self._limit_s), pickle.HIGHEST_PROTOCOL)
        try:
            self._requests.put(message)
            kind, value = self._await_reply()
        except BaseException:
            self._end()  # its late reply would be taken for the next call's
            raise
        if kind == "error":
            raise value
        if kind == "bug":
            raise WorkerBug(f"This is a bug in ggufprobe, and no fault of your files. In a worker process:\n{value}")
        return value

    def _await_reply(self) -> tuple[str, Any]:
        watchdog = _Watchdog(self.process, self._limit_s)
        while True:
            kind: str = "waiting"
            value: Any = None
            with suppress(queue.Empty):
                if (message := self._replies.get(timeout=POLL_S)) is None:
                    self._replies.put(None)  # for any later call
                    raise self._cause_of_death()
                kind, value, self.engine_s = pickle.loads(message)
            if kind == "crash":
                self._end()
                raise _crash(*value)
            with suppress(psutil.Error):
                self.watch()
            if kind not in ("waiting", "beat"):
                return kind, value
            if problem := watchdog.problem(heard=kind == "beat"):
                raise EngineError(problem)

    def _cause_of_death(self) -> ProbeError:
        if self._closed:
            return EngineError("The worker was closed before it had finished")
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(2)
        self._end()
        lines = [line.decode(errors="replace").strip() for line in list(self._last_words) if line.strip()]
        last = re.sub(r"^\S*[/\\]", "", lines[-1]) if lines else "it gave no reason"  # without the build's folder
        return _crash(system.ending(self._popen.returncode), last)


def _crash(ending: str, reason: str) -> ProbeError:
    if ending == "SIGILL":
        return ResourceError(f"The engine was built for another processor. Build it here with: {REINSTALL}")
    if ending == "SIGKILL":
        return EngineError("The worker was killed, most often for lack of memory. `ggufprobe fit` shows what fits")
    return EngineError(f"The engine stopped ({ending}): {reason}")


class _Watchdog:
    """Counts polls, not the clock, so that a suspended parent or a sleeping laptop is not taken for a hang."""

    def __init__(self, process: psutil.Process, limit_s: float | None) -> None:
        self._process, self._limit_s = process, limit_s or SILENT_LIMIT_S
        self._checked = time.monotonic()
        self._idle_s = self._silent_s = self._used_s = 0.0

    def problem(self, *, heard: bool) -> str | None:
        if heard:
            self._silent_s = self._idle_s = 0
        if time.monotonic() - self._checked < CHECK_S:
            return None
        self._checked = time.monotonic()
        with suppress(psutil.Error):
            used_s, status = sum(self._process.cpu_times()[:2]), self._process.status()
            busy = used_s > self._used_s or status == psutil.STATUS_DISK_SLEEP
            self._used_s, self._idle_s = used_s, 0 if busy else self._idle_s + CHECK_S
            idle_limit_s = IDLE_LIMIT_S if status == psutil.STATUS_STOPPED else WAIT_LIMIT_S
            if self._idle_s >= idle_limit_s:
                return f"The worker hung: it did no work for {idle_limit_s:g} s, and was ended"
        self._silent_s += CHECK_S
        if self._silent_s >= self._limit_s:
            return f"The worker hung: one step took over {self._limit_s:g} s, and it was ended"
        return None
