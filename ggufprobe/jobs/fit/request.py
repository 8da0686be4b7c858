"""`fit`'s options, parsed and checked before any work."""

import os
import re
from typing import NamedTuple

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.options import Numbers, Words
from ggufprobe.memory.arithmetic import WeightCount, weight_count
from ggufprobe.records.settings import Settings
from ggufprobe.sources.locate import ModelName


class Request(NamedTuple):
    names: list[str]  # of files, folders and repositories
    counts: dict[str, WeightCount]
    settings: list[Settings]
    formats: list[str]
    ram_bytes: int | None
    vram_bytes: int | None
    bandwidths: list[int]
    mmproj: ModelName | None
    no_mmproj: bool
    speed: bool | None
    depths: list[int]

    @property
    def is_for_this_machine(self) -> bool:
        return not (self.ram_bytes or self.vram_bytes or self.bandwidths)

    @property
    def names_a_collection(self) -> bool:
        return any(
            re.fullmatch(r"hf:(//)?[^/:]+/[^/:]+/?", name) or os.path.isdir(os.path.expanduser(name))  # noqa: PTH111, PTH112
            for name in self.names
        )


def parse(
    names: list[str],
    settings: list[Settings],
    *,
    formats: Words,
    memory: int | str | None,
    ram: int | str | None,
    vram: int | str | None,
    bandwidth: Numbers,
    mmproj: ModelName | None,
    no_mmproj: bool,
    speed: bool | None,
    depth: Numbers,
) -> Request:
    if not names:
        raise InputError("No model was named. Give a GGUF file, a remote name, or a number of weights such as 7B.")
    if memory is not None and ram is not None:
        raise InputError("--memory is another name for --ram. Give one of them.")
    if mmproj is not None and no_mmproj:
        raise InputError("Give --mmproj or --no-mmproj, not both.")
    counts = {name: count for name in names if not os.path.lexists(name) and (count := weight_count(name))}
    request = Request(
        names=[name for name in names if name not in counts],
        counts=counts,
        settings=settings,
        formats=options.words(formats),
        ram_bytes=options.byte_count(ram, "--ram") or options.byte_count(memory, "--memory"),
        vram_bytes=options.byte_count(vram, "--vram"),
        bandwidths=[rate for word in options.words(bandwidth) if (rate := options.byte_count(word, "--bandwidth"))],
        mmproj=mmproj,
        no_mmproj=no_mmproj,
        speed=speed,
        depths=options.numbers(depth, "-d", 0, options.MAX_TOKENS),
    )
    options.limit_combinations(len(settings) * max(1, len(request.formats)) * max(1, len(request.depths)))
    if len(request.bandwidths) > 2:
        raise InputError("--bandwidth takes one rate, or the GPU's and then RAM's, such as 360GB/s,50GB/s.")
    if speed and request.bandwidths:
        raise InputError("--speed is for this machine, and --bandwidth for another. Give one of them.")
    if counts and (mmproj is not None or settings[0].lora):
        flag = "--lora" if settings[0].lora else "--mmproj"
        raise InputError(
            f"{flag} goes with a file, and {next(iter(counts))} is only a size. Give a file or an hf: name."
        )
    if counts and (speed or (request.depths and request.bandwidths)):
        flag = "--speed" if speed else "-d"
        raise InputError(
            f"{flag} needs a model's shapes, and {next(iter(counts))} is only a size. Give a file or an hf: name."
        )
    return request
