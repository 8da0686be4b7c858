"""Options as people type them: lists, ranges, sizes and engine flags. The commands and the API share these rules."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

import msgspec

from ggufprobe.errors import InputError
from ggufprobe.host.facts import usable_cores
from ggufprobe.records.settings import Settings

DEFAULT_CONTEXT = 4096
MAX_TOKENS = 2**24
MAX_COMBINATIONS = 1000
CACHE_TYPES = ["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"]
SWITCH = {"on": "on", "1": "on", "true": "on", "off": "off", "0": "off", "false": "off"}
EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"  # what llama.cpp's -ncmoe keeps in RAM

Numbers = int | str | Sequence[int | str] | None
Words = str | Sequence[str] | None
Switch = bool | str | Sequence[bool | str] | None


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


def words(value: object) -> list[str]:
    """One value, a comma-separated list, or a sequence of either."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [word for item in value for word in words(item)]
    return [word.strip() for word in str(value).split(",") if word.strip()]


def numbers(value: object, flag: str, least: int, most: int) -> list[int]:
    """llama-bench's lists and ranges: `1,2,4`, `1-8`, `0-4096+1024`, `1-16*2`."""
    found: list[int] = []
    for word in words(value):
        match = re.fullmatch(r"(-?\d{1,12})(?:-(\d{1,12})(?:([+*])(\d{1,12}))?)?", word)
        if not match:
            raise InputError(
                f"{flag} takes whole numbers, lists or ranges such as 1,2,4 or 1-8 or 1-16*2, not {word!r}."
            )
        number, last, step = int(match[1]), int(match[2] or match[1]), int(match[4] or 1)
        if not least <= number <= last <= most:
            raise InputError(f"{flag} must be from {least:,} to {most:,}, with a range running upward, not {word}.")
        while number <= last:
            found.append(number)
            number = number * step if match[3] == "*" else number + step
            if number <= found[-1] or len(found) > MAX_COMBINATIONS:
                raise InputError(f"{flag} {word} must end within {MAX_COMBINATIONS:,} values. Use a larger step.")
    return list(dict.fromkeys(found))


def choices(value: object, flag: str, allowed: Sequence[str] | dict[str, str]) -> list[str]:
    meanings = allowed if isinstance(allowed, dict) else {word: word for word in allowed}
    for word in words(value):
        if word.lower() not in meanings:
            raise InputError(f"{flag} takes {', '.join(dict.fromkeys(meanings.values()))}, not {word!r}.")
    return list(dict.fromkeys(meanings[word.lower()] for word in words(value)))


def byte_count(value: int | float | str | None, flag: str) -> int | None:
    """`16GB` is decimal and `16GiB` binary. A bare number is bytes."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i)?)?(b)?(?:/s)?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{flag} takes a size above zero such as 16GB or 8GiB, not {value!r}.")
    if not match[2] and not match[4] and float(match[1]) < 10_000:
        raise InputError(f"{flag} {value} has no unit. Write {value}GB, {value}GiB or {value}MB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def within(value: float | None, flag: str, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{flag} must be from {least:,} to {most:,}, not {value}.")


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


def limit_combinations(count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise InputError(f"That makes {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Shorten a list.")
