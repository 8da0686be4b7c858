"""The engine settings that an entry was measured under."""

from typing import Literal

import msgspec


class Settings(msgspec.Struct, frozen=True):
    """llama.cpp's settings, with the defaults of its own tools."""

    context: int | None = None  # over all sequences
    threads: int | None = None
    batch: int = 2048
    ubatch: int = 512
    gpu_layers: int | None = None
    cpu_moe: int = 0
    override_tensor: str | None = None
    cache_type_k: str = "f16"
    cache_type_v: str = "f16"
    flash_attn: Literal["auto", "on", "off"] = "auto"
    mmap: bool = True
    repack: bool = True
    parallel: int = 1

    def flag(self, name: str) -> str:
        """One setting as llama.cpp's tools take it."""
        value = getattr(self, name)
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no-{name}"
        return f"{FLAGS[name]} {'none' if value is None else value}"


FLAGS = {
    "context": "-c",
    "threads": "-t",
    "batch": "-b",
    "ubatch": "-ub",
    "gpu_layers": "-ngl",
    "cpu_moe": "-ncmoe",
    "override_tensor": "-ot",
    "cache_type_k": "-ctk",
    "cache_type_v": "-ctv",
    "flash_attn": "-fa",
    "parallel": "--parallel",
}
