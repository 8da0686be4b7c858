"""The engine's build, its devices, and the kinds of buffer that they offer."""

import ctypes
import re
from typing import Any

from ggufprobe.engine import ggml
from ggufprobe.engine.library import VERSION, llama
from ggufprobe.records.machine import Device, Engine
from ggufprobe.records.memory import RAM

CPU, GPU, INTEGRATED_GPU = 0, 1, 2


def describe_engine() -> Engine:
    features = re.findall(r"(\w+) = 1\b", llama().llama_print_system_info().decode())
    return Engine(f"llama-cpp-python {VERSION}", features, [_describe(device) for device in _gpus()])


def _gpus() -> list[int]:
    devices = [ggml.backend_dev_get(index) for index in range(ggml.backend_dev_count())]
    return [device for device in devices if ggml.backend_dev_type(device) in (GPU, INTEGRATED_GPU)]


def _describe(device: int) -> Device:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ggml.backend_dev_memory(device, free, total)
    backend = ggml.backend_reg_name(ggml.backend_dev_backend_reg(device)).decode()
    return Device(
        name=ggml.backend_dev_name(device).decode(),
        description=ggml.backend_dev_description(device).decode(errors="replace"),
        backend=backend,
        total_bytes=total.value or None,
        free_bytes=free.value if total.value else None,
        shares_ram=ggml.backend_dev_type(device) == INTEGRATED_GPU or backend in ("MTL", "Metal"),
    )


def device_function(device: int, name: str, result: Any, *arguments: Any) -> Any:
    """An optional function of a device's back end, or None."""
    address = ggml.backend_reg_get_proc_address(ggml.backend_dev_backend_reg(device), name.encode())
    return address and ctypes.CFUNCTYPE(result, *arguments)(address)


def buffer_types() -> dict[str, int]:
    """Each device's own buffer type and the processor's repacking ones, by name."""
    cpu = ggml.backend_dev_by_type(CPU)
    found = [ggml.backend_dev_buffer_type(device) for device in (cpu, *_gpus())]
    pointers = ctypes.POINTER(ctypes.c_void_p)
    if list_extras := device_function(cpu, "ggml_backend_dev_get_extra_bufts", pointers, ctypes.c_void_p):
        found += iter(iter(list_extras(cpu)).__next__, None)  # the list ends with a null
    return {ggml.backend_buft_name(buffer_type).decode(): buffer_type for buffer_type in found}


def device_of(buffer_type: int) -> int:
    device: int = ggml.backend_buft_get_device(buffer_type) or ggml.backend_dev_by_type(CPU)
    return device


def pool_of(buffer_type: int) -> str:
    """RAM, or the name of the GPU that holds buffers of this type."""
    device = device_of(buffer_type)
    if ggml.backend_buft_is_host(buffer_type) or device not in _gpus():
        return RAM
    return str(ggml.backend_dev_name(device).decode())
