"""Loads llama.cpp on first use, and keeps its log for error messages."""

import ctypes
import functools
import importlib.util
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.engine import activity
from ggufprobe.host import system

VERSION = "0.3.38"
REINSTALL = (
    f"pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python=={VERSION} "
    "--config-settings cmake.define.GGML_RPC=ON"
)
ERROR_LEVEL = 4
LIBRARIES = ("llama", "ggml", "ggml-base", "ggml-cpu", "ggml-rpc")

_errors: deque[str] = deque(maxlen=16)
_listeners: list[list[str]] = []


def _on_log(level: int, text: bytes, _: int) -> None:
    line = text.decode(errors="replace")
    if level == ERROR_LEVEL:
        _errors.append(line)
    for lines in _listeners:
        lines.append(line)
    activity.beat()  # the quantizer's only sign of life


def _on_abort(message: bytes) -> None:
    """A worker's last line. An abort often names only a place, and the cause was logged just before it."""
    cause = _take_cause()
    print(message.decode(errors="replace").strip() + (f" ({cause})" if cause else ""), file=sys.stderr, flush=True)


_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_on_log)
_ABORT_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_on_abort)


@functools.cache
def llama() -> Any:
    """The `llama_cpp` module, checked and started."""
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise ResourceError(f"The engine does not load ({error}). Mend it with: {REINSTALL}") from error
    if llama_cpp.__version__ != VERSION:
        raise ResourceError(
            f"llama-cpp-python {llama_cpp.__version__} is installed, and only version {VERSION} has the structs "
            f"that ggufprobe was tested with. Mend it with: {REINSTALL}"
        )
    llama_cpp.llama_log_set(_LOG_CALLBACK, None)
    if set_abort_callback := _find("ggml_set_abort_callback", ctypes.c_void_p, ctypes.c_void_p):
        set_abort_callback(_ABORT_CALLBACK)
    llama_cpp.llama_backend_init()
    return llama_cpp


def symbol(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the engine's libraries that the bindings leave out, or None where this build lacks it."""
    llama()
    return _find(name, result, *arguments)


def library_folder() -> Path:
    """Where the bindings take the engine's libraries from. Asking loads neither."""
    spec = importlib.util.find_spec("llama_cpp")
    assert spec and spec.origin
    return Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(spec.origin).parent / "lib")


def _find(name: str, result: Any, *arguments: Any) -> Any:
    # Only Windows needs those after the first, since it does not search a library's dependencies.
    for stem in LIBRARIES:
        if (library := _library(stem)) and hasattr(library, name):
            return ctypes.CFUNCTYPE(result, *arguments)((name, library))
    return None


@functools.cache
def _library(stem: str) -> ctypes.CDLL | None:
    paths = (library_folder() / name for name in system.library_names(stem))
    return next((ctypes.CDLL(str(path)) for path in paths if path.exists()), None)


@contextmanager
def captured_log() -> Iterator[list[str]]:
    lines: list[str] = []
    _listeners.append(lines)
    try:
        yield lines
    finally:
        _listeners.pop()


def refusal(what: str) -> EngineError:
    """An error that carries the engine's own reason."""
    return EngineError(f"{what}: {_take_cause() or 'it gave no reason'}")


def forget_errors() -> None:
    """So that what the engine got over is not given as the cause of a later failure."""
    _errors.clear()


def _take_cause() -> str | None:
    """The first error that was logged. Later ones only pass it up."""
    lines = [line.strip() for line in _errors if line.strip()]
    forget_errors()
    return re.sub(r"^(\w+: )?(error loading model[^:]*: )*", "", lines[0]) if lines else None
