"""Wraps entries of ggml's C tables of functions (ggml-backend-impl.h), with which each of its objects begins."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_bool, c_size_t, c_void_p
from typing import Any, NamedTuple


class Slot(NamedTuple):
    position: int
    prototype: Any


DEVICE_MEMORY = Slot(2, CFUNCTYPE(None, c_void_p, POINTER(c_size_t), POINTER(c_size_t)))
DEVICE_SUPPORTS = Slot(9, CFUNCTYPE(c_bool, c_void_p, c_void_p))
BUFFER_TYPE_ALLOCATE = Slot(1, CFUNCTYPE(c_void_p, c_void_p, c_size_t))
BUFFER_FREE = Slot(0, CFUNCTYPE(None, c_void_p))


def entry(owner: int, slot: Slot) -> c_void_p:
    """Its `value` is the function's address, and may be set."""
    return c_void_p.from_address(owner + slot.position * ctypes.sizeof(c_void_p))


@contextmanager
def wrapped(owner: int, slot: Slot, wrapper: Callable[..., Any]) -> Iterator[None]:
    """While this lasts, the engine calls `wrapper(original, *arguments)` in the function's place."""
    place = entry(owner, slot)
    address = place.value
    original = slot.prototype(address)
    callback = slot.prototype(lambda *arguments: wrapper(original, *arguments))
    place.value = ctypes.cast(callback, c_void_p).value
    try:
        yield
    finally:
        place.value = address
