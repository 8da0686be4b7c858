"""Functions for the tests to run in a worker, which imports them by name."""

import ctypes

from ggufprobe.engine import library


def throw(error):
    raise error


def throw_as_windows(code):
    error = OSError(f"Windows Error {code % 2**32:#x}")
    error.winerror = code
    raise error


def unpicklable():
    return lambda: None


def log_error(text):
    log = library.symbol("ggml_log_internal", None, ctypes.c_int, ctypes.c_char_p)
    log(library.ERROR_LEVEL, text)


def abort_as_cuda_does():
    log_error(b"CUDA error: out of memory\n")
    log_error(b"  current device: 0\n")
    abort = library.symbol("ggml_abort", None, ctypes.c_char_p, ctypes.c_int, ctypes.c_char_p)
    abort(b"/build/ggml-cuda.cu", 97, b"CUDA error")
