"""Where a decoded token's time goes, through the engine's evaluation callback."""

import statistics
import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any, NamedTuple

from ggufprobe.engine import ggml
from ggufprobe.engine.library import llama
from ggufprobe.header.roles import role_of
from ggufprobe.records.speed import Trace, TracedWork
from ggufprobe.speed.slices import seek, timed_step

if TYPE_CHECKING:
    from ggufprobe.engine.model import Model

TOKENS = 16
VIEWS = {"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"}  # they move no data, so stopping at them is wasted
WEIGHTS_USAGE = 1


class _Node(NamedTuple):
    operation: str
    weight: str | None  # its role and type
    bytes: int


class _Tracer:
    def __init__(self) -> None:
        self.on = False
        self.timed: list[tuple[_Node, float]] = []
        self._node, self._start = _Node("", None, 0), 0.0

    def __call__(self, tensor: int, asking: bool, _: Any) -> bool:
        """The engine asks whether to stop after a node, computes it, then calls again."""
        if not asking:
            self.timed.append((self._node, time.perf_counter() - self._start))
            return True
        if not self.on or (operation := ggml.op_desc(tensor).decode()) in VIEWS:
            return False
        self._node = _describe(tensor, operation)
        self._start = time.perf_counter()
        return True


def _describe(tensor: int, operation: str) -> _Node:
    if operation in ("MUL_MAT", "MUL_MAT_ID"):
        sources = ggml.Tensor.from_address(tensor).src
        matrix = ggml.Tensor.from_address(sources[0])
        if matrix.buffer and ggml.backend_buffer_get_usage(matrix.buffer) == WEIGHTS_USAGE:
            name, read = ggml.get_name(sources[0]).decode(errors="replace"), ggml.nbytes(sources[0])
            if operation == "MUL_MAT_ID":
                chosen = ggml.Tensor.from_address(sources[2]).ne
                read = round(read * (1 - (1 - chosen[0] / matrix.ne[2]) ** chosen[1]))
            role = role_of(name).replace("embedding", "output")  # multiplied, a tied table is the output matrix
            return _Node(operation, f"{role} {ggml.type_name(matrix.type).decode().upper()}", read)
    return _Node(operation, None, 0)


def trace_decode(model: "Model", depth: int) -> Trace:
    tracer = _Tracer()
    callback = llama().ggml_backend_sched_eval_callback(tracer)
    try:
        plain_s = _decode(model, depth, tracer, context=depth + TOKENS + 1)
        traced_s = _decode(model, depth, tracer, context=depth + TOKENS + 1, cb_eval=callback)
    finally:
        model.release()  # the context must not outlive the callback
        model.rest()
    tokens = TOKENS * model.settings.parallel
    total_s = sum(seconds for _, seconds in tracer.timed)

    def grouped(field: str) -> list[TracedWork]:
        groups = defaultdict(list)
        for node, seconds in tracer.timed:
            if name := getattr(node, field):
                groups[name].append((node.bytes, seconds))
        rows = []
        for name, group in groups.items():
            read, seconds = map(sum, zip(*group, strict=True))
            rows.append(
                TracedWork(name, seconds / tokens, seconds / total_s, read // tokens or None, read / seconds or None)
            )
        return sorted(rows, key=lambda row: -row.share)

    return Trace(tokens, depth, plain_s, traced_s, traced_s / plain_s - 1, grouped("operation"), grouped("weight"))


def _decode(model: "Model", depth: int, tracer: _Tracer, context: int, **special: Any) -> float:
    """Median seconds a token, in a fresh context."""
    sequences = model.settings.parallel
    model.open(context * sequences, **special)
    seek(model, depth)
    timed_step(model, depth, 1, True)
    tracer.on = True
    steps = [timed_step(model, depth + 1 + offset, 1, True) for offset in range(TOKENS)]
    tracer.on = False
    return statistics.median(steps) / sequences
