"""A row's speed: predicted on this machine, or the ceiling that another's memory allows."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, InputError, ResourceError
from ggufprobe.jobs.fit.request import Request
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.memory.capacity import IMAGINED_GPU
from ggufprobe.records.memory import RAM
from ggufprobe.records.speed import Phase, Speed
from ggufprobe.speed.prediction import TOKENS, Predictor

USUAL_RAM_BYTES_PER_S = 50 * 10**9  # two channels of DDR4-3200


class Bandwidths(NamedTuple):
    gpu: float = float("inf")
    ram: float = USUAL_RAM_BYTES_PER_S

    def ceiling(self, reads: dict[str, float]) -> float:
        """Tokens a second, if reading were all that a token took."""
        seconds = sum(count / (self.ram if pool == RAM else self.gpu) for pool, count in reads.items())
        return 1 / seconds if seconds else float("inf")


def bandwidths_of(rates: list[int], *, has_gpu: bool) -> Bandwidths:
    """One rate alone is the GPU's, if there is one."""
    if has_gpu:
        return Bandwidths(*rates)
    if len(rates) > 1:
        raise InputError(
            "--bandwidth has a GPU's rate and RAM's, and there is no GPU. Add --vram, or give RAM's alone."
        )
    return Bandwidths(ram=rates[0])


def with_ceilings(row: Sized, bandwidths: Bandwidths) -> Sized:
    speeds = [
        replace(_unmeasured("decode", depth, reads), ceiling_tokens_per_s=bandwidths.ceiling(reads))
        for depth, reads in (row.reads or {}).items()
    ]
    return row._replace(entry=replace(row.entry, speed=speeds))


def with_predictions(row: Sized, predictor: Predictor, phases: list[Phase], was_asked: bool) -> Sized:
    """A speed that cannot be predicted gets a note in its place. The engine's refusal fails one that `was_asked`."""
    entry, settings = row.entry, row.entry.settings
    if entry.error or not settings:
        return row
    if not (row.header and row.placed and row.reads):
        return _noted(row, "Speed is predicted only for a model that writes text a token at a time.")
    if any(tensor.pool == IMAGINED_GPU for tensor in row.placed):
        return _noted(row, "Speed is not predicted for a GPU that is not here. --bandwidth gives its ceiling.")
    header, placed, speeds = row.header, row.placed, []
    tests = [_unmeasured(phase, depth, reads) for depth, reads in row.reads.items() for phase in phases]
    most = header.most_positions
    if too_long := [test for test in tests if test.depth + TOKENS[test.phase] > most]:
        names = ", ".join(test.test for test in too_long)
        row = _noted(row, f"It has positions for only {most:,} tokens, so it cannot run {names}.")
        entry = row.entry
    try:
        for test in tests:
            if test not in too_long:
                rate = predictor.tokens_per_s(header, settings, placed, test.phase, test.depth)
                speeds.append(replace(test, threads=settings.threads_for(test.phase), tokens_per_s=rate))
    except (EngineError, ResourceError) as error:
        note = f"Speed could not be predicted. {str(error).rstrip('.')}."
        return _noted(
            row._replace(entry=replace(entry, speed=speeds), failed=was_asked and isinstance(error, EngineError)), note
        )
    row = row._replace(entry=replace(entry, speed=speeds))
    return row if entry.memory and entry.memory.fits else _noted(row, "The speed is as if it fitted.")


def speed_notes(rows: list[Sized], request: Request, *, has_gpu: bool, chooses: bool) -> Iterator[str]:
    """What was assumed for want of a figure."""
    usual = f"RAM is taken to read {units.size(USUAL_RAM_BYTES_PER_S)}/s"
    fitting = [row for row in rows if row.reads and row.entry.memory and row.entry.memory.fits]
    reads_ram = [row for row in rows if any(RAM in reads for reads in (row.reads or {}).values())]
    if request.bandwidths:
        yield "A ceiling is the speed if reading memory were all that a token took. Real decoding stays below it."
        if has_gpu and len(request.bandwidths) == 1 and reads_ram:
            yield f"{usual}. Give its own rate after the GPU's, as in --bandwidth 360GB/s,80GB/s."
    elif chooses and fitting and not any(row.entry.speed for row in rows):
        way = "--speed predicts it" if request.is_for_this_machine else "--bandwidth gives its ceiling"
        yield f"Speed is not known: {way}." + (f" For the choice, {usual}." if reads_ram else "")


def _unmeasured(phase: Phase, depth: int, reads: dict[str, float]) -> Speed:
    speed, total = Speed(phase, TOKENS[phase], depth, predicted=True), sum(reads.values())
    if phase == "prefill":
        return speed
    return replace(speed, bytes_per_token=round(total), device_share=1 - reads.get(RAM, 0) / total)


def _noted(row: Sized, note: str) -> Sized:
    return row._replace(entry=replace(row.entry, notes=[*row.entry.notes, note]))
