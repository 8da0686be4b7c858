"""The order of a `compare` run: speed, what decides, more of that for undecided files, then the other evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ggufprobe.base import units
from ggufprobe.jobs.compare.costs import worth_loading
from ggufprobe.jobs.compare.measuring import AnyPart, Measurer
from ggufprobe.jobs.compare.workload import Workload
from ggufprobe.parts.divergence import Divergence
from ggufprobe.running.pool import Pool
from ggufprobe.running.recorder import Recorder
from ggufprobe.running.timer import Timer

PLANNED_SHARE = 0.92  # of the time left; costs are rough
LEAST_GROWTH = 1.25  # a further look that adds less would widen the interval more than its tokens narrow it


class Run:
    """Plans again before each step, with the time that is left and the pace so far."""

    def __init__(self, pool: Pool, measurer: Measurer, full: Workload, budget_s: float, reference: str) -> None:
        self._pool, self._measurer, self._full, self._budget_s = pool, measurer, full, budget_s
        self._reference = reference
        self._ahead = full
        self.timer: Timer | None = None
        self.begun = Workload(None, [])  # at the size that the budget allowed
        self.later_looks: dict[tuple[str, str], int] = {}  # by entry and part

    @property
    def notes(self) -> list[str]:
        if shrunk := ", ".join(self.begun.shrunk_from(self._full)):
            return [f"Shrunk for --time {self._budget_s:g}, alike for all files: {shrunk}. More time would restore it."]
        return []

    def load(self) -> None:
        """Loads only the models that have work to do, and says how long that will take."""
        pool, measurer, full = self._pool, self._measurer, self._full
        measurer.recall(full.parts)
        self._ahead = Workload(full.speed, [self._not_below_recalled(part) for part in full.parts])
        busy = [model for model in measurer.models if any(measurer.missing(model, part) for part in full.parts)]
        needed = pool.working if full.speed else busy
        pool.load(needed if pool.together else worth_loading(needed))
        if needed:
            pool.pace.note(self._announcement())

    def measure(self, recorder: Recorder, undecided: Callable[[], list[str]]) -> None:
        """`undecided` names the entries that more KL could decide."""
        pool = self._pool
        if self._ahead.speed:  # first, since the logits of the other parts would raise the peak of memory
            speed = self._begin([], with_speed=True).speed
            assert speed
            with recorder.step("speed"):
                self.timer = Timer(pool, speed.tests(pool.together))
                for _ in self.timer.run(retry=False):
                    recorder.save()
        # Files that take turns do all their parts in one turn.
        self._measure_parts([part for part in self._ahead.parts if part.decides or not pool.together], recorder)
        for part in self.begun.parts:
            if part.decides and isinstance(part, Divergence):
                self._look_further(part, recorder, undecided)
        self._measure_parts(self._ahead.parts, recorder)

    def _not_below_recalled(self, part: AnyPart) -> AnyPart:
        """Leaving out what every file already has would save no time."""
        missing = max((self._measurer.missing(model, part) for model in self._measurer.models), default=0)
        return replace(part, least=max(part.least, part.count - missing))

    def _measure_parts(self, parts: Sequence[AnyPart], recorder: Recorder) -> None:
        names = [part.name for part in parts]
        for group in [[name] for name in names] if self._pool.together or not names else [names]:
            with recorder.step(group[0] if len(group) == 1 else "quality"):
                self._measurer.measure(self._begin(group).parts, self._measurer.models)
            recorder.save()

    def _look_further(self, part: AnyPart, recorder: Recorder, undecided: Callable[[], list[str]]) -> None:
        """Doubles the undecided files' items, while there are items and time."""
        while part.count < part.most and (names := undecided()):
            models = [model for model in self._measurer.models if model.name in (self._reference, *names)]
            if not any(map(self._pool.rates, self._pool.plan.models)):  # all came from the cache, so costs are unknown
                self._pool.load(models[-1:])
            left_s = self._left_s() - self._cost_s(self._ahead.scaled(0))
            counts = range(min(part.most, 2 * part.count), int(min(part.most, LEAST_GROWTH * part.count)) - 1, -1)
            longer = (
                replace(part, count=count) for count in counts if count == part.most or not count % part.batch_size
            )
            chosen = next((each for each in longer if self._measurer.cost_s([each], models) <= left_s), None)
            if chosen is None:
                return
            part = chosen
            self._pool.pace.expect(self._measurer.cost_s([part], models) + self._cost_s(self._fitting()))
            for name in names:
                self.later_looks[name, part.name] = self.later_looks.get((name, part.name), 0) + 1
            with recorder.step(part.name):
                self._measurer.measure([part], models)
            recorder.save()

    def _begin(self, names: Sequence[str], *, with_speed: bool = False) -> Workload:
        """Fixes the size of these parts."""
        planned = self._fitting()
        self._pool.pace.expect(self._cost_s(planned))
        now = Workload(planned.speed if with_speed else None, [part for part in planned.parts if part.name in names])
        self.begun = Workload(self.begun.speed or now.speed, self.begun.parts + now.parts)
        self._ahead = Workload(None, [part for part in self._ahead.parts if part.name not in names])
        return now

    def _left_s(self) -> float:
        """In the units of the rough costs."""
        pace = self._pool.pace
        return (self._budget_s - pace.elapsed_s) * PLANNED_SHARE / pace.slowness

    def _fitting(self) -> Workload:
        return self._ahead.largest_within(self._left_s(), self._cost_s)

    def _cost_s(self, work: Workload) -> float:
        speed_s = work.speed.cost_s(self._pool) if work.speed else 0
        return speed_s + self._measurer.cost_s(work.parts, self._measurer.models)

    def _announcement(self) -> str:
        elapsed_s, planned = self._pool.pace.elapsed_s, self._fitting()
        full_s, planned_s = (elapsed_s + self._cost_s(each) for each in (self._full, planned))
        budget = f"--time {self._budget_s:g}"
        if any(planned.shrunk_from(self._full)):
            message = (
                f"The full run would take about {units.duration(full_s)}. For {budget}, the built-in workloads are "
                f"shrunk alike for all files, to about {units.duration(planned_s)}."
            )
        else:
            message = f"This should take about {units.duration(full_s)}."
        if planned_s > self._budget_s:
            message += f" That is over {budget}: what you asked for by name is kept, and each part has a least size."
        return message
