"""Rounds each group of tensors in turn, and measures the KL, within a time.

A round probes every group on a few new windows. Each result is kept with the time that it took, and kept results count
towards the limit as new ones do. So the same command comes to the same end, whether it is repeated or resumed.
"""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, Step
from ggufprobe.base.result_cache import ResultCache, key_of
from ggufprobe.engine.sampled_odds import OddsSample
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import role_of
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.jobs.quantizing.reference import Reference
from ggufprobe.quantize.calibration import FIRST_SCORED, WINDOW_TOKENS, Calibration
from ggufprobe.quantize.groups import Group, groupings, outlier, probe_type, probing_s
from ggufprobe.quantize.imatrix import Imatrix
from ggufprobe.quantize.layouts import KINDS, Shapes, is_rounded
from ggufprobe.quantize.prober import STARTS, Change, Prober
from ggufprobe.records.mixing import Sensitivity, group_name

DEFAULT_SECONDS = 900
COLLECTING_SHARE = 1 / 3  # of the time, where an importance matrix is collected too
ROUND_WINDOWS = 2
GPU_ROUND_WINDOWS = 8  # there the rounding takes longer than the pass
MOST_WINDOWS = 16
MOST_NOISY_BANDS = 4  # one tensor's KL would be lost in a quantized reference's own noise
BANDS_SHARE = 0.8  # of the time: the rest is for halving the bands that stand out
SPARE_SHARE = 1.1  # a round that is begun is finished, so it must clearly fit


class Changes(NamedTuple):
    """What to put in the place of the reference's tensors."""

    file: ModelFile
    by_name: dict[str, Change]
    key: str


def rounding_changes(shapes: Shapes, imatrix: Imatrix | None) -> Changes:
    values = imatrix.values if imatrix else {}
    by_name = {name: Change(each, probe_type(each), values.get(name)) for name, each in shapes.tensors.items()}
    return Changes(shapes.file, by_name, key_of("rounded", imatrix.key if imatrix else None))


class _Survey(NamedTuple):
    used: list[str]  # the tensors that reading a text reaches
    starts: list[int]
    pass_s: float
    seconds: float


class _Result(NamedTuple):
    window_means: list[float]
    seconds: float


class Probes:
    def __init__(
        self, reference: Reference, text: Calibration, changes: Changes, cache: ResultCache, progress: Progress
    ) -> None:
        self._reference, self._changes, self._cache, self._progress = reference, changes, cache, progress
        self._layers = reference.file.count("block_count") or 1
        windows = text.windows()[:MOST_WINDOWS]
        size = GPU_ROUND_WINDOWS if reference.settings.gpu_layers else ROUND_WINDOWS
        self._rounds = [windows[at : at + size] for at in range(0, len(windows), size)]
        self._noisy = is_rounded(reference.file)
        self._read: int | None = None  # the round whose windows the prober holds
        self._results: dict[Group, list[_Result]] = {}  # one for each round
        self._spent_s = self._end_s = 0.0
        self.rounds_done = 0
        self.reused = True
        self.notes = [_noise_note(reference.file)] if self._noisy else []

    @property
    def tokens(self) -> int:
        return sum(map(len, self._rounds[: self.rounds_done])) * (WINDOW_TOKENS - 1 - FIRST_SCORED)

    def measure(self, seconds: float, after_round: Callable[[], None] = lambda: None) -> None:
        survey = self._survey()
        groups, round_s = self._finest_within(seconds - survey.seconds, survey)
        self._spent_s = survey.seconds
        if self._spent_s + round_s > seconds:
            self.notes.append("--time was too short even for one group of each role, and those were measured anyway.")
        for number in range(len(self._rounds)):
            fitting = int((seconds - self._spent_s) / (SPARE_SHARE * round_s))
            if number and fitting < 1 and not self._is_kept(groups, number):
                break
            self._end_s = self._spent_s + round_s * max(1, min(fitting, len(self._rounds) - number))
            for group in groups:
                result = self._probe(group, number)
                self._results.setdefault(group, []).append(result)
            if number == 0:
                self._split_outliers(seconds)
            groups = list(self._results)
            round_s, self.rounds_done = sum(found[-1].seconds for found in self._results.values()), number + 1
            after_round()

    def klds_in(self, wanted: Sequence[tuple[Tensor, TensorType]]) -> dict[tuple[str, TensorType], float]:
        """Single tensors' KL in other types, on the windows of `rows`."""
        means = defaultdict[tuple[str, TensorType], list[float]](list)
        for number, (tensor, kind) in itertools.product(range(self.rounds_done), wanted):
            means[tensor.name, kind] += self._probe(Group(role_of(tensor.name), (tensor,)), number, kind).window_means
        return {key: max(0.0, statistics.fmean(found)) for key, found in means.items()}

    def _split_outliers(self, seconds: float) -> None:
        """One tensor can cost ten times what its neighbours do, and they should not be kept precise for it."""
        while group := outlier(
            {each: statistics.fmean(found[0].window_means) for each, found in self._results.items()}
        ):
            halves = group.halves()
            if self._spent_s + 2 * self._results[group][0].seconds > seconds and not self._is_kept(halves, 0):
                return
            found = {half: [self._probe(half, 0)] for half in halves}
            self._results = {each: old for each, old in self._results.items() if each != group} | found

    def rows(self) -> list[Sensitivity]:
        """Worst first. All are on the same windows, so a round that was cut short counts only if it is the first."""
        rows = [
            self._row(group, [mean for result in found[: max(1, self.rounds_done)] for mean in result.window_means])
            for group, found in self._results.items()
        ]
        return sorted(rows, key=lambda row: -row.kld)

    def rounds(self) -> list[list[list[int]]]:
        """The windows of each finished round."""
        return self._rounds[: self.rounds_done]

    def samples(self, number: int) -> list[OddsSample]:
        """Runs the reference on a round's windows."""
        self.reused, self._read = False, number
        return self._reference.call(Prober.read, self._rounds[number])

    def _row(self, group: Group, means: list[float]) -> Sensitivity:
        changes = [self._changes.by_name[name] for name in group.names]
        saved = sum(tensor.bytes for tensor in group.tensors) - sum(c.kind.size_of(c.tensor.weights) for c in changes)
        kld = max(0.0, statistics.fmean(means))
        return Sensitivity(
            tensors=group.names,
            kld=kld,
            bytes=saved,
            role=group.role,
            layers=group.layers,
            types=sorted({change.kind.name for change in changes}),
            weights=group.weights,
            kld_per_byte=kld / saved if saved > 0 else None,
            window_means=means,
        )

    def _survey(self) -> _Survey:
        key = key_of("survey", STARTS, self._reference.key, self._reference.settings, self._rounds[0])
        if not (survey := self._cache.get(key, _Survey)):
            self._progress(Step("Running the reference"))
            start = time.monotonic()
            used = self._reference.call(Prober.used_tensors)
            starts = self._reference.call(Prober.skippable, self._rounds[0][0])
            ready = time.monotonic()
            self.samples(0)
            survey = _Survey(used, starts, time.monotonic() - ready, time.monotonic() - start)
            self._cache.put(key, survey)
        return survey

    def _finest_within(self, seconds: float, survey: _Survey) -> tuple[list[Group], float]:
        """The groups, and the time of a round of them."""
        wanted = self._changes.by_name.keys() & survey.used
        if not wanted:
            raise InputError(f"{self._changes.file.name} rounds no tensor that the model uses. Give a smaller file.")
        if unused := len(self._changes.by_name) - len(wanted):
            self.notes.append(f"Not measured: {units.counted(unused, 'tensor')} that reading a text does not use.")
        tensors = [each for each in self._reference.file.tensors if each.name in wanted]
        pass_s = 2 * survey.pass_s if self._noisy else survey.pass_s
        for groups in groupings(tensors, self._layers, MOST_NOISY_BANDS if self._noisy else self._layers):
            round_s = probing_s(groups, pass_s, survey.starts, self._layers, self._reference.threads)
            has_bands = any(len(group.layers) > 1 for group in groups)
            if round_s <= seconds * (BANDS_SHARE if has_bands else 1) or self._is_kept(groups, 0):
                break
        return groups, round_s

    def _key(self, group: Group, number: int, kind: TensorType | None = None) -> str:
        return key_of("probe", STARTS, self._reference.key, self._changes.key, group.names, self._rounds[number], kind)

    def _is_kept(self, groups: list[Group], number: int) -> bool:
        return all(self._cache.get(self._key(group, number), _Result) for group in groups)

    def _probe(self, group: Group, number: int, kind: TensorType | None = None) -> _Result:
        """`kind` takes the place of the changes' own types."""
        text = f"Rounding {group_name(group.role, group.layers)} (round {number + 1})"
        self._progress(Step(text, min(1, self._spent_s / self._end_s), max(0, self._end_s - self._spent_s)))
        if not (result := self._cache.get(self._key(group, number, kind), _Result)):
            start = time.monotonic()
            if self._read != number:
                self.samples(number)
            usual = (self._changes.by_name[name] for name in group.names)
            changes = [each._replace(kind=kind or each.kind) for each in usual]
            means = self._reference.call(Prober.probe, self._changes.file, changes)
            if self._noisy:
                # Quantized products round their inputs, so any change at all sends the later layers another way.
                same_values = Change(group.tensors[0], KINDS["F16"], None)
                noise = self._reference.call(Prober.probe, self._reference.file, [same_values])
                means = [mean - floor for mean, floor in zip(means, noise, strict=True)]
            result = _Result(means, time.monotonic() - start)
            self._cache.put(self._key(group, number, kind), result)
        self._spent_s += result.seconds
        return result


def _noise_note(file: ModelFile) -> str:
    return (
        f"The reference is {file.label or 'quantized'}, not the original weights. Its own noise was measured and taken "
        "off each figure, and layers are grouped to stand out from it, so the small figures are rough."
    )
