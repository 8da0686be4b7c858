"""The engine's own account of a model's buffers, without reading or allocating any weights."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from ggufprobe.engine import c_breakdown, cpp_breakdown, ggml, overhead
from ggufprobe.engine.c_breakdown import Weight
from ggufprobe.engine.devices import SHARED, device_names, pool_of
from ggufprobe.engine.flags import shares_of
from ggufprobe.engine.library import captured_log, llama
from ggufprobe.engine.loading import MODEL_SETTINGS, open_context, open_model
from ggufprobe.header.model_file import read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings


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
    tensors: list[Placed]
    process_bytes: int  # the interpreter, the libraries and the vocabulary
    exact: bool
    kernel_bytes: int = 0  # of `process_bytes`: a GPU's kernels, in a process that has run some already


class DryRun:
    """Keeps the model open between questions, since only its first load is slow."""

    def __init__(self, path: Path, *, by_c_interface: bool = False) -> None:
        """The C interface serves anyway on builds whose C++ cannot be read, such as MSVC's."""
        self._path = path
        self._model = 0
        self._placement: object = None
        self._process_bytes = 0
        self._library = None if by_c_interface else cpp_breakdown.readable_library()

    def allocate(self, settings: Settings) -> Allocation:
        self._place(settings)
        with captured_log() as log:
            context = open_context(self._model, settings)
        self._process_bytes = self._process_bytes or psutil.Process().memory_info().rss
        parts = [(pool, Buffers(weights=count)) for pool, count in self._adapter_bytes.items()]
        if self._library:
            parts += [(pool_of(kind), Buffers(*sizes)) for kind, *sizes in self._library.buffers(context)]
        else:
            text = "".join(log)
            parts += [(tensor.pool, Buffers(weights=tensor.bytes)) for tensor in self._tensors]
            parts += [(pool, Buffers(cache=count)) for pool, count in c_breakdown.cache_bytes(text).items()]
            parts += [(pool, Buffers(compute=n)) for pool, n in c_breakdown.logged_bytes(text, "compute").items()]
        llama().llama_free(context)
        exact = self._library is not None
        allocation = Allocation(_summed(parts), self._tensors, self._process_bytes, exact, overhead.ram_taken())
        return _shared_out(allocation, settings) if SHARED in allocation.pools else allocation

    def close(self) -> None:
        if self._model:
            llama().llama_model_free(self._model)
        self._model, self._placement = 0, None

    def _place(self, settings: Settings) -> None:
        placement = [getattr(settings, name) for name in MODEL_SETTINGS]
        if placement == self._placement:
            return
        self.close()
        device_names(settings)  # servers' devices must exist before they can be watched
        with captured_log() as log:
            if self._library:
                self._model = open_model(self._path, settings, dry_run=True)
                weights = list(map(c_breakdown.weight_at, self._library.tensors(self._model)))
            else:
                with c_breakdown.accepted_weights() as accepted:
                    self._model = open_model(self._path, settings, dry_run=True)
                weights = list(dict.fromkeys([*accepted, *self._overridden("".join(log))]))
        self._placement = placement
        self._tensors = [Placed(each.name, each.bytes, *_kind(each.buffer_type)) for each in weights]
        self._adapter_bytes = c_breakdown.logged_bytes("".join(log), "LoRA") if settings.lora else Counter()

    def _overridden(self, log: str) -> list[Weight]:
        if not (moved := list(c_breakdown.overridden_weights(log))):
            return []
        sizes = {tensor.name: tensor.bytes for tensor in read_model(LocalFile(self._path)).tensors}
        return [Weight(name, sizes[name], buffer_type) for name, buffer_type in moved if name in sizes]


@functools.cache
def _kind(buffer_type: int) -> tuple[str, str, bool]:
    """A buffer type's pool and name, and whether it repacks."""
    pool, name = pool_of(buffer_type), ggml.backend_buft_name(buffer_type).decode()
    return pool, name, pool == RAM and not ggml.backend_buft_is_host(buffer_type)


def _summed(parts: Iterable[tuple[str, Buffers]]) -> dict[str, Buffers]:
    pools: dict[str, Buffers] = defaultdict(Buffers, {RAM: Buffers()})
    for pool, buffers in sorted(parts):
        pools[pool] = Buffers(*map(sum, zip(pools[pool], buffers, strict=True)))
    return dict(pools)


def _shared_out(allocation: Allocation, settings: Settings) -> Allocation:
    """Under `-sm tensor` the engine counts its devices as one. Each holds its share, and a whole compute buffer."""
    names = device_names(settings)
    given = shares_of(settings.tensor_split) if settings.tensor_split else [1.0] * len(names)
    shares = {name: share / sum(given) for name, share in zip(names, given, strict=False)}
    weights, cache, compute = allocation.pools[SHARED]
    parts = [(name, Buffers(round(weights * share), round(cache * share), compute)) for name, share in shares.items()]
    tensors = [each for each in allocation.tensors if each.pool != SHARED] + [
        each._replace(pool=name, bytes=round(each.bytes * share))
        for each in allocation.tensors
        if each.pool == SHARED
        for name, share in shares.items()
    ]
    others = [(pool, buffers) for pool, buffers in allocation.pools.items() if pool != SHARED]
    return allocation._replace(pools=_summed([*others, *parts]), tensors=tensors, exact=False)
