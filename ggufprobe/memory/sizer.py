"""What a model needs under given settings, from the engine's dry run in a worker."""

import functools
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from ggufprobe.base.folders import writing
from ggufprobe.engine.devices import device_names
from ggufprobe.engine.dry_run import Allocation, Buffers, DryRun, Placed
from ggufprobe.engine.flags import tensor_overrides
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import layer_of
from ggufprobe.memory.capacity import IMAGINED_GPU, Capacity
from ggufprobe.memory.standin import write_standin
from ggufprobe.records.memory import RAM, Memory, Pool
from ggufprobe.records.settings import NO_DEVICES, Settings

CONTEXT_STEP = 256  # the engine rounds each sequence's context up to this
LAZY_TABLE_BYTES = 4 * 2**30  # per-layer embedding tables above this are read from disk as they are needed
EMBEDDING = "token_embd.weight"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with (
        writing(Path(tempfile.gettempdir()), "Set TMPDIR to a writable folder that allows large sparse files."),
        tempfile.TemporaryDirectory(prefix="ggufprobe-", ignore_cleanup_errors=True) as folder,
    ):
        yield Path(folder)


@contextmanager
def loadable(file: ModelFile) -> Iterator[Path]:
    """The file itself, or its header before a sparse hole, which satisfies a dry run."""
    with ExitStack() as stack:
        yield file.path if file.path and file.complete else write_standin(file, stack.enter_context(scratch_folder()))


class Sizer:
    def __init__(
        self,
        worker: Worker,
        file: ModelFile,
        path: Path,
        capacity: Capacity,
        *,
        projector_bytes: int = 0,
        process_bytes: int | None = None,
    ) -> None:
        """A projector sits on the first device. `process_bytes` is for a `path` that stands in with no vocabulary."""
        self.file, self.capacity, self._worker = file, capacity, worker
        self.layers: int = file.count("block_count") or 0
        self._projector_bytes, self._process_bytes = projector_bytes, process_bytes
        self._known: dict[Settings, Allocation] = {}
        worker.host(DryRun, path)

    def allocate(self, settings: Settings) -> Allocation:
        if IMAGINED_GPU in self.capacity.devices and settings.gpu_layers:
            on_cpu = replace(settings, gpu_layers=0, cpu_moe=0, override_tensor=None)
            allocation = self._offloaded(self._dry_run(on_cpu), settings)
        else:
            allocation = self._dry_run(settings)
        if not self._projector_bytes:
            return allocation
        pool = next(iter(self.devices(settings)), RAM)
        held = allocation.pools.get(pool, Buffers())
        with_projector = held._replace(weights=held.weights + self._projector_bytes)
        return allocation._replace(pools={**allocation.pools, pool: with_projector})

    def _dry_run(self, settings: Settings) -> Allocation:
        if settings not in self._known:
            allocation = self._worker.call(DryRun.allocate, settings)
            if self._process_bytes:
                allocation = allocation._replace(process_bytes=self._process_bytes, kernel_bytes=0)
            self._known[settings] = allocation
        return self._known[settings]

    def needed(self, settings: Settings) -> dict[str, int]:
        """Bytes by pool."""
        allocation = self.allocate(settings)
        needed = {name: sum(buffers) + self._device_overhead(name) for name, buffers in allocation.pools.items()}
        needed[RAM] += self._overhead(allocation, settings, settings.ubatch) - self._lazy_bytes()
        return needed

    def margin(self, settings: Settings) -> int:
        return self.capacity.margin(self.needed(settings))

    def devices(self, settings: Settings) -> list[str]:
        """The names of those that get a share of the model, in the order of its layers."""
        if IMAGINED_GPU in self.capacity.devices:
            return [] if settings.devices == NO_DEVICES else [IMAGINED_GPU]
        return self._worker.run(device_names, settings)

    def describe(self, settings: Settings, prompt: int | None = None, deepest: int | None = None) -> Memory:
        """The peak is for a `prompt` (by default one micro-batch) and a sequence that grows to `deepest` tokens."""
        allocation, needed = self.allocate(settings), self.needed(settings)
        weights, cache, compute = map(sum, zip(*allocation.pools.values(), strict=True))
        margin = self.capacity.margin(needed)
        return Memory(
            weights_bytes=weights,
            repacked_bytes=_repacked_bytes(allocation),
            cache_bytes=cache,
            compute_bytes=compute,
            overhead_bytes=sum(needed.values()) + self._lazy_bytes() - weights - cache - compute,
            needed_bytes=sum(needed.values()),
            available_bytes=self.capacity.ram,
            margin_bytes=margin,
            fits=margin >= 0,
            exact=allocation.exact,
            pools=[
                Pool(name, *each, needed[name], self.capacity.available(name))
                for name, each in allocation.pools.items()
            ],
            predicted_peak_rss_bytes=self._peak(settings, prompt or settings.ubatch, deepest),
        )

    def mapped_bytes(self, settings: Settings) -> int:
        """Weights that stay in the file's pages, which several workers share and the system can drop."""
        allocation = self.allocate(settings)
        if not settings.mmap:
            return 0
        return allocation.pools[RAM].weights - _repacked_bytes(allocation) - self._lazy_bytes()

    def _lazy_bytes(self) -> int:
        tables = (tensor for tensor in self.file.tensors if tensor.name == "per_layer_token_embd.weight")
        return sum(tensor.bytes for tensor in tables if tensor.bytes > LAZY_TABLE_BYTES)

    def _device_overhead(self, pool: str) -> int:
        return self.capacity.process_bytes.get(pool, 0)

    def _overhead(self, allocation: Allocation, settings: Settings, step_tokens: int) -> int:
        """The process itself, a GPU's kernels, the logits, and the copy that a matrix product makes of its input."""
        matrices = [tensor for tensor in self.file.tensors if len(tensor.shape) > 1 and tensor.weights]
        # Inputs become 16-bit for plain weights, and 8-bit for quantized ones.
        widest = max((each.shape[0] * (2 if each.bytes >= 2 * each.weights else 1) for each in matrices), default=0)
        vocabulary = max((tensor.shape[-1] for tensor in matrices if tensor.name == EMBEDDING), default=0)
        on_gpu = any(map(self._device_overhead, allocation.pools))
        kernels = self.capacity.kernel_ram_bytes - allocation.kernel_bytes if on_gpu else 0
        return allocation.process_bytes + kernels + widest * step_tokens + 4 * vocabulary * settings.parallel

    def _peak(self, settings: Settings, prompt: int, deepest: int | None) -> int:
        allocation = self.allocate(settings)
        # Reserved is not resident: only the part of the compute buffer that the run's own shapes reach is touched.
        step = min(settings.ubatch, prompt * settings.parallel)
        assert settings.context
        reached = min(settings.context, max(prompt, deepest or prompt) * settings.parallel)
        touched = self.allocate(replace(settings, context=max(reached, step), ubatch=step)).pools[RAM].compute
        in_ram = allocation.pools[RAM]
        running = self._overhead(allocation, settings, step) + in_ram.cache + touched - self._lazy_bytes()
        if not settings.mmap:
            return running + in_ram.weights
        # The whole file is mapped while it loads. Afterwards only the two ends that nothing points into are let go.
        copies = _repacked_bytes(allocation)
        loading = allocation.process_bytes + sum(tensor.bytes for tensor in self.file.tensors) - self._lazy_bytes()
        return copies + max(loading, running + _mapped_span(self.file.tensors, allocation.tensors))

    def _offloaded(self, on_cpu: Allocation, settings: Settings) -> Allocation:
        """llama.cpp's placement worked out by arithmetic, for a GPU that is not there to ask."""
        assert settings.gpu_layers
        first = self.layers + 1 - settings.gpu_layers
        placed = {each.name: each for each in on_cpu.tensors if not (each.name == EMBEDDING and each.repacked)}
        if EMBEDDING in placed:
            placed.setdefault("output.weight", placed[EMBEDDING])  # a tied embedding is copied to the GPU
        moved = _moved(tuple(placed), first, tuple(tensor_overrides(settings)))
        tensors = [
            Placed(each.name, each.bytes, IMAGINED_GPU, IMAGINED_GPU, False) if name in moved else each
            for name, each in placed.items()
        ]
        weights = {pool: sum(each.bytes for each in tensors if each.pool == pool) for pool in (RAM, IMAGINED_GPU)}
        _, cache, compute = on_cpu.pools[RAM]
        moved_cache = cache * (self.layers - max(0, first)) // max(1, self.layers)
        pools = {
            RAM: Buffers(weights[RAM], cache - moved_cache, compute),
            IMAGINED_GPU: Buffers(weights[IMAGINED_GPU], moved_cache, compute),
        }
        return Allocation(pools, tensors, on_cpu.process_bytes, exact=False)


@functools.lru_cache(maxsize=256)  # a model's formats all have the same names
def _moved(names: tuple[str, ...], first_layer: int, rules: tuple[tuple[str, str], ...]) -> frozenset[str]:
    patterns = [(re.compile(pattern), buffer != "CPU") for pattern, buffer in rules]

    def moves(name: str) -> bool:
        layer = layer_of(name)
        default = name.startswith("output") if layer is None else layer >= first_layer
        return next((to_gpu for pattern, to_gpu in patterns if pattern.search(name)), default)

    return frozenset(filter(moves, names))


def _repacked_bytes(allocation: Allocation) -> int:
    return sum(tensor.bytes for tensor in allocation.tensors if tensor.repacked)


def _mapped_span(in_file: list[Tensor], placed: list[Placed]) -> int:
    """From the first tensor that is used in place to the last."""
    in_place = {tensor.name for tensor in placed if tensor.pool == RAM and not tensor.repacked}
    used = [index for index, tensor in enumerate(in_file) if tensor.name in in_place]
    return sum(tensor.bytes for tensor in in_file[used[0] : used[-1] + 1]) if used else 0
