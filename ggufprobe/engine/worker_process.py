"""A worker process: runs the calls that its parent sends, and ends when the parent's pipe closes."""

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
from ggufprobe.engine.library import llama
from ggufprobe.host import system


def _listen(pipe: IO[bytes], calls: "queue.SimpleQueue[Any]") -> None:
    # On a thread of its own, so that a parent's death ends this process even in the middle of a long call.
    try:
        while True:
            calls.put(pickle.load(pipe))
    except EOFError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    system.forbid_core_dumps()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the engine prints must not land among the replies

    def reply(kind: str, value: Any = None) -> None:
        replies.write(pickle.dumps((kind, value, activity.seconds), pickle.HIGHEST_PROTOCOL))
        replies.flush()

    activity.listener = lambda: reply("beat")
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(sys.stdin.buffer, calls), daemon=True).start()
    if "--engine" in sys.argv:
        with suppress(ProbeError):  # the first call that needs it reports the failure
            llama()
    hosted = None
    while True:
        mode, function, arguments, limit_s = calls.get()
        if limit_s:
            faulthandler.dump_traceback_later(limit_s + 1, exit=True)  # works even while C code holds the GIL
        try:
            result = function(hosted, *arguments) if mode == "call" else function(*arguments)
            if mode == "host":
                hosted, result = result, None
            reply("result", result)
        except ProbeError as error:
            reply("error", error)
        except Exception as error:
            reply("error", EngineError(f"The worker failed with {type(error).__name__}: {error}"))
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
