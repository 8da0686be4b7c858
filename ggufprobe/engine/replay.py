"""Runs a loaded model's matrix products again in groups, each as one graph on its own device."""

import ctypes
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ggufprobe.engine import ggml
from ggufprobe.engine.devices import CPU, device_of
from ggufprobe.engine.graphs import F32, I32, Workbench, read

WEIGHTS_USAGE = 1
COLD_ROUNDS, ROUNDS = 3, 5


class Product(NamedTuple):
    """A weight matrix times a step's vectors."""

    matrix: int
    name: str
    type_name: str
    device: int
    vectors: tuple[int, ...]  # their shape
    chosen: tuple[int, ...] | None  # for experts: how many each token picks, and the tokens
    read_bytes: int


def product_at(node: int, operation: str) -> Product | None:
    """What a node of the engine's graph does, if it multiplies weights."""
    if operation not in ("MUL_MAT", "MUL_MAT_ID"):
        return None
    sources = ggml.Tensor.from_address(node).src
    matrix = ggml.Tensor.from_address(sources[0])
    if not matrix.buffer or ggml.backend_buffer_get_usage(matrix.buffer) != WEIGHTS_USAGE or matrix.view_src:
        return None
    kind = ggml.backend_buffer_get_type(matrix.buffer)
    chosen = tuple(ggml.Tensor.from_address(sources[2]).ne[:2]) if operation == "MUL_MAT_ID" else None
    share = 1 - (1 - chosen[0] / matrix.ne[2]) ** chosen[1] if chosen else 1
    return Product(
        matrix=sources[0],
        name=ggml.get_name(sources[0]).decode(errors="replace"),
        type_name=ggml.type_name(matrix.type).decode().upper(),
        device=ggml.backend_dev_by_type(CPU) if ggml.backend_buft_is_host(kind) else device_of(kind),
        vectors=tuple(ggml.Tensor.from_address(sources[1]).ne[:3]),
        chosen=chosen,
        read_bytes=round(share * ggml.nbytes(sources[0])),
    )


def replay(groups: Sequence[Sequence[Product]], threads: int) -> list[float]:
    """The seconds of each group, whose products share a device. They take turns, so that none stays in a cache."""
    with ExitStack() as stack:
        benches = {device: stack.enter_context(Workbench(device, threads)) for device in {g[0].device for g in groups}}
        graphs, picks = [], []
        for group in groups:
            bench, results = benches[group[0].device], []
            for product in group:
                vectors = bench.tensor(F32, *product.vectors)
                if product.chosen:
                    picks.append((bench.tensor(I32, *product.chosen), product))
                    results.append(ggml.mul_mat_id(bench.context, product.matrix, vectors, picks[-1][0]))
                else:
                    results.append(ggml.mul_mat(bench.context, product.matrix, vectors))
            graphs.append((bench, bench.graph(results), results[-1]))
        for bench in benches.values():
            bench.allocate()
        for tensor, product in picks:
            _pick_experts(tensor, product)
        rounds = [
            [bench.seconds(graph) - read(last, 4) for bench, graph, last in graphs] for _ in range(COLD_ROUNDS + ROUNDS)
        ]
    return [max(1e-9, statistics.median(seconds)) for seconds in zip(*rounds[COLD_ROUNDS:], strict=True)]


def _pick_experts(tensor: int, product: Product) -> None:
    assert product.chosen
    experts, count = ggml.Tensor.from_address(product.matrix).ne[2], product.chosen[0] * product.chosen[1]
    numbers = (ctypes.c_int32 * count)(*(index % experts for index in range(count)))
    ggml.backend_tensor_set(tensor, numbers, 0, ctypes.sizeof(numbers))
