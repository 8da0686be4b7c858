"""Loads llama.cpp on first use, and keeps its log for error messages."""

import ctypes
import functools
import os
import re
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


_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_on_log)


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
    llama_cpp.llama_backend_init()
    return llama_cpp


@functools.cache
def _libraries() -> list[ctypes.CDLL]:
    folder = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(llama().__file__).parent / "lib")
    paths = (folder / name for stem in LIBRARIES for name in system.library_names(stem))
    return [ctypes.CDLL(str(path)) for path in paths if path.exists()]


def symbol(name: str, result: Any, *arguments: Any) -> Any:
    """A function of the engine's libraries that the bindings leave out, or None where this build lacks it."""
    for library in _libraries():
        if hasattr(library, name):
            return ctypes.CFUNCTYPE(result, *arguments)((name, library))
    return None


@contextmanager
def captured_log() -> Iterator[list[str]]:
    lines: list[str] = []
    _listeners.append(lines)
    try:
        yield lines
    finally:
        _listeners.pop()


def refusal(what: str) -> EngineError:
    """An error that carries the engine's own reason. Its first line is the cause; later ones only pass it up."""
    reasons = [re.sub(r"^(\w+: )?(error loading model[^:]*: )*", "", line.strip()) for line in _errors if line.strip()]
    _errors.clear()
    return EngineError(f"{what}: {reasons[0] if reasons else 'it gave no reason'}")
