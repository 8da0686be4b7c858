"""Which of several files to run, from their sizes and speeds alone."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from ggufprobe.base import units
from ggufprobe.base.shell import quoted, quoted_path
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.jobs.fit.speeds import Bandwidths
from ggufprobe.records.names import short_names
from ggufprobe.records.record import Recommendation

READING_SPEED = 10  # tokens a second
CEILING_SHARE = 2 / 3  # about what decoding reaches of it
SAME_SPEED = 0.85  # of the fastest: closer than this, a prediction cannot tell two files apart
SOUND_BITS = 4  # below this, quality falls too quickly to be given up for speed alone
USABLE_BITS = 3  # below this, a few layers in RAM cost less than the lost quality does
SAME_BITS = 0.97
FULL_BITS = 16  # models are published with this many, so more adds nothing

_ON_GPU = "fits wholly on the GPU"
_WHERE = {
    "all on the GPU": "wholly on the GPU",
    "experts in RAM": "on the GPU with experts in RAM",
    "RAM only": "in RAM",
    "split": "split between the GPU and RAM",
}


class _Option(NamedTuple):
    """A row that fits."""

    row: Sized
    weights: int
    bits: float
    tokens_per_s: float
    well_placed: bool  # where there is a GPU, every layer is on it

    @property
    def precision(self) -> tuple[float, float, float, int]:
        """A format is no more precise than its source. Of equals, the smaller file and the longer context win."""
        source = min(self.row.source.bits_per_weight if self.row.source else FULL_BITS, FULL_BITS)
        return min(self.bits, source), -round(self.bits, 1), source, self.row.asked.context or 0


class _Choice(NamedTuple):
    option: _Option
    rank: int  # 0 if it runs well, and higher for each thing that it gives up
    why: str


def recommend(rows: list[Sized], *, has_gpu: bool) -> Recommendation:
    """Of several models, it takes the largest among those that run best."""
    names = short_names([row.entry.name for row in rows])
    assumed = _assumed_bandwidths(rows)
    options = [option for row in rows if (option := _option(row, has_gpu, assumed))]
    if not options:
        sized = any(row.entry.memory and row.entry.memory.fits is False for row in rows)
        return Recommendation(None, "None of these fits." if sized else "The engine could size none of these.")
    first = _best(options)
    others = [each for each in options if each.row is not first.option.row]
    siblings = [each for each in others if each.row.model == first.option.row.model]
    # The other real choice is a smaller file or, after a coarse one, a sound one that runs more slowly.
    smaller = [each for each in siblings if each.bits < SAME_BITS * first.option.bits]
    sound = [each for each in siblings if each.bits >= SOUND_BITS] if first.option.bits < SOUND_BITS else []
    second = _best(sound or smaller or siblings or others).option if others else None

    reason = f"{names[first.option.row.entry.name]} is {first.why}: {_described(first.option)}."
    if (count := len({row.model for row in rows})) > 1:
        reason += f" Of the {count} different models here, it is the largest that runs this well."
    if first.option.bits < SOUND_BITS <= max(each.bits for each in options):
        reason += f" Quality falls quickly below {SOUND_BITS} bits."
    if second:
        reason += f" Runner-up: {names[second.row.entry.name]}, {_described(second)}."
    finalists = [first.option.row, *([second.row] if second and siblings else [])]
    return Recommendation(
        first.option.row.entry.name, reason, second.row.entry.name if second else None, _compare(rows, finalists)
    )


def _assumed_bandwidths(rows: list[Sized]) -> Bandwidths:
    """For a file whose speed is not known. Where others' was predicted, a usual machine's would favour it over them."""
    rates = [
        speed.tokens_per_s.value * speed.bytes_per_token / CEILING_SHARE
        for row in rows
        for speed in row.entry.speed
        if speed.tokens_per_s and speed.bytes_per_token and not speed.device_share
    ]
    return Bandwidths(ram=statistics.median(rates)) if rates else Bandwidths()


def _option(row: Sized, has_gpu: bool, assumed: Bandwidths) -> _Option | None:
    entry, facts = row.entry, row.entry.file
    if not (entry.memory and entry.memory.fits and facts and facts.weights and facts.bits_per_weight):
        return None
    decode = next((each for each in entry.speed if each.phase == "decode"), None)
    if decode and decode.tokens_per_s:
        speed = decode.tokens_per_s.value
    elif decode and decode.ceiling_tokens_per_s:
        speed = CEILING_SHARE * decode.ceiling_tokens_per_s
    else:
        speed = CEILING_SHARE * assumed.ceiling(next(iter(row.reads.values())) if row.reads else {})
    well_placed = not has_gpu or entry.placement in ("all on the GPU", "experts in RAM")
    return _Option(row, facts.weights, facts.bits_per_weight, speed, well_placed)


def _best(options: list[_Option]) -> _Choice:
    by_model = defaultdict(list)
    for option in options:
        by_model[option.row.model].append(option)
    return min(map(_best_of_model, by_model.values()), key=lambda each: (each.rank, -each.option.weights))


def _best_of_model(options: list[_Option]) -> _Choice:
    well_placed = [each for each in options if each.well_placed]
    rank = 0 if well_placed else 3
    candidates = well_placed or options
    sound = [each for each in candidates if each.bits >= SOUND_BITS]
    if not sound:
        best = _most_precise(candidates)
        usable = [each for each in options if each.bits >= USABLE_BITS and each.tokens_per_s >= READING_SPEED]
        if best.bits < USABLE_BITS and usable:
            return _among_fastest(usable, rank + 2, USABLE_BITS, _ON_GPU)
        where = _WHERE[best.row.entry.placement or "RAM only"] if well_placed else "at all"
        return _Choice(best, rank + 2, f"the most precise file that fits {where}")
    # A split file's speed is not guessed at: the GPU's own part of the time would be left out.
    fast = [each for each in sound if each.tokens_per_s >= READING_SPEED and (well_placed or each.row.entry.speed)]
    if fast:
        return _Choice(_most_precise(fast), rank, "the most precise file that runs well")
    lack = f"is likely to reach {READING_SPEED} tokens/s" if well_placed else _ON_GPU
    return _among_fastest(sound, rank + 1, SOUND_BITS, lack)


def _among_fastest(options: list[_Option], rank: int, bits: int, lack: str) -> _Choice:
    fastest = max(each.tokens_per_s for each in options)
    best = _most_precise([each for each in options if each.tokens_per_s >= SAME_SPEED * fastest])
    return _Choice(best, rank, f"the best of the fastest files with {bits} bits or more, since none of those {lack}")


def _most_precise(options: list[_Option]) -> _Option:
    return max(options, key=lambda each: each.precision)


def _described(option: _Option) -> str:
    entry = option.row.entry
    assert entry.file and entry.placement
    size = units.size(entry.file.bytes or entry.file.tensor_bytes)
    text = f"{size}, {option.bits:.2f} bits a weight, {_WHERE[entry.placement]}"
    decode = next((each for each in entry.speed if each.phase == "decode"), None)
    if decode and decode.tokens_per_s:
        return f"{text}, at about {units.figure(decode.tokens_per_s.value, 2)} tokens/s"
    if decode:
        return f"{text}, at up to {units.figure(decode.ceiling_tokens_per_s, 2)} tokens/s"
    return text


def _compare(rows: list[Sized], finalists: list[Sized]) -> str | None:
    """The command that scores the finalists against the most precise file of their model."""
    first = finalists[0]
    if not first.source or first.source.kind != "model":
        return None
    if first.recipe:
        recipes = dict.fromkeys(row.recipe for row in finalists if row.recipe and row.source is first.source)
        return f"ggufprobe compare {_typed(first.source)} --formats {quoted(','.join(recipes))}"
    files = [row.source for row in rows if row.source and row.model == first.model and not row.entry.error]
    reference = max(files, key=lambda file: (min(file.bits_per_weight, FULL_BITS), -round(file.bits_per_weight, 1)))
    words = dict.fromkeys(_typed(file) for file in (reference, *(row.source for row in finalists)) if file)
    return f"ggufprobe compare {' '.join(words)}" if len(words) > 1 else None


def _typed(file: ModelFile) -> str:
    is_named = file.source_name.lower().startswith(("hf:", "ollama:", "http://", "https://"))
    return quoted_path(file.path) if file.path and not is_named else quoted(file.source_name)
