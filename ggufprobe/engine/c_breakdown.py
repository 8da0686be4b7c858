"""Where a dry run's buffers sit, by the C interface alone: from the loader's questions, and from its log."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from ggufprobe.engine import ggml, hooks
from ggufprobe.engine.devices import SHARED, buffer_types, pool_of
from ggufprobe.records.memory import RAM


class Weight(NamedTuple):
    name: str
    bytes: int
    buffer_type: int


def weight_at(tensor: int) -> Weight:
    buffer_type = ggml.backend_buffer_get_type(ggml.Tensor.from_address(tensor).buffer)
    return Weight(ggml.get_name(tensor).decode(errors="replace"), ggml.nbytes(tensor), buffer_type)


@contextmanager
def accepted_weights() -> Iterator[dict[Weight, None]]:
    """The loader offers each weight to one buffer type after another, and the first whose device says yes gets it."""
    accepted: dict[Weight, None] = {}

    def note(supports: Any, device: int, operation: int) -> bool:
        answer: bool = supports(device, operation)
        for source in ggml.Tensor.from_address(operation).src if answer else []:
            if source and ggml.Tensor.from_address(source).buffer:
                accepted[weight_at(source)] = None
        return answer

    with ExitStack() as stack:
        for index in range(ggml.backend_dev_count()):
            stack.enter_context(hooks.wrapped(ggml.backend_dev_get(index), hooks.DEVICE_SUPPORTS, note))
        yield accepted


def overridden_weights(log: str) -> Iterator[tuple[str, int]]:
    """The names and buffer types of those that `-ot` moved. A device that it names is not asked."""
    known = buffer_types()
    for name, buffer in re.findall(r"tensor (\S+) \(.*\) buffer type overridden to (\S+)", log):
        if buffer in known:
            yield name, known[buffer]


def logged_bytes(log: str, kind: str) -> Counter[str]:
    """By pool, from lines such as `CUDA0 compute buffer size = 1.00 MiB`."""
    pools = {name: pool_of(buffer_type) for name, buffer_type in buffer_types().items()}
    found: Counter[str] = Counter()
    for name, size in re.findall(rf"(\S+) {kind} buffer size = *([\d.]+) MiB", log):
        found[SHARED if name.startswith("Meta") else pools.get(name, RAM)] += round(float(size) * 2**20)
    return found


def cache_bytes(log: str) -> Counter[str]:
    """By pool. Each cache logs the device of each of its layers, and then its whole size."""
    found: Counter[str] = Counter()
    layers: list[str] = []
    for device, size in re.findall(r"layer +\d+: dev = (\S+)|: size = *([\d.]+) MiB", log):
        if device:
            layers.append(RAM if device == "CPU" else SHARED if device.startswith("Meta") else device)
            continue
        for pool, count in Counter(layers).items():
            found[pool] += round(float(size) * 2**20 * count / len(layers))
        layers = []
    return found
