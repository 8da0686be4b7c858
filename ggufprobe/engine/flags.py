"""The engine's flags as people type them, and the settings that they stand for."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import msgspec

from ggufprobe.base.errors import InputError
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
from ggufprobe.records.settings import Settings

DEFAULT_CONTEXT = 4096
CACHE_TYPES = ["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"  # what llama.cpp's -ncmoe keeps in RAM


class EngineFlags(TypedDict, total=False):
    """Each takes one value or several, and every combination runs."""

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


def _gpu_layers(value: object) -> list[int | None]:
    named: dict[str, list[int | None]] = {"auto": [None], "all": [999], "-1": [999]}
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
}


def combinations(flags: EngineFlags, default_context: int | None = DEFAULT_CONTEXT) -> list[Settings]:
    if unknown := sorted(set(flags) - set(_PARSERS)):
        raise InputError(f"There is no option {unknown[0]!r}. The engine's options are {', '.join(_PARSERS)}.")
    defaults = Settings(context=default_context)
    values = {name: parse(flags.get(name)) or [getattr(defaults, name)] for name, parse in _PARSERS.items()}
    limit_combinations(math.prod(map(len, values.values())))
    return [
        msgspec.structs.replace(defaults, **dict(zip(values, chosen, strict=True)))
        for chosen in itertools.product(*values.values())
    ]
