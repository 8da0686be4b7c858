"""A worker process: runs the calls that its parent sends, and ends when the parent's pipe closes."""

import errno
import faulthandler
import os
import pickle
import queue
import sys
import threading
import traceback
from contextlib import suppress
from typing import IO, Any

from ggufprobe.base.errors import EngineError, ProbeError
from ggufprobe.engine import activity
from ggufprobe.engine.library import forget_errors, llama
from ggufprobe.engine.messages import Request, read_messages, write_message
from ggufprobe.host import system


def _failure(error: Exception) -> tuple[str, Any]:
    """Whose fault an error is, as the kind and the value of a reply."""
    if isinstance(error, ProbeError):
        return "error", error
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return "error", EngineError("The worker ran out of memory. `ggufprobe fit` shows what fits")
    if ending := system.native_fault(error):
        return "crash", (ending, str(error))
    return "bug", "".join(traceback.format_exception(error)).rstrip()


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Moves the parent's pipes off the standard streams."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, a library that touches stdin as it loads (numpy does) waits for good behind a pending read.
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)  # whatever the engine prints must not land among the replies
    return requests, replies


def _listen(pipe: IO[bytes], requests: "queue.SimpleQueue[bytes]") -> None:
    # On a thread of its own, so that a parent's death ends this process even in the middle of a long call.
    try:
        for message in read_messages(pipe):
            requests.put(message)
    except MemoryError:
        print("it ran out of memory", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def main() -> None:
    system.crash_quietly()
    request_pipe, reply_pipe = _take_pipes()
    replying = threading.RLock()  # the engine logs, and so beats, from its own threads too

    def reply(kind: str, value: Any = None) -> None:
        message = pickle.dumps((kind, value, activity.seconds), pickle.HIGHEST_PROTOCOL)
        with replying:
            write_message(reply_pipe, message)

    activity.listener = lambda: reply("beat")
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(request_pipe, requests), daemon=True).start()
    if "--engine" in sys.argv:
        with suppress(Exception):  # the first call that needs it reports the failure
            llama()
    hosted = None
    while True:
        try:
            request: Request = pickle.loads(requests.get())
            if request.limit_s:
                faulthandler.dump_traceback_later(request.limit_s + 1, exit=True)  # works while C code holds the GIL
            forget_errors()
            arguments = (hosted, *request.arguments) if request.mode == "call" else request.arguments
            result = request.function(*arguments, **request.keywords)
            if request.mode == "host":
                hosted, result = result, None
            reply("result", result)
        except Exception as error:
            reply(*_failure(error))
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
