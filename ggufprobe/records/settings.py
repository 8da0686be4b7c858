"""The engine settings that an entry was measured under."""

from typing import Literal

from ggufprobe.records.base import Section


class Settings(Section):
    """llama.cpp's settings, with the defaults of its own tools. The comments give their flags."""

    context: int | None = None  # -c, over all sequences
    threads: int | None = None  # -t
    batch: int = 2048  # -b
    ubatch: int = 512  # -ub
    gpu_layers: int | None = None  # -ngl
    cpu_moe: int = 0  # -ncmoe
    override_tensor: str | None = None  # -ot
    cache_type_k: str = "f16"  # -ctk
    cache_type_v: str = "f16"  # -ctv
    flash_attn: Literal["auto", "on", "off"] = "auto"  # -fa
    mmap: bool = True
    repack: bool = True
    parallel: int = 1
