"""From the measured sensitivity to two layouts: the mix, and the best stock recipe that fits."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, Step
from ggufprobe.base.result_cache import ResultCache, key_of
from ggufprobe.engine.quantizer import STAMP_BYTES, Order
from ggufprobe.engine.worker import Worker
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.jobs.quantizing.limits import Room, require_enough
from ggufprobe.jobs.quantizing.reference import Reference
from ggufprobe.quantize.forecast import WITHIN, Checked, Forecast, candidate_types
from ggufprobe.quantize.groups import probe_type
from ggufprobe.quantize.imatrix import Imatrix
from ggufprobe.quantize.layouts import Layout, Shapes, overrides, stock_layouts
from ggufprobe.quantize.rounding import sampled_errors
from ggufprobe.records.mixing import Sensitivity

RIVAL_SHARE = 0.8  # of the largest recipe that fits: a smaller one cannot be the best
FITTING_TRIES = 8


class Choice(NamedTuple):
    order: Order
    layout: Layout
    size: int
    kld: float  # as foretold


class Choices(NamedTuple):
    limit: int
    mixed: Choice
    stock: Choice | None


class Chooser:
    def __init__(
        self,
        shapes: Shapes,
        reference: Reference,
        imatrix: Imatrix,
        rows: Sequence[Sensitivity],
        checked: Checked,
        cache: ResultCache,
        progress: Progress,
    ) -> None:
        self._shapes, self._reference, self._imatrix = shapes, reference, imatrix
        self._rows, self._checked = rows, checked
        self._cache, self._progress = cache, progress
        self._errors: dict[str, dict[str, float]] = {}

    def choose(self, limit: int, room: Room | None) -> Choices:
        self._progress(Step("Sizing the stock recipes"))
        with Worker() as worker:
            return self._choose(stock_layouts(self._shapes, worker, self._imatrix.values), limit, room, worker)

    def _choose(self, recipes: dict[str, Layout], limit: int, room: Room | None, worker: Worker) -> Choices:
        shapes = self._shapes
        mixed, limit = self._mixed(limit, room, worker)
        fitting = {recipe: layout for recipe, layout in recipes.items() if shapes.size(layout) <= limit}
        largest = max(map(shapes.size, fitting.values()), default=0)
        rivals = {name: layout for name, layout in fitting.items() if shapes.size(layout) >= RIVAL_SHARE * largest}
        kinds = {kind for layout in [mixed, *rivals.values()] for kind in layout.values()}
        forecast = self._forecast(kinds, worker)
        ranked = sorted(rivals, key=lambda recipe: forecast.kld(rivals[recipe]))
        best = next((recipe for recipe in ranked if not room or room.placed(rivals[recipe])[1] >= 0), None)
        # A header must name some recipe. Q2_K_S alone would change what the quantizer accepts.
        labels = [recipe for recipe in recipes if recipe != "Q2_K_S"]
        label = min(labels, key=lambda recipe: abs(shapes.size(recipes[recipe]) - limit))

        def choice(order: Order, layout: Layout) -> Choice:
            # A recipe must not miss its own size, as --like gives it, for the sake of a name in its header.
            name = self._imatrix.name if shapes.size(layout) + STAMP_BYTES <= limit else None
            return Choice(order._replace(imatrix_name=name), layout, shapes.size(layout), forecast.kld(layout))

        stock = None if best is None else choice(Order(best), rivals[best])
        return Choices(limit, choice(Order(label, overrides(mixed)), mixed), stock)

    def _mixed(self, limit: int, room: Room | None, worker: Worker) -> tuple[Layout, int]:
        """With a `room`, the limit moves until the layout just fits it."""
        found = []
        for _ in range(FITTING_TRIES):
            candidates = candidate_types(self._shapes, limit, self._imatrix.values)
            require_enough(self._shapes, {name: kinds[0] for name, kinds in candidates.items()}, limit)
            forecast = self._forecast({kind for kinds in candidates.values() for kind in kinds}, worker)
            layout = forecast.best_layout(candidates, limit)
            if room is None:
                return layout, limit
            size, margin = self._shapes.size(layout), room.placed(layout)[1]
            if margin >= 0:
                found.append((layout, size + max(STAMP_BYTES, margin)))
                if margin <= WITHIN * size:
                    break
            limit = size + margin - round(WITHIN / 4 * size)
        if not found:
            raise InputError("No mix was found that fits this memory. Lower -c, or give --size.")
        return max(found, key=lambda each: self._shapes.size(each[0]))

    def _forecast(self, kinds: Iterable[TensorType], worker: Worker) -> Forecast:
        probed = [*map(probe_type, self._shapes.tensors.values()), *(kind for _, kind in self._checked)]
        needed = sorted(kind for kind in {*kinds, *probed} if self._shapes.able_to_take(kind, self._imatrix.values))
        needed = [kind for kind in needed if kind.name not in self._errors]
        for done, kind in enumerate(needed):
            self._progress(Step(f"Trying {kind.name} on a sample of each tensor", done / len(needed)))
            self._errors[kind.name] = self._sampled(kind, worker)
        return Forecast(self._shapes, self._rows, self._errors, self._checked)

    def _sampled(self, kind: TensorType, worker: Worker) -> dict[str, float]:
        key = key_of("sampled errors", self._reference.key, self._imatrix.key, kind.name)
        if (errors := self._cache.get(key, dict[str, float])) is None:
            file, importance, threads = self._shapes.file, self._imatrix.values, self._reference.threads
            tensors = self._shapes.able_to_take(kind, importance)
            errors = worker.run(sampled_errors, file, tensors, kind, importance, threads)
            self._cache.put(key, errors)
        return errors
