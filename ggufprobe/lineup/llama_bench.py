"""Reads what llama-bench writes with `-o json` or `-o jsonl`."""

import os
import re
from collections import defaultdict
from pathlib import PureWindowsPath

import msgspec

from ggufprobe.base.errors import InputError
from ggufprobe.base.units import counted
from ggufprobe.lineup.noise import with_interval
from ggufprobe.lineup.runs import MeasuredSpeed, Run, is_rate, settings_as_text
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.lineup import Source
from ggufprobe.records.machine import Engine, Machine
from ggufprobe.records.speed import Speed
from ggufprobe.records.store import decoded

# The keys that the record has another name for.
RENAMED = {
    "n_batch": "batch",
    "n_ubatch": "ubatch",
    "n_gpu_layers": "gpu_layers",
    "n_cpu_moe": "cpu_moe",
    "tensor_buft_overrides": "override_tensor",
    "type_k": "cache_type_k",
    "type_v": "cache_type_v",
    "use_mmap": "mmap",
    "backends": "backend",
}
KEPT = [
    *["repack", "load_mode", "lazy_mode", "cpu_mask", "cpu_strict", "poll", "devices", "split_mode", "main_gpu"],
    *["tensor_split", "no_kv_offload", "no_op_offload", "no_host"],
]
# An object with no other inside it, as each result is. Log lines may stand before, between and after them.
_FLAT_OBJECT = re.compile(r'\{(?=\s*")(?:[^{}"]++|"(?:[^"\\\n]++|\\.)*+")*+\}')


class Result(msgspec.Struct):
    """The keys that are read by type. Those with a default came in later builds, or can be done without."""

    model_filename: str
    model_size: int
    model_n_params: int
    n_prompt: int
    n_gen: int
    avg_ts: float
    samples_ts: list[float] = []
    n_depth: int = 0
    n_threads: int | None = None
    flash_attn: bool | int | None = None
    embeddings: bool | int = False
    model_type: str = ""
    build_commit: str = ""
    cpu_info: str = ""
    gpu_info: str = ""
    test_time: str | None = None


def is_llama_bench(text: str) -> bool:
    # Inside a JSON string these quotes would be escaped, so no prompt or answer in a record can match.
    return '"avg_ts"' in text and not re.search(r'"schema"\s*:\s*-?\d', text)


def parse_runs(text: str, path: str | os.PathLike[str], label: str) -> list[Run]:
    """One run for each machine and build in the file, which may have been appended to."""
    builds: dict[tuple[str, str, str], list[tuple[Result, dict[str, object]]]] = defaultdict(list)
    finished = [found for found in _FLAT_OBJECT.findall(text) if '"avg_ts"' in found]
    for found in finished:
        result = decoded(found, Result, path)
        builds[result.build_commit, result.cpu_info, result.gpu_info].append((result, decoded(found, dict, path)))
    if not builds:
        raise InputError(f"{path} is damaged: it holds no whole result of llama-bench. Check that the run ended well.")
    problems = _losses(text, len(finished))
    return [
        _run(results, label if len(builds) == 1 else f"{label} {commit}", problems)
        for (commit, *_), results in builds.items()
    ]


def _losses(text: str, finished: int) -> list[str]:
    if (broken := text.count('"model_filename"') - finished) > 0:
        return [f"left out {counted(broken, 'result')} that the file holds only in part."]
    # llama-bench gives each bracket of its list a line, and writes the last only if every test ran.
    if len(re.findall(r"\[\r?$", text, re.MULTILINE)) > len(re.findall(r"^[ \t]*\]", text, re.MULTILINE)):
        return ["llama-bench stopped early, so later tests are missing."]
    return []


def _run(results: list[tuple[Result, dict[str, object]]], label: str, problems: list[str]) -> Run:
    first = results[0][0]
    machine = Machine(
        processor=first.cpu_info or None,
        gpus=[first.gpu_info] if first.gpu_info else [],
        engine=Engine(f"llama-bench {first.build_commit}".strip()),
    )
    speeds = [
        _speed(result, keys)
        for result, keys in results
        if max(result.n_prompt, result.n_gen) > 0 and not result.embeddings and is_rate(result.avg_ts)
    ]
    skipped = len(results) - len(speeds)
    notes = [f"left out {skipped} of {len(results)} results, which time embeddings or hold no speed."]
    source = Source(label, "llama-bench", first.test_time, machine=machine)
    return Run(source, speeds, problems + notes if skipped else problems, complete=not problems)


def _speed(result: Result, keys: dict[str, object]) -> MeasuredSpeed:
    values = {RENAMED.get(key, key): keys.get(key) for key in [*RENAMED, *KEPT]}
    if result.flash_attn is not None:
        values["flash_attn"] = "auto" if result.flash_attn < 0 else bool(result.flash_attn)
    if values["backend"] == "CPU":  # it writes the layers asked for, even with no GPU to take them
        values["gpu_layers"] = 0
    # Of "llama 7B Q4_0", only the format: builds differ in what they call the architecture and the size.
    format_name = result.model_type.split(" ", 2)[-1]
    return MeasuredSpeed(
        model=PureWindowsPath(result.model_filename).name.removesuffix(".gguf"),  # splits at either slash
        file=FileFacts(tensor_bytes=result.model_size, weights=result.model_n_params, label=format_name),
        speed=_test(result),
        rate=with_interval(result.avg_ts, list(filter(is_rate, result.samples_ts))),
        settings=settings_as_text(values),
        threads=result.n_threads,
    )


def _test(result: Result) -> Speed:
    if result.n_gen <= 0:
        return Speed("prefill", result.n_prompt, result.n_depth)
    if result.n_prompt <= 0:
        return Speed("decode", result.n_gen, result.n_depth)
    return Speed("both", result.n_gen, result.n_depth, prompt_tokens=result.n_prompt)
