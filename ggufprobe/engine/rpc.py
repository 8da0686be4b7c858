"""The client's side of llama.cpp's RPC back end, which makes another machine's devices look like GPUs."""

import bisect
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ggufprobe.base.errors import ResourceError
from ggufprobe.engine import ggml
from ggufprobe.engine.library import REINSTALL, captured_log, llama

T = TypeVar("T")
BACKEND = "RPC"
ANSWER_S = 10.0
TRIAL_STEP_BYTES = 2**20
LOST = "Remote RPC server crashed"  # the engine's words as it aborts


class ServerError(ResourceError):
    """A server is absent, busy, or not one."""


def function(name: str, result: Any, *arguments: Any) -> Any:
    """One of the back end's own functions."""
    llama()
    if not (backend := ggml.backend_reg_by_name(BACKEND.encode())):
        raise ResourceError(f"This build of the engine has no RPC. Build one that has with: {REINSTALL}")
    address = ggml.backend_reg_get_proc_address(backend, f"ggml_backend_rpc_{name}".encode())
    return ctypes.CFUNCTYPE(result, *arguments)(address)


def lent_devices(servers: str | None) -> list[int]:
    """The devices of `ADDRESS:PORT,...`. Each server is asked again, since the engine crashes on one that has gone."""
    devices = []
    for server in servers.split(",") if servers else []:
        lent = _register(server)
        if not _in_time(server, functools.partial(ggml.device_props, lent[0])).total:
            raise _absent(server)
        devices += lent
    return devices


def free_bytes(device: int) -> int:
    """llama.cpp's server calls all of a processor's RAM free, whatever limit it runs under, so that claim is tried.

    An empty buffer costs it nothing, where a model that only just fits would leave it no room to work, and end it.
    """
    props, buffer_type = ggml.device_props(device), ggml.backend_dev_buffer_type(device)

    def refused(size: int) -> bool:
        buffer = ggml.backend_buft_alloc_buffer(buffer_type, size)
        ggml.backend_buffer_free(buffer)
        return not buffer

    claims_all = props.free == props.total <= ggml.backend_buft_get_max_size(buffer_type)
    if not claims_all or not refused(props.free):
        return int(props.free)
    sizes = range(0, props.free, TRIAL_STEP_BYTES)
    return sizes[bisect.bisect_left(sizes, True, lo=1, key=refused) - 1]


@functools.cache
def _register(server: str) -> list[int]:
    add_server = function("add_server", ctypes.c_void_p, ctypes.c_char_p)
    with captured_log() as log:
        backend = _in_time(server, lambda: add_server(server.encode()))
    if not backend and "handshake failed" in "".join(log):
        raise ServerError(
            f"What answers at {server} is not an RPC server of this engine's version. Run `ggufprobe serve` there, "
            "from the same release of ggufprobe. Behind an ssh tunnel, this also means that no server is running."
        )
    if not backend:
        raise _absent(server)
    ggml.backend_register(backend)
    return [ggml.backend_reg_dev_get(backend, index) for index in range(ggml.backend_reg_dev_count(backend))]


def _absent(server: str) -> ServerError:
    return ServerError(
        f"There is no RPC server at {server}. Start `ggufprobe serve` on that machine, and the ssh tunnel to it."
    )


def _in_time(server: str, ask: Callable[[], T]) -> T:
    """The engine itself would wait for ever."""
    answers: list[T] = []
    thread = threading.Thread(target=lambda: answers.append(ask()), daemon=True)
    thread.start()
    thread.join(ANSWER_S)
    if not answers:
        raise ServerError(
            f"The RPC server at {server} did not answer in {ANSWER_S:g} s. It takes one client at a time: end the "
            "other program that is using it, or check the address."
        )
    return answers[0]
