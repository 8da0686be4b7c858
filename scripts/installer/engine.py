"""Compiles llama.cpp for this machine, and only when the installed one will not do."""

import hashlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ggufprobe.host.gpus import gpu_vendors
from installer import steps, toolkits
from installer.steps import SetupError, say

PACKAGE = "llama-cpp-python"
GPU_BACKENDS = {"cuda", "hip", "vulkan", "sycl", "musa", "opencl", "cann", "metal"}
COMPILERS = {"win32": "Visual Studio's Build Tools, with C++", "darwin": "`xcode-select --install`"}


class Build(NamedTuple):
    """What was asked for. A prebuilt wheel, or a GPU build that failed, may have given less."""

    backends: list[str]
    options: str  # the user's CMAKE_ARGS
    processor: str

    def cmake_args(self) -> str:
        return " ".join([*(f"-DGGML_{name.upper()}=ON" for name in self.backends), self.options]).strip()


def install(version: str, venv: Path) -> bool:
    """Returns whether it had to."""
    stamp = venv / "engine.json"
    last = Build(**json.loads(stamp.read_text())) if stamp.exists() else Build([], "", _processor())
    options = os.environ.get("CMAKE_ARGS", last.options).strip()
    toolkit, why = _gpu(options)
    wanted = Build(["rpc", toolkit.backend] if toolkit else ["rpc"], options, _processor())
    needed = _installed_version() != version or _worth_building(wanted, last)
    if needed:
        say(why)
        _build_or_fall_back(version, wanted, toolkit, venv)
    if wanted != last:
        stamp.write_text(json.dumps(wanted._asdict()))
    return needed


def _worth_building(wanted: Build, last: Build) -> bool:
    if (wanted.options, wanted.processor) != (last.options, last.processor):
        return True
    present, backends = installed_backends(), set(wanted.backends)
    gained, lost = backends - present, (present & GPU_BACKENDS) - backends - {"metal"}  # a Mac always gets Metal
    return wanted != last and bool(gained) and not lost


def _gpu(options: str) -> tuple[toolkits.Toolkit | None, str]:
    """The GPU back end to add to the user's options, and a sentence on why."""
    if GPU_BACKENDS & {name.lower() for name in re.findall(r"GGML_([A-Z]+)\b", options)}:
        return None, "CMAKE_ARGS says which GPU to build for, so none is looked for."
    if sys.platform == "darwin":
        return None, "On macOS, the engine is built for Metal."
    if not (vendors := gpu_vendors()):
        return None, "No GPU was found, so the engine is built for the CPU."
    try:
        toolkit = toolkits.choose(vendors)
    except toolkits.Missing as reason:
        return None, (
            f"There is a GPU ({', '.join(vendors)}), but {reason}. So the engine is built for the CPU. "
            "Mend one of these and run this again, or take a prebuilt wheel: see docs/installing.md."
        )
    return toolkit, f"Found a GPU ({', '.join(vendors)}) and the {toolkit.backend.upper()} toolkit."


def _build_or_fall_back(version: str, build: Build, toolkit: toolkits.Toolkit | None, venv: Path) -> None:
    if toolkit:
        try:
            return _build(version, build, toolkit.environment, venv / f"engine-{toolkit.backend}.log")
        except SetupError as error:
            option = f"-DGGML_{toolkit.backend.upper()}=ON"
            say(f"{error}\nBuilding for the CPU instead. To try the GPU again, set CMAKE_ARGS={option}.")
    try:
        return _build(version, build._replace(backends=["rpc"]), {}, venv / "engine.log")
    except SetupError as error:
        compiler = COMPILERS.get(sys.platform, "gcc and g++")
        raise SetupError(
            f"{error}\nWithout a C++ compiler ({compiler}), take a prebuilt wheel: see docs/installing.md."
        ) from None


def _build(version: str, build: Build, environment: dict[str, str], log: Path) -> None:
    title = f"Installing llama.cpp with {build.cmake_args()}. Compiling it takes minutes: 6 for a CPU on 2 cores."
    # pip would reuse a wheel whatever options and processor it was built with, so each kind has a cache of its own.
    cache = _pip_cache()
    caching = f"--cache-dir={cache / 'ggufprobe' / _digest(repr(build))}" if cache else "--no-cache-dir"
    arguments = ["--verbose", "--no-deps", "--force-reinstall", caching, f"{PACKAGE}=={version}"]
    steps.pip(title, arguments, log, {**environment, **os.environ, "CMAKE_ARGS": build.cmake_args()})


def _pip_cache() -> Path | None:
    """None when it is turned off."""
    asked = subprocess.run([*steps.PIP, "cache", "dir"], capture_output=True, env={**os.environ, "PYTHONUTF8": "1"})
    return None if asked.returncode else Path(asked.stdout.decode().strip())


def _processor() -> str:
    """The build uses every instruction that this processor has."""
    with suppress(OSError):
        if features := re.search(r"^(flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return _digest(features[0])
    return _digest(platform.processor())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _packages() -> Path:
    return Path(sysconfig.get_path("platlib"))


def _installed_version() -> str | None:
    found = importlib.metadata.distributions(name=PACKAGE, path=[str(_packages())])
    return next((package.version for package in found), None)


def installed_backends() -> set[str]:
    """Each is a library of its own, such as libggml-cuda.so or ggml-rpc.dll."""
    return {path.name.partition("ggml-")[2].partition(".")[0] for path in _packages().glob("llama_cpp/lib/*ggml-*")}
