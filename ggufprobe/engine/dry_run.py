"""The engine's own account of a model's buffers, without reading or allocating any weights."""

import ctypes
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from ctypes import c_void_p
from pathlib import Path
from typing import NamedTuple

import psutil

from ggufprobe.engine import ggml
from ggufprobe.engine.devices import pool_of
from ggufprobe.engine.library import captured_log, llama, symbol
from ggufprobe.engine.loading import MODEL_SETTINGS, open_context, open_model
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings

WORD = ctypes.sizeof(c_void_p)


class Buffers(NamedTuple):
    weights: int = 0
    cache: int = 0
    compute: int = 0


class Placed(NamedTuple):
    """A tensor as the engine holds it. A tied embedding can be held twice."""

    name: str
    bytes: int
    pool: str
    buffer_type: str
    repacked: bool


class Allocation(NamedTuple):
    pools: dict[str, Buffers]
    tensors: list[Placed] | None  # None where the build does not tell
    process_bytes: int  # the interpreter, the libraries and the vocabulary
    exact: bool


class _Library(NamedTuple):
    """A C++ standard library. The C interface does not say where weights sit, so two C++ functions are read."""

    tensor_map: str
    map_root: int  # offsets in words: of the root in a std::map, and of the two children in its nodes
    node_children: tuple[int, int]
    string_words: int


_LIBRARIES = [
    _Library("_Z29llama_internal_get_tensor_mapB5cxx11PK11llama_model", 2, (2, 3), 4),  # libstdc++
    *([_Library("_Z29llama_internal_get_tensor_mapPK11llama_model", 1, (0, 1), 3)] * (sys.platform == "darwin")),
]
_BREAKDOWN = "_Z26llama_get_memory_breakdownPK13llama_context"


class _Map(ctypes.Structure):
    _fields_ = (("words", c_void_p * 8),)


class DryRun:
    """Keeps the model open between questions, since only its first load is slow."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._model = 0
        self._placement: object = None
        self._process_bytes = 0
        self._library = next((each for each in _LIBRARIES if WORD == 8 and symbol(each.tensor_map, c_void_p)), None)

    def allocate(self, settings: Settings) -> Allocation:
        self._place(settings)
        with captured_log() as log:
            context = open_context(self._model, settings)
        self._process_bytes = self._process_bytes or psutil.Process().memory_info().rss
        pools = self._breakdown(context, self._library) if self._library else self._from_log("".join(log))
        llama().llama_free(context)
        return Allocation(pools, self._tensors, self._process_bytes, exact=self._library is not None)

    def close(self) -> None:
        if self._model:
            llama().llama_model_free(self._model)
        self._model, self._placement = 0, None

    def _place(self, settings: Settings) -> None:
        placement = [getattr(settings, name) for name in MODEL_SETTINGS]
        if placement != self._placement:
            self.close()
            self._model, self._placement = open_model(self._path, settings, dry_run=True), placement
            self._tensors = list(self._placed(self._library)) if self._library else None

    def _placed(self, library: _Library) -> Iterator[Placed]:
        first, end = _words(symbol(library.tensor_map, c_void_p, c_void_p)(self._model), 2)
        kinds: dict[int, tuple[str, str, bool]] = {}
        for pair in range(first, end, (library.string_words + 1) * WORD):
            tensor = _words(pair, library.string_words + 1)[-1]
            kind = ggml.backend_buffer_get_type(ggml.Tensor.from_address(tensor).buffer)
            if kind not in kinds:
                pool = pool_of(kind)
                kinds[kind] = (
                    pool,
                    ggml.backend_buft_name(kind).decode(),
                    pool == RAM and not ggml.backend_buft_is_host(kind),
                )
            yield Placed(ggml.get_name(tensor).decode(errors="replace"), ggml.nbytes(tensor), *kinds[kind])

    def _breakdown(self, context: int, library: _Library) -> dict[str, Buffers]:
        pools: dict[str, Buffers] = defaultdict(Buffers, {RAM: Buffers()})
        nodes = [symbol(_BREAKDOWN, _Map, c_void_p)(context).words[library.map_root]]
        while nodes:
            if node := nodes.pop():
                words = _words(node, 8)  # four of the tree's own, the buffer type, and its three sizes
                nodes += [words[child] for child in library.node_children]
                pool = pool_of(words[4])
                pools[pool] = Buffers(*(old + new for old, new in zip(pools[pool], words[5:], strict=True)))
        return dict(pools)

    def _from_log(self, log: str) -> dict[str, Buffers]:
        """Totals alone, all counted as RAM: in a dry run the log does not split weights or cache by device."""

        def total(pattern: str) -> int:
            return round(sum(map(float, re.findall(pattern + r"\s*([\d.]+) MiB", log))) * 2**20)

        return {RAM: Buffers(llama().llama_model_size(self._model), total(": size ="), total("compute buffer size ="))}


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))
