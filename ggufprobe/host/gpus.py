"""Who made this machine's GPUs, whatever the engine was built for. The set-up runs this before any library is there."""

import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

PCI_MAKERS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
WINDOWS_DRIVERS = {"nvcuda.dll": "NVIDIA", "atiadlxx.dll": "AMD"}
NVIDIA_ON_LINUX = [Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1")]
CARDS, OPEN_CARDS = Path("/sys/class/drm"), Path("/dev/dri")


def gpu_vendors() -> list[str]:
    if sys.platform == "darwin":
        return ["Apple"] if platform.machine() == "arm64" else []
    if sys.platform == "win32":
        folder = Path(os.environ.get("SYSTEMROOT", "C:/Windows")) / "System32"
        return [maker for name, maker in WINDOWS_DRIVERS.items() if (folder / name).exists()]
    makers = {"NVIDIA"} if any(path.exists() for path in NVIDIA_ON_LINUX) else set()
    for card in CARDS.glob("renderD*"):
        with suppress(OSError, KeyError):
            if (OPEN_CARDS / card.name).exists():  # a container lists its host's cards, and may not have them
                makers.add(PCI_MAKERS[(card / "device/vendor").read_text().strip()])
    return sorted(makers)
