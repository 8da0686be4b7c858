"""What can spoil a measurement, and what to do about it."""

import statistics
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

from ggufprobe.base import units
from ggufprobe.host import system
from ggufprobe.records.machine import Machine
from ggufprobe.records.speed import Speed

OTHER_CORES = 0.2
DRIFT = 0.15
STEADY = 0.03
LIKE_DEPTH = 128


class LoadWatch:
    """Processor time that was not ours, and swapping, between its creation and `warnings`."""

    def __init__(self) -> None:
        self._start, self._foreign_s, self._swapped = time.monotonic(), _foreign_seconds(), system.swapped_in_bytes()

    def warnings(self, threads: int, machine: Machine, *, judge_load: bool = True) -> Iterator[str]:
        elapsed_s = time.monotonic() - self._start
        others = (_foreign_seconds() - self._foreign_s) / elapsed_s
        spare = max(0, (machine.usable_cores or threads) - threads)
        if judge_load and elapsed_s > 1 and others > spare + OTHER_CORES * max(1, threads / 4):
            yield f"Other work used {others:.1f} cores during the timing, so speeds are low. Stop it and run again."
        if (swapped := system.swapped_in_bytes() - self._swapped) > 2**24:
            yield f"The system swapped {units.size(swapped)} during the timing. Close programs or lower -c."


def _foreign_seconds() -> float:
    """Busy time on our processors, a hypervisor's share included, less our own and our workers'."""
    times = psutil.cpu_times(percpu=True)
    fields = ("user", "nice", "system", "steal")
    busy = sum(
        getattr(times[cpu], name, 0) for cpu in system.allowed_processors() if cpu < len(times) for name in fields
    )
    for process in (psutil.Process(), *psutil.Process().children()):
        with suppress(psutil.Error):
            busy -= sum(process.cpu_times()[:4])  # the last two are of children that have ended
    return float(busy)


def row_warnings(row: Speed, machine: Machine) -> Iterator[str]:
    if row.rejected_samples:
        yield f"{row.test}: {units.counted(row.rejected_samples, 'sample')} faster than memory allows, left out."
    if (drift := _drift(row)) and abs(drift) > DRIFT:
        yield f"{row.test} drifted by {drift:+.0%} during the run. Let the machine cool, and stop other work."
    if row.phase != "decode" or not row.samples:
        return
    if row.bound == "disk":
        yield f"{row.test} read weights from disk for each token. Free memory, or take a smaller file."
    elif (faults := sum(sample.major_faults or 0 for sample in row.samples)) > len(row.samples):
        yield f"{row.test} waited for {faults:,} page faults. Free memory, or try --no-mmap."
    if row.ceiling_share and row.ceiling_share > 1:
        cached = (row.bytes_per_token or 0) < 4 * sum(machine.cache_bytes.values())
        why = "part of the model runs from the processor's cache" if cached else "the probe is a floor, and varies"
        yield f"{row.test} passes 100% of the ceiling: {why}."


def _drift(row: Speed) -> float | None:
    """The change in speed from the first third of the samples to the last. None if they are too few to show one."""
    # Deeper tokens are slower by nature, so only like depths are compared.
    like = [each for each in row.samples if each.depth - row.depth < (LIKE_DEPTH if row.phase == "decode" else 1)]
    speeds = [sample.tokens / sample.seconds for sample in like]
    if not (third := len(speeds) // 3):
        return None
    change = statistics.median(speeds[-third:]) / statistics.median(speeds[:third]) - 1
    if third >= 4:
        return change
    if row.phase == "decode":
        return None
    # A prompt has few samples, each a long one. One slow one is only a burst of other work, so it takes two.
    stayed_slower = max(speeds[-max(2, third) :]) < (1 - STEADY) * min(speeds[:third])
    return change if stayed_slower else None


def thread_warning(threads: int, machine: Machine) -> str | None:
    limit = min(machine.cpu_quota_cores or threads, len(system.allowed_processors()))
    if threads <= max(1, limit):
        return None
    return f"{threads} threads wait for the {limit:g} cores allowed here. Use -t {machine.usable_cores}."
