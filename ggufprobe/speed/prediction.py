"""A model's speed from its header: the engine runs a few of its layers, and their time is scaled to them all."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

from msgspec.structs import replace

from ggufprobe.base import intervals, units
from ggufprobe.base.errors import EngineError, ResourceError
from ggufprobe.base.estimate import Estimate
from ggufprobe.engine.dry_run import Placed
from ggufprobe.engine.made_up_weights import write_made_up
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.roles import role_of
from ggufprobe.host.bandwidth import cache_bytes
from ggufprobe.records.machine import Machine
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase
from ggufprobe.speed.excerpt import LEAST_VOCABULARY, Excerpt, Layers
from ggufprobe.speed.stretches import OUTPUT, Stretch, stretches_of

TOKENS: dict[Phase, int] = {"prefill": 512, "decode": 128}  # bench's own defaults
MIB = 2**20
LEAST_DEVICE_BYTES = 256 * MIB  # that a token reads from an excerpt: far more than a GPU's cache holds
LONGER = 3  # a device also runs an excerpt with this many times the layers
MOST_EXPERT_BYTES = 2048 * MIB
LEAST_PROMPT = 64  # the kernels have reached their rate by so many tokens
MOST_PRODUCTS_A_THREAD = 10**10  # weights times tokens in one step: a fraction of a second on a processor's core
WIDEST_MARGIN = 0.45  # beyond it the interval spans a factor of 2.5, and says nothing
LEAST_STEPS = 3
MOST_TRIES = 4


class Care(NamedTuple):
    """How much time a prediction may take."""

    caches: int  # an excerpt in RAM is this many times the size of the processor's caches
    seconds: float  # for which each excerpt runs
    allowance: float  # for what an excerpt does not show, as a share
    shared: bool  # files whose layers have the same main type share one timing, scaled by their bytes


THOROUGH = Care(caches=8, seconds=0.5, allowance=0.15, shared=False)
QUICK = Care(caches=3, seconds=0.04, allowance=0.3, shared=True)


class NoPrediction(ResourceError):
    """The layers ran, or could have, but no figure worth printing comes of it."""


class _Time(NamedTuple):
    """Of one step."""

    seconds: float
    error: float  # its standard error, in seconds
    work: float


class _Step(NamedTuple):
    phase: Phase
    depth: int
    tokens: int  # in each sequence
    experts: int


class Predictor:
    """Holds a worker, and the timings that several files can share. No other worker may be on an RPC server."""

    def __init__(self, machine: Machine, scratch: Path, care: Care) -> None:
        self._machine, self._path, self._care = machine, scratch / "excerpt.gguf", care
        self._worker: Worker | None = None
        self._times: dict[object, _Time] = {}
        self._fixed: dict[object, _Time] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.close()

    def tokens_per_s(
        self, file: ModelFile, settings: Settings, placed: list[Placed], phase: Phase, depth: int
    ) -> Estimate:
        """For bench's default test of that phase. `placed` says where the engine puts each tensor."""
        layers = Layers(file)
        stretches = stretches_of(layers, settings, placed)
        if not stretches:
            raise NoPrediction("It has no layers to time")
        times = [self._token(layers, each, phase, depth, last=each is stretches[-1]) for each in stretches]
        seconds = sum(each.seconds for each in times)
        margin = math.hypot(self._care.allowance, 2 * math.hypot(*(each.error for each in times)) / seconds)
        if margin > WIDEST_MARGIN:
            raise NoPrediction("The machine was too busy for a steady timing. Try again when it is idle")
        return intervals.around(1 / seconds, margin)

    def _token(self, layers: Layers, stretch: Stretch, phase: Phase, depth: int, *, last: bool) -> _Time:
        """One token's time in a stretch of the real model."""
        run = layers.sample(stretch.layers, self._least_layers(layers, stretch, phase), depth + TOKENS[phase])
        step = self._step(layers, stretch, len(run), phase, depth)
        with_output = last and phase == "decode"  # a prompt runs it for one token only
        try:
            short = self._time(layers, stretch, run, step, with_output)
        except EngineError:  # some architectures need their first layer, or one of each kind
            run = range(min(2 * run.stop, layers.count))
            short = self._time(layers, stretch, run, step, with_output)
        fixed = _Time(0, 0, 0)
        if stretch.on_device and len(stretch.layers) >= 2 * len(run):
            # Each step costs a device some time whatever the layers, which must not be scaled up with them.
            key = (layers.file.architecture, stretch.settings, step)
            if key not in self._fixed:
                count = len(run) * min(LONGER, len(stretch.layers) // len(run))
                longer = range(run.start, min(run.start + count, layers.count))
                self._fixed[key] = _fixed_part(short, self._time(layers, stretch, longer, step, with_output))
            fixed = self._fixed[key]
        tensors = [tensor for layer in stretch.layers for tensor in layers.tensors[layer]]
        if with_output:
            tensors += _output(layers.tensors[None])
        elif last:  # past the last layer's attention, only a prompt's last token goes on
            skipped = [each for each in layers.tensors[layers.count - 1] if ".ffn_" in each.name]
            tensors = [each for each in tensors if each not in skipped]
        scale = _work(tensors, phase, layers.experts_used, layers.experts) / short.work
        fixed_s = min(fixed.seconds, short.seconds)
        seconds = fixed_s + (short.seconds - fixed_s) * scale
        error = math.hypot(short.error * scale, fixed.error * abs(scale - 1))
        tokens = step.tokens * stretch.settings.parallel
        return _Time(seconds / tokens, error / tokens, 1)

    def _least_layers(self, layers: Layers, stretch: Stretch, phase: Phase) -> int:
        if phase == "prefill":
            return min(2, len(stretch.layers))
        read = _work(layers.tensors[stretch.layers[-1]], phase, layers.experts_used, layers.experts)
        in_ram = min(self._care.caches * cache_bytes(self._machine), 1024 * MIB)
        return min(math.ceil((LEAST_DEVICE_BYTES if stretch.on_device else in_ram) / max(1, read)), len(stretch.layers))

    def _step(self, layers: Layers, stretch: Stretch, count: int, phase: Phase, depth: int) -> _Step:
        """The step in the middle of the test, made smaller where that leaves its rate as it is."""
        settings, experts = stretch.settings, layers.experts

        def can_halve(tokens: int) -> bool:
            return experts % 2 == 0 and experts // 2 >= 2 * max(1, layers.experts_used) * tokens

        if phase == "decode":
            while can_halve(settings.parallel):  # those that a step does not use cost it nothing
                experts //= 2
            return _Step(phase, depth + TOKENS[phase] // 2, 1, experts)
        tokens = max(1, min(TOKENS[phase], min(settings.ubatch, settings.batch) // settings.parallel))
        layer = layers.tensors[stretch.layers[-1]]
        products = count * settings.parallel * _work(layer, phase, layers.experts_used, layers.experts)
        has_device = bool(self._machine.engine and self._machine.engine.devices)
        most_tokens = math.inf if has_device else MOST_PRODUCTS_A_THREAD * (settings.threads_for(phase) or 1) / products
        expert_bytes = sum(each.bytes for each in layer if role_of(each.name) == "experts") / max(1, experts)
        longest = count * LONGER if stretch.on_device else count
        # Experts and tokens are halved together, so that each expert gets as many tokens as before.
        while tokens >= 2 * LEAST_PROMPT and (not experts or can_halve(1)):
            if tokens <= most_tokens and longest * experts * expert_bytes <= MOST_EXPERT_BYTES:
                break
            tokens, experts = tokens // 2, experts // 2
        return _Step(phase, depth + (TOKENS[phase] - tokens) // 2, tokens, experts)

    def _time(self, layers: Layers, stretch: Stretch, run: range, step: _Step, with_output: bool) -> _Time:
        whole = layers.file.vocabulary or LEAST_VOCABULARY
        share = len(run) / len(stretch.layers) if with_output else 0  # the output shrinks with the layers
        vocabulary = min(whole, LEAST_VOCABULARY * max(1, math.ceil(whole * share / LEAST_VOCABULARY)))
        excerpt = layers.excerpt(run, stretch.layers, vocabulary, step.experts)
        inside = [tensor for tensor in excerpt.tensors if tensor.name.startswith("blk.")]
        work = _work([*inside, *_output(excerpt.tensors)], step.phase, layers.experts_used, step.experts)
        key = (self._identity(excerpt, inside), stretch.settings, step)
        if key not in self._times:
            self._times[key] = _Time(*self._run(excerpt, stretch.settings, step), work)
        timed = self._times[key]
        return _Time(timed.seconds * work / timed.work, timed.error * work / timed.work, work)

    def _identity(self, excerpt: Excerpt, inside: list[Tensor]) -> object:
        """What two excerpts must have in common to share a timing."""
        if not self._care.shared:
            return excerpt.header
        weights: Counter[int] = Counter()
        for tensor in inside:
            weights[tensor.type_id] += tensor.weights
        return frozenset(tensor.shape for tensor in inside), weights.most_common(1)[0][0]

    def _run(self, excerpt: Excerpt, settings: Settings, step: _Step) -> tuple[float, float]:
        size = sum(tensor.bytes for tensor in excerpt.tensors)
        if self._machine.available_bytes is not None and 2 * size > self._machine.available_bytes:
            raise NoPrediction(f"Even a few of its layers ({units.size(size)}) are too large to time here")
        if not self._worker or self._worker.ended:
            self._worker = Worker()
        context = (step.depth + max(step.tokens, TOKENS["decode"])) * settings.parallel
        try:
            self._worker.run(write_made_up, self._path, excerpt.header, excerpt.tensors)
            return self._worker.run(_timed, self._path, replace(settings, context=context), step, self._care)
        finally:
            self._path.unlink(missing_ok=True)


def _timed(path: Path, settings: Settings, step: _Step, care: Care) -> tuple[float, float]:
    """In the worker: the median step's time and its standard error."""
    from ggufprobe.engine.step_timing import StepTimer

    with StepTimer(path, settings, step.depth, step.tokens) as timer:
        timer.seconds(1, care.seconds / 4)  # the first passes over a shape are slow, and a GPU wakes slowly
        steps: list[float] = []
        for _ in range(MOST_TRIES):
            steps += timer.seconds(LEAST_STEPS, care.seconds)
            middle = statistics.median(steps)
            deviation = 1.48 * statistics.median(abs(each - middle) for each in steps)  # robust against a few stalls
            error = intervals.MEDIAN_ERROR * deviation / math.sqrt(len(steps))
            if error < middle * care.allowance / 4:
                break
    return middle, error


def _fixed_part(short: _Time, long: _Time) -> _Time:
    """Where the line through two timings meets no work at all."""
    lever = short.work / (long.work - short.work)
    seconds = short.seconds - (long.seconds - short.seconds) * lever
    return _Time(max(0, seconds), math.hypot(short.error, long.error) * lever, 0)


def _output(tensors: list[Tensor]) -> list[Tensor]:
    """The output matrix, which may be the embedding."""
    by_name = {tensor.name: tensor for tensor in tensors}
    return [by_name[name] for name in (OUTPUT, "token_embd.weight") if name in by_name][:1]


def _work(tensors: Iterable[Tensor], phase: Phase, experts_used: int, experts: int) -> float:
    """What a token's time follows: the bytes that it reads in decoding, and the weights that it meets in a prompt."""
    active = min(1, experts_used / experts) if experts and experts_used else 1
    shares = {"experts": active}
    return sum(
        (tensor.bytes if phase == "decode" else tensor.weights) * shares.get(role_of(tensor.name), 1)
        for tensor in tensors
    )
