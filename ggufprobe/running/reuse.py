"""What tells whether a result of an earlier run still holds: the files, the engine, and this code."""

import os
from collections.abc import Iterable
from pathlib import Path

from ggufprobe import __version__
from ggufprobe.base.folders import expanded
from ggufprobe.base.result_cache import key_of
from ggufprobe.engine.library import library_folder
from ggufprobe.header.facts import fingerprint
from ggufprobe.header.model_file import ModelFile
from ggufprobe.records.machine import Machine
from ggufprobe.records.settings import Settings

MEASURING_PACKAGES = ("engine", "parts", "quantize")


def file_key(file: ModelFile, settings: Settings) -> str:
    """Take it before the file is loaded. The fingerprint only samples the weights, so any write counts too."""
    return key_of(fingerprint(file), stamps(weight_files(file, settings)))


def weight_files(file: ModelFile, settings: Settings) -> list[Path]:
    return [*file.paths, *file.adapters, *(expanded(path) for path in settings.lora)]


def engine_key(machine: Machine) -> str:
    """The engine's build and devices, and the code that drives it."""
    assert machine.engine
    devices = [(each.name, each.description, each.backend) for each in machine.engine.devices]
    variables = {name: value for name, value in os.environ.items() if name.startswith(("GGML_", "LLAMA_"))}
    package = Path(__file__).parents[1]
    code = [path.read_bytes() for name in MEASURING_PACKAGES for path in sorted((package / name).glob("*.py"))]
    build = machine.engine.version, machine.engine.features, stamps(_library_files())
    return key_of(__version__, code, machine.processor, build, devices, ascii(sorted(variables.items())))


def stamps(paths: Iterable[Path]) -> list[str]:
    """A program can set a file's time of modification back, but on Linux and macOS not its time of change."""
    found = [path.stat() for path in paths]
    return [f"{each.st_ino} {each.st_size} {each.st_mtime_ns} {each.st_ctime_ns}" for each in found]


def _library_files() -> list[Path]:
    return sorted(path for path in library_folder().glob("*") if path.is_file())
