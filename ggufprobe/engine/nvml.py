"""What NVIDIA's driver counts and the engine does not: each process's memory, and energy. None where it cannot say."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _library() -> Any:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(question: Callable[[Any], T]) -> T | None:
    if not (nvml := _library()):
        return None
    try:
        return question(nvml)
    except nvml.NVMLError:
        return None


@functools.cache
def card_at(pci_address: bytes | None) -> Any:
    """The driver's handle of a card, by the engine's `device_id`."""
    return _ask(lambda nvml: nvml.nvmlDeviceGetHandleByPciBusId(pci_address)) if pci_address else None


def used_bytes() -> dict[int, int]:
    """On each card, by its index. Unlike the engine's, this question takes no memory there."""

    def used(nvml: Any) -> dict[int, int]:
        cards = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
        return {index: nvml.nvmlDeviceGetMemoryInfo(card).used for index, card in enumerate(cards)}

    return _ask(used) or {}


def growth(card: Any, before: dict[int, int]) -> int:
    """Of a card's used memory, since `used_bytes` gave `before`."""
    index, now = _ask(lambda nvml: nvml.nvmlDeviceGetIndex(card)), used_bytes()
    return max(0, now[index] - before[index]) if index in now and index in before else 0


def own_bytes(card: Any) -> int | None:
    """Held by this process. Windows does not say, and neither do some containers."""
    processes = _ask(lambda nvml: nvml.nvmlDeviceGetComputeRunningProcesses(card)) or []
    return next((each.usedGpuMemory for each in processes if each.pid == os.getpid()), None)


def joules(card: Any) -> float | None:
    """Since the driver started. The counter moves about ten times a second."""
    return _ask(lambda nvml: nvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1000)
