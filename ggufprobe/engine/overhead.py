"""What a process holds on a GPU besides the engine's buffers. It differs by driver, so it is measured."""

from typing import NamedTuple

import psutil

from ggufprobe.engine import ggml, nvml
from ggufprobe.engine.graphs import F16, F32, Q8_0, Workbench

WIDTH, TOKENS = 1024, 128
LEAST_ROOM_BYTES = 256 * 2**20  # with less, a kernel that cannot get its scratch memory would abort the process
# A model runs more kinds of kernel than these products. On an H100 they took 0.9 to 2.2 times the products' RAM.
MODEL_KERNELS_FACTOR = 1.5


class Overhead(NamedTuple):
    free_bytes: int | None  # before this process took any
    process_bytes: int  # its context, and what the first products add: kernels, a BLAS workspace, scratch pools
    ram_bytes: int = 0  # what those products add in RAM


_measured: dict[int, Overhead] = {}


def overhead_of(device: int) -> Overhead:
    """Ask before anything else in this process opens the device. Only NVIDIA's driver tells what opening takes."""
    if device not in _measured:
        _measured[device] = _measure(device)
    return _measured[device]


def ram_taken() -> int:
    """By the measurements that this process has made."""
    return sum(each.ram_bytes for each in _measured.values())


def _measure(device: int) -> Overhead:
    name = ggml.backend_dev_name(device)
    before = nvml.used_bytes() if name.startswith(b"CUDA") else {}
    props = ggml.device_props(device)
    if not props.total:  # CUDA says so of a card that is too full to open, and others of one that draws on RAM
        return Overhead(0 if name.startswith((b"CUDA", b"ROCm")) else None, 0)
    card = nvml.card_at(props.device_id) if before else None
    # The driver's count for this process holds while others start and end. Where there is none, the card's serves.
    context_bytes = (nvml.own_bytes(card) or nvml.growth(card, before)) if card else 0
    running_bytes, ram_bytes = _running_bytes(device, card) if props.free >= LEAST_ROOM_BYTES else (LEAST_ROOM_BYTES, 0)
    return Overhead(props.free + context_bytes, context_bytes + running_bytes, ram_bytes)


def _running_bytes(device: int, card: object) -> tuple[int, int]:
    """On the device, and in RAM."""

    def held() -> int:
        props = ggml.device_props(device)
        return (nvml.own_bytes(card) if card else None) or int(props.total - props.free)

    with Workbench(device) as bench:
        matrices = [bench.tensor(type_id, WIDTH, WIDTH) for type_id in (F16, Q8_0)]
        inputs = [bench.tensor(F32, WIDTH, tokens) for tokens in (1, TOKENS)]
        graph = bench.graph([ggml.mul_mat(bench.context, matrix, each) for matrix in matrices for each in inputs])
        bench.allocate()
        before, rss_before = held(), psutil.Process().memory_info().rss
        bench.seconds(graph)
        return max(0, held() - before), max(0, psutil.Process().memory_info().rss - rss_before)
