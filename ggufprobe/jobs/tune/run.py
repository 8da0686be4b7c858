"""One `tune` from start to end: search, confirm, and then try a draft and quantized caches."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base.errors import EngineError, ProbeError, ResourceError
from ggufprobe.base.estimate import Estimate
from ggufprobe.base.progress import Progress
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.tune.caches import USUAL_FORMATS, judge_caches, with_cache
from ggufprobe.jobs.tune.confirmation import confirm, is_gain
from ggufprobe.jobs.tune.defaults import default_capacity, default_threads
from ggufprobe.jobs.tune.drafting import DraftRequest, try_draft
from ggufprobe.jobs.tune.race import race
from ggufprobe.jobs.tune.search import Search
from ggufprobe.jobs.tune.space import Given, Space
from ggufprobe.jobs.tune.trials import Trials, Tried
from ggufprobe.jobs.tune.workload import Workload
from ggufprobe.memory.placement import step_down
from ggufprobe.memory.server_command import server_command
from ggufprobe.records.machine import Machine
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings
from ggufprobe.records.tuning import Draft, Drafting
from ggufprobe.running.pool import OUT_OF_MEMORY

# Of the time that is left when each step begins.
SEARCH_SHARE, CONFIRM_SHARE, DRAFT_SHARE, CACHE_SPEED_SHARE = 0.6, 0.5, 0.7, 0.3
SHARE_BESIDE_DRAFT = 0.65
FILL_SHARE = 0.1  # of --time, for filling the cache once
SHORTEST_WORKLOAD = 80
SMALL_UBATCHES = [256, 128, 64]


class Request(NamedTuple):
    file: ModelFile
    workload: Workload
    fixed: Settings  # the flags that were given one value. What is left open is as in `Settings()`.
    given: Given
    cache_formats: Sequence[str]  # that the user wants judged, whether or not they are faster
    draft: DraftRequest | None
    memory_bytes: int | None
    seconds: float
    notes: Sequence[str]


@dataclass
class Run:
    """Holds the findings as they grow, so that an interrupted run keeps them."""

    request: Request
    machine: Machine
    trials: Trials
    progress: Progress
    notes: list[str] = field(default_factory=list)
    chosen: Tried | None = None
    speedup: Estimate | None = None
    needs_cache_format: bool = False  # nothing fits with a plain cache
    cache_speedups: dict[Tried, Estimate | None] = field(default_factory=dict)
    cache_quality: dict[Tried, Entry] = field(default_factory=dict)
    drafting: Drafting | None = None
    drafts: list[Draft] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Sizes the defaults, and loads the settings that the search starts from."""
        request, trials = self.request, self.trials
        defaults = _with_default_threads(request.fixed)
        self.defaults = trials.sized(defaults, default_capacity(self.machine, trials.capacity))
        space = Space(trials, self.machine, request.given)
        self.search = Search(trials, space, self._loaded_start(space))
        self._shorten_workload()

    def command(self, tried: Tried) -> str:
        """The defaults' line has only the user's flags, since llama-server works out the rest."""
        if tried is self.defaults:
            fixed = replace(self.request.fixed, context=tried.settings.context, lora=tried.settings.lora)
            return server_command(self.request.file, fixed, has_gpu=True)
        return server_command(self.request.file, tried.settings, has_gpu=bool(self.trials.capacity.devices))

    def _loaded_start(self, space: Space) -> Tried:
        trials, sized = self.trials, list[Tried]()
        for asked in self._starts(space):
            sized.append(tried := trials.sized(asked))
            while tried.usable and not tried.costs:
                trials.warm_up(tried)
                ran_out = asked.gpu_layers is None and OUT_OF_MEMORY.search(tried.error or "")
                if ran_out and (smaller := step_down(trials.sizer(), tried.settings, asked)):
                    tried = trials.sized(replace(smaller, threads_batch=asked.threads_batch))
            if tried.usable:
                if tried is sized[-1]:  # it may be the defaults, whose offload was not left open
                    tried.asked = asked
                self.needs_cache_format = asked.cache_type_k != self.request.fixed.cache_type_k
                return tried
            _require_working(sized[0], trials.file)
        raise ResourceError(
            f"No settings fit: at -c {sized[0].settings.context}, {trials.file.name} {sized[0].no_room}. "
            "Lower -c, or take a smaller file (`ggufprobe fit` shows what fits)."
        )

    def _starts(self, space: Space) -> Iterator[Settings]:
        """The defaults on the cores that may be used, and then settings that need less memory."""
        open_threads = {"threads", "threads_batch"} - self.request.given.keys()
        start = replace(
            _with_default_threads(self.request.fixed), **dict.fromkeys(open_threads, self.machine.usable_cores)
        )
        for each in [start, *(with_cache(start, format) for format in self._cache_formats())]:
            yield each
            yield from (replace(each, ubatch=size) for size in SMALL_UBATCHES if space.allows({"ubatch": size}))

    def _cache_formats(self) -> Sequence[str]:
        request = self.request
        if request.given.keys() & {"cache_type_k", "cache_type_v"} or request.fixed.flash_attn == "off":
            return []
        return request.cache_formats or (USUAL_FORMATS if request.file.token(0) is not None else [])

    def _shorten_workload(self) -> None:
        whole, costs = self.trials.workload, self.search.leader.costs
        assert costs
        share = FILL_SHARE * self.request.seconds / (whole.depth * costs["prefill"] or 1)
        short = whole.within(max(SHORTEST_WORKLOAD, int(share * (whole.prompt_tokens + whole.written_tokens))))
        if short != whole:
            self.trials.workload = short
            self.notes.append(
                f"--time is too short for prompts of {whole.prompt_tokens:,} tokens here, so they have "
                f"{short.prompt_tokens:,}. The whole work needs about --time {self.request.seconds / share:,.0f}."
            )

    def _left_s(self) -> float:
        return max(0.0, self.request.seconds - self.trials.pace.elapsed_s)

    def _deadline(self, share: float) -> float:
        if self.request.draft and not self.drafting:
            share *= SHARE_BESIDE_DRAFT
        return time.monotonic() + share * self._left_s()

    def find_fastest(self) -> Iterator[None]:
        """Yields after each race."""
        trials, start = self.trials, self.search.leader
        assert start.costs
        with trials.pace.work("Filling the context"):
            trials.round([start], trials.workload.tokens, start.costs)
        _require_working(start, trials.file)
        start.costs = start.measured()
        yield from self.search.run(self._deadline(SEARCH_SHARE))
        leader = self.search.leader
        assert leader.costs
        whole = min(leader.settings.ubatch, leader.settings.batch, trials.workload.tokens["prefill"])
        if (shown := trials.batch_of(leader.settings, leader.costs)) < whole:
            self.notes.append(
                f"--time allowed only {shown} prompt tokens at a time, so larger micro-batches look alike."
            )
        if self.search.untried:
            self.notes.append(f"--time ran out before it tried {', '.join(self.search.untried)}.")

    def choose(self) -> None:
        """The search's winner, if it beats the defaults in fresh rounds or they cannot run."""
        trials, winner, defaults = self.trials, self.search.leader, self.defaults
        assert winner.costs
        costs = winner.costs
        if defaults.usable and not trials.phases_between(winner, defaults.settings):
            defaults.costs, winner = costs, defaults
        with trials.pace.work("Timing the fastest again, beside the defaults"):
            if winner is not defaults and defaults.usable:
                self.speedup = confirm(trials, winner, defaults, self._deadline(CONFIRM_SHARE))
            if winner.usable and not self.speedup:
                trials.round([winner], trials.workload.tokens, costs, whole_context=True)
        if winner.error and winner is not defaults and defaults.usable:  # as when it runs out of memory at the whole -c
            self.notes.append("The search's best failed when it was timed again.")
            self.search.leader, defaults.costs = defaults, defaults.costs or costs
            self.choose()
            return
        _require_working(winner, trials.file)
        if self.speedup:
            defaults.costs = {phase: cost * self.speedup.value for phase, cost in costs.items()}
        self.chosen = defaults if self.speedup and not is_gain(self.speedup) else winner

    def try_draft(self) -> None:
        assert self.chosen and self.request.draft
        with self.trials.pace.work(f"Trying {self.request.draft.file.name} as a draft"):
            arguments = self.command(self.chosen), self.request.draft, DRAFT_SHARE * self._left_s()
            self.drafting, self.drafts = try_draft(self.trials, self.chosen, *arguments)
        self.trials.release()

    def try_caches(self) -> None:
        """Judges the formats that were asked for, that are needed to fit, or that prove faster."""
        assert self.chosen
        trials, chosen = self.trials, self.chosen
        if self.needs_cache_format:
            self.cache_speedups[chosen] = None
        for format in [] if self.needs_cache_format else self._cache_formats():
            if not (self.request.cache_formats or self._has_time_to_judge(len(self.cache_speedups) + 1)):
                self.notes.append(f"--time left too little to judge a {format} cache, so it was not tried.")
                break
            with trials.pace.work(f"Trying a {format} cache"):
                tried, speedup = self._timed_cache(format)
            if tried.usable and (self.request.cache_formats or (speedup and is_gain(speedup))):
                self.cache_speedups[tried] = speedup
            elif not self.request.cache_formats:
                break  # a coarser one is no better placed, and costs more quality
        trials.release()
        if formats := {each.settings.cache_type_k: each for each in self.cache_speedups}:
            asked = replace(chosen.asked, context=chosen.settings.context)
            try:
                entries = judge_caches(trials.file, asked, list(formats), max(1.0, self._left_s()), self.progress)
            except ProbeError as error:
                self.notes.append(f"A quantized cache could not be judged: {str(error).partition('. ')[0]}.")
            else:
                self.cache_quality = {formats[format]: entry for format, entry in entries.items()}

    def _has_time_to_judge(self, formats: int) -> bool:
        """Judging reads one user's context with each format, and with a plain cache."""
        assert self.chosen and self.chosen.settings.context and self.search.leader.costs
        tokens = (formats + 1) * self.chosen.settings.context // self.chosen.settings.parallel
        return tokens * self.search.leader.costs["prefill"] < (1 - CACHE_SPEED_SHARE) * self._left_s()

    def _timed_cache(self, format: str) -> tuple[Tried, Estimate | None]:
        assert self.chosen
        trials, chosen, deadline = self.trials, self.chosen, self._deadline(CACHE_SPEED_SHARE)
        # With the offload left open, so that the room which it saves may take more layers.
        asked = _with_default_threads(self.request.fixed) if chosen is self.defaults else chosen.asked
        tried = trials.sized(with_cache(asked, format))
        if not tried.usable:
            return tried, None
        # On a copy, so that the chosen settings keep the samples of their own confirmation.
        plain = Tried(chosen.asked, chosen.settings, costs=chosen.costs)
        if race(trials, plain, [tried], deadline) is not tried:
            return tried, None
        speedup = confirm(trials, tried, plain, deadline)
        if speedup and plain.costs:  # the race's figure was partly luck
            tried.costs = {phase: cost / speedup.value for phase, cost in plain.costs.items()}
        return tried, speedup


def _require_working(tried: Tried, file: ModelFile) -> None:
    if tried.error:
        raise EngineError(f"{file.name}: {tried.error.rstrip('.')}.")


def _with_default_threads(fixed: Settings) -> Settings:
    """Both counts are spelled out, so that either can change alone."""
    threads = fixed.threads or default_threads()
    return replace(fixed, threads=threads, threads_batch=fixed.threads_batch or threads)
