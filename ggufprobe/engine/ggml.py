"""The ggml functions and structs that llama-cpp-python does not bind, as `ggml.NAME` without their prefix."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p
from typing import Any

from ggufprobe.engine.library import symbol


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int * 16),
        ("flags", c_int),
        ("src", c_void_p * 10),
        ("view_src", c_void_p),
        ("view_offs", c_size_t),
        ("data", c_void_p),
    )


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class DeviceProps(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("free", c_size_t),
        ("total", c_size_t),
        ("type", c_int),
        ("device_id", c_char_p),  # a PCI address, where there is one
        ("caps", c_bool * 8),
    )


_P = c_void_p
_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "backend_alloc_ctx_tensors": (_P, _P, _P),
    "backend_buffer_clear": (None, _P, c_uint8),
    "backend_buffer_free": (None, _P),
    "backend_buffer_get_base": (_P, _P),
    "backend_buffer_get_type": (_P, _P),
    "backend_buffer_get_usage": (c_int, _P),
    "backend_buffer_set_usage": (None, _P, c_int),
    "backend_buft_alloc_buffer": (_P, _P, c_size_t),
    "backend_buft_get_alloc_size": (c_size_t, _P, _P),
    "backend_buft_get_device": (_P, _P),
    "backend_buft_get_max_size": (c_size_t, _P),
    "backend_buft_is_host": (c_bool, _P),
    "backend_buft_name": (c_char_p, _P),
    "backend_dev_backend_reg": (_P, _P),
    "backend_dev_buffer_type": (_P, _P),
    "backend_dev_by_type": (_P, c_int),
    "backend_dev_count": (c_size_t,),
    "backend_dev_get": (_P, c_size_t),
    "backend_dev_get_props": (None, _P, POINTER(DeviceProps)),
    "backend_dev_init": (_P, _P, c_char_p),
    "backend_dev_memory": (None, _P, POINTER(c_size_t), POINTER(c_size_t)),
    "backend_dev_name": (c_char_p, _P),
    "backend_dev_type": (c_int, _P),
    "backend_free": (None, _P),
    "backend_graph_compute": (c_int, _P, _P),
    "backend_reg_by_name": (_P, c_char_p),
    "backend_reg_dev_count": (c_size_t, _P),
    "backend_reg_dev_get": (_P, _P, c_size_t),
    "backend_reg_get_proc_address": (_P, _P, c_char_p),
    "backend_reg_name": (c_char_p, _P),
    "backend_register": (None, _P),
    "backend_tensor_alloc": (c_int, _P, _P, _P),
    "backend_tensor_get": (None, _P, _P, c_size_t, c_size_t),
    "backend_tensor_set": (None, _P, _P, c_size_t, c_size_t),
    "build_forward_expand": (None, _P, _P),
    "free": (None, _P),
    "get_name": (c_char_p, _P),
    "get_type_traits": (_P, c_int),
    "graph_node": (_P, _P, c_int),
    "init": (_P, InitParams),
    "mul_mat": (_P, _P, _P, _P),
    "mul_mat_id": (_P, _P, _P, _P, _P),
    "nbytes": (c_size_t, _P),
    "new_graph_custom": (_P, _P, c_size_t, c_bool),
    "new_tensor_3d": (_P, _P, c_int, c_int64, c_int64, c_int64),
    "op_desc": (c_char_p, _P),
    "quantize_chunk": (c_size_t, c_int, _P, _P, c_int64, c_int64, c_int64, _P),
    "type_name": (c_char_p, c_int),
}


def device_props(device: int) -> DeviceProps:
    """Asking opens the device: on CUDA, this process holds a context there from then on."""
    props = DeviceProps()
    __getattr__("backend_dev_get_props")(device, props)
    return props


def device_function(device: int, name: str, result: Any, *arguments: Any) -> Any:
    """An optional function of a device's back end, or None."""
    backend = __getattr__("backend_dev_backend_reg")(device)
    address = backend and __getattr__("backend_reg_get_proc_address")(backend, name.encode())
    return address and ctypes.CFUNCTYPE(result, *arguments)(address)


def __getattr__(name: str) -> Any:
    if name not in _SIGNATURES:
        raise AttributeError(name)
    globals()[name] = function = symbol(f"ggml_{name}", *_SIGNATURES[name])
    return function
