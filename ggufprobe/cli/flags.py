"""Options that several commands share. They arrive as text, and the jobs parse them, for the API too."""

from collections.abc import Callable
from typing import Any

import click

from ggufprobe.cli.output import Command


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def listed(*names: str, metavar: str = "N", help: str) -> Callable[[Command], Command]:
    """An option that may be repeated, or given a comma-separated list."""
    return click.option(*names, multiple=True, metavar=metavar, help=help)


rpc = listed("-rpc", "--rpc", metavar="HOST:PORT,...", help="Also use the devices that these servers lend.")


def engine_flags(context_default: str) -> Callable[[Command], Command]:
    return stacked(
        listed("-c", "--context", "--ctx-size", "context", help=f"Context in tokens.  [default: {context_default}]"),
        listed("-t", "--threads", help="Threads.  [default: the usable physical cores]"),
        listed("-tb", "--threads-batch", help="Threads for prompts.  [default: as -t]"),
        listed("-b", "--batch", "--batch-size", "batch", help="Logical batch.  [default: 2048]"),
        listed("-ub", "--ubatch", "--ubatch-size", "ubatch", help="Micro-batch.  [default: 512]"),
        listed(
            "-ngl", "--gpu-layers", "--n-gpu-layers", "gpu_layers", help="Layers on the GPU.  [default: all that fit]"
        ),
        listed("-ncmoe", "--cpu-moe", "--n-cpu-moe", "cpu_moe", help="Layers whose experts stay in RAM."),
        listed("-ot", "--override-tensor", metavar="RULES", help="PATTERN=BUFFER rules, joined by ';'."),
        rpc,
        listed("-dev", "--device", "devices", metavar="NAMES", help="Devices to use: RPC0/CUDA0, or none."),
        listed("-sm", "--split-mode", metavar="MODE", help="Across devices: none, layer, row or tensor."),
        listed("-ts", "--tensor-split", metavar="SHARES", help="Each device's share: 3/1.  [default: what fits]"),
        listed("--lora", metavar="FILE", help="LoRA adapters, all applied to every model."),
        listed("-ctk", "--cache-type-k", metavar="TYPE", help="Key cache type.  [default: f16]"),
        listed("-ctv", "--cache-type-v", metavar="TYPE", help="Value cache type.  [default: f16]"),
        listed("-fa", "--flash-attn", metavar="MODE", help="Flash attention: on, off or auto.  [default: auto]"),
        click.option("--mmap/--no-mmap", multiple=True, help="Map the file; give both to try both.  [default: mmap]"),
        click.option("--repack/--no-repack", multiple=True, help="Repack weights for the CPU.  [default: repack]"),
    )


parallel = listed("-np", "--parallel", help="Sequences at once.  [default: 1]")
force = click.option("--force", is_flag=True, help="Run even if it does not fit in memory.")
details = click.option("--details", is_flag=True, help="Show all the evidence.")
models = click.argument("models", nargs=-1, required=True, metavar="MODEL...", type=click.Path(readable=False))
