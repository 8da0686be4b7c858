"""Which GPU back end can be compiled here, and if none, why not."""

import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

USUAL_CUDA, USUAL_ROCM = "/usr/local/cuda", "/opt/rocm"


class Toolkit(NamedTuple):
    backend: str  # as ggml names its option and its library
    environment: dict[str, str]  # what CMake needs to find it


class Missing(Exception):
    """Says what a back end lacks."""


def choose(vendors: list[str]) -> Toolkit:
    """The maker's own toolkit before Vulkan, which serves any card."""
    finders = [find for vendor, find in {"NVIDIA": _cuda, "AMD": _rocm}.items() if vendor in vendors]
    reasons = []
    for find in [*finders, _vulkan]:
        try:
            return find()
        except Missing as reason:
            reasons.append(str(reason))
    raise Missing(", and ".join(reasons))


def _cuda() -> Toolkit:
    named = os.environ.get("CUDACXX")
    nvcc = named or _program("nvcc", os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), USUAL_CUDA)
    if not nvcc:
        raise Missing("the CUDA Toolkit (nvcc) is not installed")
    toolkit = re.search(r"release (\d+)", _output(nvcc, "--version"))
    driver = re.search(r"CUDA Version: (\d+)", _output("nvidia-smi"))
    if toolkit and driver and int(toolkit[1]) > int(driver[1]):  # it would compile, and then find no device
        raise Missing(f"the driver, for CUDA {driver[1]}, is too old for the CUDA {toolkit[1]} toolkit")
    return Toolkit("cuda", {"CUDACXX": nvcc})


def _rocm() -> Toolkit:
    if sys.platform == "win32":
        raise Missing("ROCm on Windows needs CMAKE_ARGS of your own")
    hipconfig = _program("hipconfig", os.environ.get("ROCM_PATH"), USUAL_ROCM)
    if not hipconfig:
        raise Missing("ROCm (hipconfig) is not installed")
    return Toolkit("hip", {"HIPCXX": f"{_output(hipconfig, '-l')}/clang", "HIP_PATH": _output(hipconfig, "-R")})


def _vulkan() -> Toolkit:
    if not _program("glslc", os.environ.get("VULKAN_SDK")):
        raise Missing("the Vulkan SDK (glslc) is not installed")
    return Toolkit("vulkan", {})


def _program(name: str, *homes: str | None) -> str | None:
    folders = [*os.get_exec_path(), *(f"{home}{os.sep}bin" for home in homes if home)]
    return shutil.which(name, path=os.pathsep.join(folders))


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
