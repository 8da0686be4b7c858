import errno
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import worker_calls

from ggufprobe import EngineError, InputError, ProbeError, ResourceError
from ggufprobe.engine import worker as worker_module
from ggufprobe.engine.worker import Worker, WorkerBug


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    with Worker(engine=False) as worker:
        worker.host(list)
        yield worker


def test_the_watched_process_is_the_one_that_works_and_has_this_environment(worker):
    assert worker.run(os.getpid) == worker.process.pid
    assert worker.run(eval, "__import__('sys').prefix") == sys.prefix


def test_calls_act_on_the_hosted_object_with_their_keywords(worker):
    worker.call(list.extend, [1, 3, 2])
    worker.call(list.sort, reverse=True)
    assert worker.call(list.copy) == [3, 2, 1]


def test_a_python_error_is_a_bug_with_its_traceback(worker):
    with pytest.raises(WorkerBug, match=r"(?s)worker_calls.py.*in throw.*KeyError: 'no such part'") as raised:
        worker.run(worker_calls.throw, KeyError("no such part"))
    assert not isinstance(raised.value, ProbeError)
    with pytest.raises(WorkerBug, match="lambda"):
        worker.run(worker_calls.unpicklable)
    assert worker.run(abs, -1) == 1


def test_lack_of_memory_and_errors_raised_on_purpose_are_no_bugs(worker):
    for error in MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory"):
        with pytest.raises(EngineError, match="out of memory"):
            worker.run(worker_calls.throw, error)
    with pytest.raises(InputError, match=r"^as it was$"):
        worker.run(worker_calls.throw, InputError("as it was"))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        ((worker_calls.throw_as_windows, 0xC000001D - 2**32), ResourceError, "another processor"),
        ((worker_calls.throw_as_windows, 0xE06D7363 - 2**32), EngineError, "0xE06D7363"),
        ((worker_calls.throw, OSError("exception: access violation reading 0x0")), EngineError, "access violation"),
    ],
    ids=["illegal instruction", "C++ exception", "bad address"],
)
def test_a_crash_that_windows_reports_as_an_oserror_ends_the_worker(worker, call, error, cause):
    with pytest.raises(error, match=cause):
        worker.run(*call)
    assert worker.ended


def test_an_abort_carries_the_cause_that_was_logged_in_that_call(worker):
    worker.run(worker_calls.log_error, b"an old trouble\n")
    with pytest.raises(EngineError, match=r": ggml-cuda.cu:97: CUDA error \(CUDA error: out of memory\)$"):
        worker.run(worker_calls.abort_as_cuda_does)


def test_another_thread_can_close_a_busy_worker(worker):
    waiting = threading.Event()
    worker.watch = waiting.set
    with ThreadPoolExecutor() as pool:
        call = pool.submit(worker.run, time.sleep, 600)
        assert waiting.wait(60)
        list(pool.map(Worker.close, [worker] * 3))
        with pytest.raises(EngineError, match="closed"):
            call.result(60)
    with pytest.raises(EngineError, match="closed"):
        worker.run(len, bytes(10**6))
    assert not worker.process.is_running()


def test_a_worker_that_waits_for_a_device_gets_longer_than_a_suspended_one(worker, monkeypatch):
    monkeypatch.setattr(worker_module, "CHECK_S", 0.05)
    monkeypatch.setattr(worker_module, "IDLE_LIMIT_S", 0.1)
    worker.run(time.sleep, 0.6)
    monkeypatch.setattr(worker_module, "WAIT_LIMIT_S", 0.2)
    with pytest.raises(EngineError, match="hung"):
        worker.run(time.sleep, 600)
    assert worker.ended
