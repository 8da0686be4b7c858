"""A model's speed from its header: the sum of its kernels' times, each at its real type and shape."""

import math
from collections import defaultdict
from typing import NamedTuple

from ggufprobe.base import intervals
from ggufprobe.engine.kernels import Layer, Product
from ggufprobe.engine.loading import TYPE_IDS
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase, Speed
from ggufprobe.speed.calibration import Calibration, Work
from ggufprobe.speed.traffic import traffic_of, weights_read

TOKENS: dict[Phase, int] = {"prefill": 512, "decode": 128}  # bench's own defaults
# Larger work is timed at these sizes and scaled: a kernel has reached its full rate well before.
MOST_TIMED_TOKENS = 256
MOST_TIMED_ROWS = 1024
MOST_TIMED_WEIGHTS = 2**24
MOST_TIMED_DEPTH = {"prefill": 1024, "decode": 4096}
ALLOWANCE = 0.2  # for what kernels timed apart do not show
UNUSUAL_ALLOWANCE = 0.5


class Forecast(NamedTuple):
    row: Speed
    works: dict[Work, float]  # how often each runs, for one token
    unusual: bool


def is_plain_transformer(file: ModelFile) -> bool:
    """Recurrent layers, latent attention and sliding windows do work that the timed layer does not."""
    recurrent = any(role_of(tensor.name) == "recurrent" for tensor in file.tensors)
    return not (recurrent or file.count("attention.kv_lora_rank") or file.count("attention.sliding_window"))


def forecast(sizer: Sizer, settings: Settings, phase: Phase, depth: int) -> Forecast | None:
    """None for a prompt under a partial offload, whose speed depends on the bus."""
    row = Speed(phase, TOKENS[phase], depth, settings.threads, predicted=True)
    middle = depth + row.tokens // 2
    traffic = traffic_of(sizer, settings, [middle])
    if phase == "decode":
        row.bytes_per_token = round(sum(traffic.per_token(middle).values()))
    elif len(traffic.weights) > 1:
        return None
    step = settings.parallel if phase == "decode" else min(settings.ubatch, settings.batch, row.tokens)
    works: dict[Work, float] = defaultdict(float)
    for work, count in [*_products(sizer, settings, phase, step), *_layers(sizer, settings, phase, step, middle)]:
        works[work] += count / step
    return Forecast(row, works, not is_plain_transformer(sizer.file) or settings.flash_attn == "off")


def _products(sizer: Sizer, settings: Settings, phase: Phase, step: int) -> list[tuple[Work, float]]:
    tensors = {tensor.name: tensor for tensor in sizer.file.tensors}
    found: list[tuple[Work, float]] = []
    active = {placed.name: share for placed, share in weights_read(sizer, settings, 1)}
    for placed, share in weights_read(sizer, settings, step):
        tensor, role = tensors[placed.name], role_of(placed.name)
        if len(tensor.shape) < 2 or role == "norms" or min(tensor.shape[:2]) < 8 or placed.name.endswith(".bias"):
            continue
        columns, rows = tensor.shape[:2]
        # Past the last layer's attention, only a prompt's last token goes on.
        last = role in ("embedding", "output") or (layer_of(placed.name) == sizer.layers - 1 and ".ffn_" in placed.name)
        tokens = 1 if phase == "prefill" and last else step * active[placed.name] / share  # each expert gets its part
        timed_tokens = min(round(tokens), MOST_TIMED_TOKENS)
        timed_rows = min(
            rows, MOST_TIMED_ROWS if timed_tokens > 1 else max(64, MOST_TIMED_WEIGHTS // columns // 64 * 64)
        )
        buffer = placed.buffer_type if placed.repacked or placed.pool != RAM else "CPU"
        count = math.prod(tensor.shape[2:]) * share * rows / timed_rows * tokens / timed_tokens
        found.append((Product(buffer, tensor.type_id, columns, timed_rows, timed_tokens), count))
    return found


def _layers(sizer: Sizer, settings: Settings, phase: Phase, step: int, depth: int) -> list[tuple[Work, float]]:
    file = sizer.file
    width, heads = file.count("embedding_length"), file.count("attention.head_count")
    if not width or not heads:
        return []
    experts = (file.count("expert_feed_forward_length") or 0) * (file.count("expert_used_count") or 0)
    key_width = file.count("attention.key_length") or width // heads
    tokens = 1 if phase == "decode" else min(step, MOST_TIMED_TOKENS)
    shallow = Layer(
        buffer_type="CPU",
        width=width,
        feed_forward=experts or file.count("feed_forward_length") or width,
        heads=heads,
        cache_heads=file.count("attention.head_count_kv") or heads,
        key_width=key_width,
        value_width=file.count("attention.value_length") or key_width,
        key_type_id=TYPE_IDS[settings.cache_type_k],
        value_type_id=TYPE_IDS[settings.cache_type_v],
        depth=0,
        tokens=tokens,
    )
    # Attention's cost is linear in the depth, so two depths give all others.
    start = max(0, depth - tokens // 2)
    deep = shallow._replace(depth=min(MOST_TIMED_DEPTH[phase], 2 ** max(start, 1).bit_length()))
    along = start / deep.depth
    caches = {pool: buffers.cache for pool, buffers in sizer.allocate(settings).pools.items() if buffers.cache}
    return [
        (
            layer._replace(buffer_type="CPU" if pool == RAM else pool),
            share * sizer.layers * step / tokens * cache / sum(caches.values()),
        )
        for pool, cache in caches.items()
        for layer, share in ((shallow, 1 - along), (deep, along))
    ]


def predict(forecasts: list[Forecast], calibration: Calibration) -> None:
    """Fills in each forecast's row."""
    calibration.prepare({(work, each.row.threads or 1) for each in forecasts for work in each.works})
    for row, works, unusual in forecasts:
        seconds = sum(count * calibration.seconds(work, row.threads or 1) for work, count in works.items())
        margin = math.hypot(UNUSUAL_ALLOWANCE if unusual else ALLOWANCE, 2 * calibration.unsteadiness)
        row.tokens_per_s = intervals.around(1 / seconds, margin) if seconds > 0 else None
