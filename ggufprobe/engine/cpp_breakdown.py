"""The engine's exact account of its buffers, from two C++ functions, on the standard libraries that can be read."""

import ctypes
import sys
from collections.abc import Iterator
from ctypes import c_void_p
from typing import NamedTuple

from ggufprobe.engine.library import symbol

WORD = ctypes.sizeof(c_void_p)
_BREAKDOWN = "_Z26llama_get_memory_breakdownPK13llama_context"


class _Map(ctypes.Structure):
    _fields_ = (("words", c_void_p * 8),)


class Library(NamedTuple):
    """The layout of a C++ standard library."""

    tensor_map: str
    map_root: int  # offsets in words: of the root in a std::map, and of the two children in its nodes
    node_children: tuple[int, int]
    string_words: int

    def tensors(self, model: int) -> Iterator[int]:
        first, end = _words(symbol(self.tensor_map, c_void_p, c_void_p)(model), 2)
        for pair in range(first, end, (self.string_words + 1) * WORD):
            yield _words(pair, self.string_words + 1)[-1]

    def buffers(self, context: int) -> Iterator[list[int]]:
        """Each buffer type, followed by its bytes of weights, cache and compute."""
        nodes = [symbol(_BREAKDOWN, _Map, c_void_p)(context).words[self.map_root]]
        while nodes:
            if node := nodes.pop():
                words = _words(node, 8)  # the first four are the tree's own
                nodes += [words[child] for child in self.node_children]
                yield words[4:]


_LIBSTDCXX = Library("_Z29llama_internal_get_tensor_mapB5cxx11PK11llama_model", 2, (2, 3), 4)
_LIBCXX = Library("_Z29llama_internal_get_tensor_mapPK11llama_model", 1, (0, 1), 3)


def readable_library() -> Library | None:
    # Off a Mac, libc++'s name is that of libstdc++'s old strings, whose layout differs.
    library = _LIBCXX if sys.platform == "darwin" else _LIBSTDCXX
    return library if WORD == 8 and symbol(library.tensor_map, c_void_p) else None


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))
