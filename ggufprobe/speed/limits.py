"""What limits a measured speed, and which readings cannot be true."""

import statistics

from ggufprobe.records.memory import RAM
from ggufprobe.records.speed import Bound, Sample, Speed
from ggufprobe.speed.traffic import Traffic

MEMORY_SHARE = 0.7
COMPUTE_SHARE = 0.5
IMPOSSIBLE_FACTOR = 3  # of the best ceiling seen; one probe and the next can differ by nearly 2


def ceiling_for(read: dict[str, float], ceilings: dict[str, float]) -> float | None:
    """The rate at which these bytes could be read, each pool's at its own ceiling, one pool after another."""
    if not read or any(pool not in ceilings for pool in read):
        return None
    return sum(read.values()) / sum(count / ceilings[pool] for pool, count in read.items())


def possible(sample: Sample, traffic: Traffic, best_ceilings: dict[str, float], cache_bytes: int) -> bool:
    """Each step reads the weights once, and what the processor's caches cannot hold must come from memory."""
    steps = len(sample.step_seconds) or 1
    least_s = sum(
        max(0, count - 2 * cache_bytes) / (IMPOSSIBLE_FACTOR * best_ceilings[pool])
        for pool, count in traffic.weights.items()
        if pool in best_ceilings
    )
    return sample.seconds > steps * least_s


def verdict(share: float) -> Bound:
    return "memory" if share >= MEMORY_SHARE else "mixed" if share >= COMPUTE_SHARE else "compute"


def explain_decode(row: Speed, traffic: Traffic, resident_bytes: int | None) -> None:
    """Fills in a timed decode row's latencies, traffic and verdict."""
    assert row.tokens_per_s
    latencies = sorted(seconds for sample in row.samples for seconds in sample.step_seconds)
    row.median_latency_s = statistics.median(latencies)
    row.p99_latency_s = latencies[-(len(latencies) // 100) - 1]
    firsts = [sample.step_seconds[0] for sample in row.samples if sample.depth == row.depth]
    row.first_token_s = statistics.median(firsts) if firsts else None

    read = traffic.per_token(row.depth + row.tokens / 2)
    row.bytes_per_token = round(sum(read.values()))
    row.device_share = 1 - read.get(RAM, 0) / sum(read.values())
    row.read_bytes_per_s = row.bytes_per_token * row.tokens_per_s.value
    if ceilings := [sample.ceiling_bytes_per_s for sample in row.samples if sample.ceiling_bytes_per_s]:
        row.ceiling_bytes_per_s = statistics.median(ceilings)
        row.ceiling_share = row.read_bytes_per_s / row.ceiling_bytes_per_s
        row.ceiling_tokens_per_s = row.ceiling_bytes_per_s / row.bytes_per_token
        row.bound = verdict(row.ceiling_share)
    faulting = statistics.median(sample.major_faults or 0 for sample in row.samples) >= 1
    if faulting and resident_bytes is not None and resident_bytes < traffic.weights.get(RAM, 0):
        row.bound = "disk"
