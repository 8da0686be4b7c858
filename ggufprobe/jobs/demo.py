"""`demo`: `compare` on a small real model that it fetches and quantizes."""

from typing import Any

from ggufprobe.base import options
from ggufprobe.base.progress import Progress, silent
from ggufprobe.jobs.compare.command import compare
from ggufprobe.records.record import Record
from ggufprobe.sources.demo_model import SIZES, demo_file


def demo(*, size: str = "135M", formats: options.Words = None, progress: Progress = silent, **more: Any) -> Record:
    """Takes `compare`'s options too."""
    chosen = options.choices(size, "--size", {each.lower(): each for each in SIZES})
    return compare(demo_file(chosen[0], progress), formats=formats or "Q8_0,Q4_K_M", progress=progress, **more)
