"""Where a decoded token's time goes."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from ggufprobe.engine import ggml
from ggufprobe.engine.library import llama
from ggufprobe.engine.replay import Product, product_at, replay
from ggufprobe.header.roles import role_of
from ggufprobe.records.speed import Trace, TracedWork
from ggufprobe.speed.slices import seek, timed_step

if TYPE_CHECKING:
    from ggufprobe.engine.model import Model

TOKENS = 16
VIEWS = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"}  # they move no data, so stopping at them is wasted
THE_REST = "attention, norms and the rest"


class _Node(NamedTuple):
    operation: str
    product: Product | None


class _Work(NamedTuple):
    """Of one step."""

    operation: str
    weight: str | None  # its role and type
    bytes: float
    seconds: float


class _Tracer:
    def __init__(self) -> None:
        self.on = False
        self.timed: list[tuple[_Node, float]] = []
        self._node, self._start = _Node("", None), 0.0

    def __call__(self, tensor: int, asking: bool, _: Any) -> bool:
        """The engine asks whether to stop after a node, computes it, then calls again."""
        if not asking:
            self.timed.append((self._node, time.perf_counter() - self._start))
            return True
        if not self.on or (operation := ggml.op_desc(tensor).decode()) in VIEWS:
            return False
        self._node = _Node(operation, product_at(tensor, operation))
        self._start = time.perf_counter()
        return True


def trace_decode(model: "Model", depth: int) -> Trace:
    """On the processor, by stopping after each operation of real tokens.

    On a device a stop costs more than most operations do. There one token only lists its matrix products, which are
    then timed in groups with no stop, and what is left of the real token's time is the rest.
    """
    tracer, replayed = _Tracer(), bool(model.settings.gpu_layers)
    callback = llama().ggml_backend_sched_eval_callback(tracer)
    try:
        plain_s = _decode(model, depth, tracer, TOKENS)
        traced_s = _decode(model, depth, tracer, 1 if replayed else TOKENS, cb_eval=callback)
    finally:
        model.release()  # the context must not outlive the callback
    if replayed:
        work = _replayed([node for node, _ in tracer.timed], plain_s, model.settings.threads or 1)
        traced_s = sum(each.seconds for each in work)
    else:
        work = [_work(node, 1 / TOKENS, seconds / TOKENS) for node, seconds in tracer.timed]
    model.rest()
    count = model.settings.parallel
    tables = _grouped(work, "operation", count), _grouped(work, "weight", count)
    return Trace(TOKENS * count, depth, plain_s / count, traced_s / count, traced_s / plain_s - 1, *tables, replayed)


def _work(node: _Node, share: float, seconds: float) -> _Work:
    if not node.product:
        return _Work(node.operation, None, 0, seconds)
    role = role_of(node.product.name).replace("embedding", "output")  # multiplied, a tied table is the output matrix
    return _Work(node.operation, f"{role} {node.product.type_name}", share * node.product.read_bytes, seconds)


def _replayed(nodes: Iterable[_Node], plain_s: float, threads: int) -> list[_Work]:
    groups: dict[tuple[str, str | None, int], list[Product]] = defaultdict(list)
    for node in nodes:
        if node.product:
            groups[node.operation, _work(node, 1, 0).weight, node.product.device].append(node.product)
    work = [
        _Work(operation, weight, sum(each.read_bytes for each in group), seconds)
        for ((operation, weight, _), group), seconds in zip(
            groups.items(), replay(list(groups.values()), threads), strict=True
        )
    ]
    return [*work, _Work(THE_REST, None, 0, max(0, plain_s - sum(each.seconds for each in work)))]


def _grouped(work: list[_Work], field: str, sequences: int) -> list[TracedWork]:
    total_s = sum(each.seconds for each in work)
    groups: dict[str, list[_Work]] = defaultdict(list)
    for each in work:
        if name := getattr(each, field):
            groups[name].append(each)
    rows = []
    for name, group in groups.items():
        read, seconds = sum(each.bytes for each in group), sum(each.seconds for each in group)
        reading = (round(read / sequences), read / seconds) if read else (None, None)
        rows.append(TracedWork(name, seconds / sequences, seconds / total_s, *reading))
    return sorted(rows, key=lambda row: -row.share)


def _decode(model: "Model", depth: int, tracer: _Tracer, steps: int, **special: Any) -> float:
    """Median seconds a step, in a fresh context."""
    model.open((depth + TOKENS + 1) * model.settings.parallel, **special)
    seek(model, depth)
    timed_step(model, depth, 1, True)
    tracer.on = True
    seconds = [timed_step(model, depth + 1 + offset, 1, True) for offset in range(steps)]
    tracer.on = False
    return statistics.median(seconds)
