"""Opens llama.cpp's models and contexts with given settings."""

import ctypes
import os
from pathlib import Path
from typing import Any

from ggufprobe.base.errors import EngineError
from ggufprobe.base.folders import expanded
from ggufprobe.engine import activity
from ggufprobe.engine.devices import buffer_types, devices_for
from ggufprobe.engine.flags import MOST_DEVICES, SPLIT_MODES, shares_of, tensor_overrides
from ggufprobe.engine.library import llama, refusal
from ggufprobe.header.tensor_types import TYPES
from ggufprobe.records.settings import Settings

FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}
# The outputs' 4-byte indices lie before the activations in the compute buffer. Any other count pushes those off a
# 64-byte boundary, which costs an F16 prompt a third of its speed with AVX-512.
OUTPUT_STEP = 16
# Those that take another load of the weights. The others need only a new context.
MODEL_SETTINGS = [
    *("gpu_layers", "cpu_moe", "override_tensor", "repack", "mmap"),
    *("rpc", "devices", "split_mode", "tensor_split", "lora"),
]
TYPE_IDS = {kind.name.lower(): kind.id for kind in TYPES.values()}

# By model. The engine frees a model's adapters with it, but each new context has to be given them.
_adapters: dict[int, list[Any]] = {}


class _Override(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def open_model(path: Path, settings: Settings, *, dry_run: bool = False) -> int:
    engine = llama()
    params = engine.llama_model_default_params()
    params.n_gpu_layers = -1 if settings.gpu_layers is None else settings.gpu_layers
    chosen = devices_for(settings)
    devices = (ctypes.c_void_p * (len(chosen) + 1))(*chosen)
    params.devices = ctypes.addressof(devices)
    if chosen:
        params.split_mode = SPLIT_MODES.index(settings.split_mode)
    if settings.tensor_split:
        params.tensor_split = (ctypes.c_float * MOST_DEVICES)(*shares_of(settings.tensor_split))
    params.use_extra_bufts = settings.repack
    params.no_alloc = dry_run
    if dry_run or not settings.mmap:
        params.load_mode = engine.LLAMA_LOAD_MODE_NONE
    overrides = _overrides(settings)
    if len(overrides) > 1:  # any list at all turns off the pipelining of several GPUs
        params.tensor_buft_overrides = ctypes.addressof(overrides)
    params.progress_callback = engine.llama_progress_callback(_go_on)
    with activity.step():
        model: int | None = engine.llama_model_load_from_file(os.fsencode(path), params)
    if not model:
        raise refusal("The engine cannot load this file")
    _adapters[model] = [_open_adapter(model, expanded(path)) for path in settings.lora]
    return model


def _open_adapter(model: int, path: Path) -> Any:
    with activity.step():
        adapter = llama().llama_adapter_lora_init(model, os.fsencode(path))
    if not adapter:
        llama().llama_model_free(model)
        error = refusal(f"The engine cannot apply the adapter {path.name} to this file")
        raise EngineError(str(error).replace(str(path), path.name))
    return adapter


def _go_on(*_: object) -> bool:
    activity.beat()
    return True


def _overrides(settings: Settings) -> "ctypes.Array[_Override]":
    known = buffer_types()
    rules = []
    for pattern, buffer in tensor_overrides(settings):
        if buffer not in known:
            raise EngineError(f"-ot names the buffer type {buffer}, and this engine has only {', '.join(known)}")
        rules.append(_Override(pattern.encode(), known[buffer]))
    return (_Override * (len(rules) + 1))(*rules)


def open_context(model: int, settings: Settings, **special: Any) -> int:
    """`special` sets fields of `llama_context_params` that no flag stands for."""
    engine = llama()
    params = engine.llama_context_default_params()
    params.n_ctx = settings.context
    params.n_batch, params.n_ubatch = settings.batch, settings.ubatch
    params.n_seq_max = settings.parallel
    params.n_outputs_max = settings.parallel  # as llama-server: logits for one token of each sequence
    params.n_threads, params.n_threads_batch = settings.threads, settings.threads_for("prefill")
    params.type_k, params.type_v = TYPE_IDS[settings.cache_type_k], TYPE_IDS[settings.cache_type_v]
    params.flash_attn_type = FLASH_ATTENTION[settings.flash_attn]
    params.swa_full = False  # the library's default differs from its tools'
    for name, value in special.items():
        setattr(params, name, value)
    params.n_outputs_max += -params.n_outputs_max % OUTPUT_STEP
    with activity.step():
        context: int | None = engine.llama_init_from_model(model, params)
    if not context:
        raise refusal("The engine cannot run these settings")
    if adapters := _adapters[model]:
        count = len(adapters)
        scales = (ctypes.c_float * count)(*[1] * count)
        engine.llama_set_adapters_lora(context, (type(adapters[0]) * count)(*adapters), count, scales)
    return context
