"""`demo`: `compare` on a small real model that it fetches and quantizes."""

from typing import Any

from ggufprobe import options
from ggufprobe.demo_model import SIZES, demo_file
from ggufprobe.jobs.compare import compare
from ggufprobe.progress import Progress, silent
from ggufprobe.records.record import Record


def demo(*, size: str = "135M", formats: options.Words = None, progress: Progress = silent, **more: Any) -> Record:
    """Takes `compare`'s options too."""
    chosen = options.choices(size, "--size", {each.lower(): each for each in SIZES})
    return compare(demo_file(chosen[0], progress), formats=formats or "Q8_0,Q4_K_M", progress=progress, **more)
