"""The engine settings that an entry was measured under."""

from pathlib import PurePath
from typing import Literal

import msgspec

NO_DEVICES = "none"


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
    threads_batch: int | None = None  # for prompts; by default as `threads`
    rpc: str | None = None  # ADDRESS:PORT,... with no host name, so that a record can be shared
    devices: str | None = None  # names joined by "/", or "none"; by default the engine chooses
    split_mode: Literal["none", "layer", "row", "tensor"] = "layer"
    tensor_split: str | None = None  # each device's share, joined by "/"
    lora: tuple[str, ...] = ()  # the adapters' paths, with the home folder as "~"

    @property
    def cache_types(self) -> tuple[str, str]:
        """The settings that change what a file says, and that `compare` therefore judges."""
        return self.cache_type_k, self.cache_type_v

    def flag(self, name: str) -> str:
        """One setting as llama.cpp's tools take it."""
        value = getattr(self, name)
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no-{name}"
        if isinstance(value, tuple):
            value = ",".join(PurePath(path).name for path in value) or None
        if value is None:
            value = "auto" if name in ("gpu_layers", "devices", "tensor_split", "threads_batch") else "none"
        return f"{FLAGS[name]} {value}"

    def offload(self) -> str:
        """The flags that say how much is on the devices."""
        if self.devices == NO_DEVICES:
            return self.flag("devices")
        return " ".join(map(self.flag, ["gpu_layers", *(n for n in ("cpu_moe", "tensor_split") if getattr(self, n))]))

    def threads_for(self, phase: str) -> int | None:
        return (self.threads_batch or self.threads) if phase == "prefill" else self.threads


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
    "threads_batch": "-tb",
    "rpc": "--rpc",
    "devices": "-dev",
    "split_mode": "-sm",
    "tensor_split": "-ts",
    "lora": "--lora",
}
