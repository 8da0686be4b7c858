"""The engine's flags as people type them, and the settings that they stand for."""

import itertools
import math
import os
import re
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from ggufprobe.base.errors import InputError
from ggufprobe.base.folders import expanded
from ggufprobe.base.options import (
    MAX_TOKENS,
    SWITCH,
    Numbers,
    Switch,
    Words,
    choices,
    limit_combinations,
    numbers,
    words,
)
from ggufprobe.host.facts import usable_cores
from ggufprobe.records.settings import NO_DEVICES, Settings

DEFAULT_CONTEXT = 4096
ALL_LAYERS = 999
MOST_DEVICES = 16  # llama_max_devices()
SPLIT_MODES = ["none", "layer", "row", "tensor"]  # in the order of the engine's enum
CACHE_TYPES = ["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"  # what llama.cpp's -ncmoe keeps in RAM


class EngineFlags(TypedDict, total=False):
    """Each takes one value or several, and every combination runs. All of `rpc` and of `lora` apply at once."""

    context: Numbers
    threads: Numbers
    batch: Numbers
    ubatch: Numbers
    gpu_layers: Numbers
    cpu_moe: Numbers
    override_tensor: Words
    cache_type_k: Words
    cache_type_v: Words
    flash_attn: Switch
    mmap: Switch
    repack: Switch
    parallel: Numbers
    threads_batch: Numbers
    rpc: Words
    devices: Words
    split_mode: Words
    tensor_split: Words
    lora: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


def _gpu_layers(value: object) -> list[int | None]:
    named: dict[str, list[int | None]] = {"auto": [None], "all": [ALL_LAYERS], "-1": [ALL_LAYERS]}
    return [count for word in words(value) for count in named.get(word.lower()) or numbers(word, "-ngl", 0, 99_999)]


def _override_sets(value: Words) -> list[str]:
    """As in llama-bench: `;` joins rules, and `,` separates the sets to try. A comma may also stand in a pattern."""
    texts = [value] if isinstance(value, str) else list(value or [])
    sets = [rules for text in texts for rules in re.sub(r"(=\w+),", "\\1\n", text).split("\n") if rules]
    for rules in sets:
        tensor_overrides(Settings(override_tensor=rules))
    return sets


def tensor_overrides(settings: Settings) -> list[tuple[str, str]]:
    """`-ot` and `-ncmoe` as pairs of a pattern and a buffer type. The first that matches a tensor decides."""
    rules = []
    for rule in filter(None, (settings.override_tensor or "").split(";")):
        pattern, _, buffer = rule.rpartition("=")
        if not pattern or not buffer:
            raise InputError(f"-ot takes PATTERN=BUFFER, such as exps=CPU, not {rule!r}.")
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(f"-ot {pattern!r} is not a regular expression: {error}.") from error
        rules.append((pattern, buffer))
    return rules + [(rf"blk\.{layer}{EXPERT_TENSORS}", "CPU") for layer in range(settings.cpu_moe)]


def server_list(value: object) -> str | None:
    """`--rpc`, with each host as the IPv4 address that the engine would look up: a record holds no host name."""
    found = []
    for word in words(value):
        host, _, port = word.rpartition(":")
        if not re.fullmatch(r"[\w.-]+", host) or not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
            raise InputError(f"--rpc takes HOST:PORT, such as 127.0.0.1:50052 (IPv4 only), not {word!r}.")
        try:
            found.append(f"{socket.gethostbyname(host)}:{int(port)}")
        except (OSError, UnicodeError) as error:
            raise InputError(f"--rpc names the host {host!r}, which was not found. Give its IP address.") from error
    return ",".join(dict.fromkeys(found)) or None


def _device_sets(value: object) -> list[str | None]:
    """As in llama-bench: `/` joins devices, and `,` separates the sets to try."""
    sets: list[str | None] = []
    for word in words(value):
        names = [name.strip() for name in word.split("/")]
        if not all(names) or len({name.lower() for name in names}) < len(names):
            raise InputError(f"-dev takes different devices joined by /, such as RPC0/CUDA0, or none, not {word!r}.")
        sets.append({"auto": None, "none": NO_DEVICES}.get(word.lower(), "/".join(names)))
    return list(dict.fromkeys(sets))


def _splits(value: object) -> list[str | None]:
    """llama-bench's `3/1,1/1`. Lone numbers would all mean the first device, so `3,1` is llama-server's one split."""
    texts = [text.replace(";", "/") for text in words(value)]
    if texts and not any("/" in text or text == "auto" for text in texts):
        texts = ["/".join(texts)]
    for text in texts:
        well_formed = re.fullmatch(r"[0-9]{0,12}\.?[0-9]{1,9}(/[0-9]{0,12}\.?[0-9]{1,9})*", text)
        if text != "auto" and not (well_formed and any(shares_of(text)) and text.count("/") < MOST_DEVICES):
            raise InputError(f"-ts takes a share for each of up to {MOST_DEVICES} devices, such as 3/1, not {text!r}.")
    return list(dict.fromkeys(None if text == "auto" else text for text in texts))


def shares_of(tensor_split: str) -> list[float]:
    return [float(share) for share in tensor_split.split("/")]


def _adapters(value: object) -> tuple[str, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    # A comma separates files, as in llama-server, unless it is part of a file's name.
    texts = [str(each) for each in given if each is not None]
    paths = [Path(name) for text in texts for name in ([text] if _is_file(Path(text)) else words(text))]
    for path in paths:
        if not _is_file(path):
            raise InputError(f"--lora takes an adapter's GGUF file, and there is no file {str(path)!r}.")
    return tuple(dict.fromkeys(map(without_home, paths)))


def _is_file(path: Path) -> bool:
    return os.path.isfile(os.path.expanduser(path))  # noqa: PTH111, PTH113  (these never raise)


def without_home(path: Path) -> str:
    """A full path as `Settings.lora` holds it."""
    path = expanded(path).absolute()
    return f"~/{path.relative_to(Path.home()).as_posix()}" if path.is_relative_to(Path.home()) else str(path)


_PARSERS: dict[str, Callable[[Any], Sequence[object]]] = {
    "context": lambda value: numbers(value, "-c", 0, MAX_TOKENS),
    "threads": lambda value: numbers(value, "-t", 1, 512) or [usable_cores()],
    "batch": lambda value: numbers(value, "-b", 1, 2**17),
    "ubatch": lambda value: numbers(value, "-ub", 1, 2**17),
    "gpu_layers": _gpu_layers,
    "cpu_moe": lambda value: numbers(value, "-ncmoe", 0, 999),
    "override_tensor": _override_sets,
    "cache_type_k": lambda value: choices(value, "-ctk", CACHE_TYPES),
    "cache_type_v": lambda value: choices(value, "-ctv", CACHE_TYPES),
    "flash_attn": lambda value: choices(value, "-fa", {**SWITCH, "auto": "auto", "-1": "auto"}),
    "mmap": lambda value: [word == "on" for word in choices(value, "--mmap", SWITCH)],
    "repack": lambda value: [word == "on" for word in choices(value, "--repack", SWITCH)],
    "parallel": lambda value: numbers(value, "--parallel", 1, 256),
    "threads_batch": lambda value: numbers(value, "-tb", 1, 512),
    "rpc": lambda value: [server_list(value)],
    "devices": _device_sets,
    "split_mode": lambda value: choices(value, "-sm", SPLIT_MODES),
    "tensor_split": _splits,
    "lora": lambda value: [_adapters(value)],
}


def combinations(flags: EngineFlags, default_context: int | None = DEFAULT_CONTEXT) -> list[Settings]:
    if unknown := sorted(set(flags) - set(_PARSERS)):
        raise InputError(f"There is no option {unknown[0]!r}. The engine's options are {', '.join(_PARSERS)}.")
    defaults = Settings(context=default_context)
    values = {name: parse(flags.get(name)) or [getattr(defaults, name)] for name, parse in _PARSERS.items()}
    if words(flags.get("cpu_moe")) and 0 in values["cpu_moe"] and not words(flags.get("gpu_layers")):
        values["gpu_layers"] = [ALL_LAYERS]  # an automatic placement would move experts, and -ncmoe 0 says not to
    limit_combinations(math.prod(map(len, values.values())))
    return [
        msgspec.structs.replace(defaults, **dict(zip(values, chosen, strict=True)))
        for chosen in itertools.product(*values.values())
    ]
