"""The engine's build, its devices, and the kinds of buffer that they offer."""

import ctypes
import re

from msgspec.structs import replace

from ggufprobe.base.errors import InputError
from ggufprobe.engine import ggml, rpc
from ggufprobe.engine.flags import shares_of
from ggufprobe.engine.library import VERSION, llama
from ggufprobe.engine.overhead import MODEL_KERNELS_FACTOR, overhead_of
from ggufprobe.records.machine import Device, Engine
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import NO_DEVICES, Settings

CPU, GPU, INTEGRATED_GPU, META = 0, 1, 2, 4
UNIFIED_BACKENDS = ("MTL", "Metal")
SHARED = "shared"  # the pool of `-sm tensor`, for which the engine joins its devices into one


def describe_engine(servers: str | None = None) -> Engine:
    """`servers` is `Settings.rpc`."""
    features = re.findall(r"(\w+) = 1\b", llama().llama_print_system_info().decode())
    devices = [*rpc.lent_devices(servers), *local_gpus()]
    return Engine(f"llama-cpp-python {VERSION}", features, [_with_overhead(device) for device in devices])


def name_of(device: int) -> str:
    return str(ggml.backend_dev_name(device).decode())


def _backend_of(device: int) -> str:
    return str(ggml.backend_reg_name(ggml.backend_dev_backend_reg(device)).decode())


def _gpus() -> list[int]:
    devices = [ggml.backend_dev_get(index) for index in range(ggml.backend_dev_count())]
    return [device for device in devices if ggml.backend_dev_type(device) in (GPU, INTEGRATED_GPU)]


def local_gpus() -> list[int]:
    return [device for device in _gpus() if _backend_of(device) != rpc.BACKEND]


def _describe(device: int) -> Device:
    props, backend = ggml.device_props(device), _backend_of(device)
    return Device(
        name=name_of(device),
        description=props.description.decode(errors="replace"),
        backend=backend,
        total_bytes=props.total or None,
        free_bytes=props.free if props.total else None,
        shares_ram=props.type == INTEGRATED_GPU or backend in UNIFIED_BACKENDS,
    )


def _with_overhead(device: int) -> Device:
    """A server's overhead is its own, and that of a GPU with no memory of its own shows in the process's size."""
    if _backend_of(device) == rpc.BACKEND:
        return replace(_describe(device), free_bytes=rpc.free_bytes(device))
    if _backend_of(device) in UNIFIED_BACKENDS or ggml.backend_dev_type(device) != GPU:
        return _describe(device)
    free_bytes, process_bytes, ram_bytes = overhead_of(device)
    kernel_ram_bytes = round(MODEL_KERNELS_FACTOR * ram_bytes)
    return replace(
        _describe(device), free_bytes=free_bytes, process_bytes=process_bytes, kernel_ram_bytes=kernel_ram_bytes
    )


def devices_for(settings: Settings) -> list[int]:
    """The devices that get a share of the model, in the order of its layers."""
    if settings.devices == NO_DEVICES:
        return []
    lent = rpc.lent_devices(settings.rpc)
    if settings.devices:
        chosen = [device_named(name, [*lent, *local_gpus()]) for name in settings.devices.split("/")]
    else:
        chosen = [*lent, *usual_gpus()]
    if settings.tensor_split and chosen and any(shares_of(settings.tensor_split)[len(chosen) :]):
        raise InputError(
            f"-ts {settings.tensor_split} has more shares than there are devices ({', '.join(map(name_of, chosen))})."
        )
    return chosen[:1] if settings.split_mode == "none" else chosen


def device_names(settings: Settings) -> list[str]:
    return [name_of(device) for device in devices_for(settings)]


def device_named(name: str, devices: list[int]) -> int:
    for device in devices:
        if name_of(device).lower() == name.lower():
            return device
    known = ", ".join(map(name_of, devices))
    raise InputError(f"-dev names {name!r}, and the engine has {f'only {known}' if known else 'no device'}.")


def usual_gpus() -> list[int]:
    """As llama.cpp chooses: each card once, however many back ends see it, and an integrated one only if alone."""
    if len(local_gpus()) == 1:  # asking a card's address would take memory on it
        return local_gpus()
    cards: dict[object, int] = {}
    for device in local_gpus():
        if ggml.backend_dev_type(device) == GPU:
            cards.setdefault(ggml.device_props(device).device_id or device, device)
    integrated = [device for device in local_gpus() if ggml.backend_dev_type(device) == INTEGRATED_GPU]
    return list(cards.values()) or [each for each in integrated if _backend_of(each) == _backend_of(integrated[0])]


def buffer_types() -> dict[str, int]:
    """Each device's own buffer type and the processor's repacking ones, by name."""
    cpu = ggml.backend_dev_by_type(CPU)
    found = [ggml.backend_dev_buffer_type(device) for device in (cpu, *_gpus())]
    pointers = ctypes.POINTER(ctypes.c_void_p)
    if list_extras := ggml.device_function(cpu, "ggml_backend_dev_get_extra_bufts", pointers, ctypes.c_void_p):
        found += iter(iter(list_extras(cpu)).__next__, None)  # the list ends with a null
    return {ggml.backend_buft_name(buffer_type).decode(): buffer_type for buffer_type in found}


def device_of(buffer_type: int) -> int:
    device: int = ggml.backend_buft_get_device(buffer_type) or ggml.backend_dev_by_type(CPU)
    return device


def pool_of(buffer_type: int) -> str:
    """RAM, or the name of the GPU that holds buffers of this type."""
    device = device_of(buffer_type)
    if ggml.backend_dev_type(device) == META:
        return SHARED
    if ggml.backend_buft_is_host(buffer_type) or device not in _gpus():
        return RAM
    return name_of(device)
