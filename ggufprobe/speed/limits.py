"""What limits a measured speed, and which readings cannot be true."""

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from ggufprobe.records.machine import Device
from ggufprobe.records.memory import RAM
from ggufprobe.records.speed import Bound, Sample, Speed
from ggufprobe.speed.traffic import Traffic

MEMORY_SHARE = 0.7
COMPUTE_SHARE = 0.5
NETWORK_SHARE = 0.5
DEVICE_CACHE_BYTES = 128 * 2**20  # no device tells its own
IMPOSSIBLE_FACTOR = 3  # of the best ceiling seen; one probe and the next can differ by nearly 2


def ceiling_for(read: dict[str, float], ceilings: dict[str, float], *, at_once: bool = False) -> float | None:
    """The rate at which these bytes could be read, each pool's at its own ceiling, one pool after another."""
    if not read or any(pool not in ceilings for pool in read):
        return None
    return sum(read.values()) / _reading_s(read, ceilings, at_once)


def _reading_s(read: dict[str, float], ceilings: dict[str, float], at_once: bool) -> float:
    seconds = {pool: count / ceilings[pool] for pool, count in read.items()}
    in_ram = seconds.pop(RAM, 0)
    return in_ram + (max(seconds.values(), default=0) if at_once else sum(seconds.values()))


def possible(sample: Sample, traffic: Traffic, best_ceilings: dict[str, float], cache_bytes: int) -> bool:
    """Each step reads the weights once, and what the caches cannot hold must come from memory."""
    if not traffic.certain:
        return True
    uncached = {
        pool: max(0, count - 2 * (cache_bytes if pool == RAM else DEVICE_CACHE_BYTES))
        for pool, count in traffic.weights.items()
        if pool in best_ceilings
    }
    steps = len(sample.step_seconds) or 1
    return sample.seconds > steps * _reading_s(uncached, best_ceilings, traffic.at_once) / IMPOSSIBLE_FACTOR


def verdict(share: float) -> Bound:
    return "memory" if share >= MEMORY_SHARE else "mixed" if share >= COMPUTE_SHARE else "compute"


def explained(row: Speed, traffic: Traffic, resident_bytes: int | None, devices: Sequence[Device] = ()) -> Speed:
    """A timed decode row with its latencies, traffic and verdict."""
    assert row.tokens_per_s
    speed = row.tokens_per_s.value
    latencies = sorted(seconds for sample in row.samples for seconds in sample.step_seconds)
    firsts = [sample.step_seconds[0] for sample in row.samples if sample.depth == row.depth]
    read = traffic.per_token(row.depth + row.tokens / 2)
    bytes_per_token = round(sum(read.values()))
    ceilings = [sample.ceiling_bytes_per_s for sample in row.samples if sample.ceiling_bytes_per_s]
    ceiling = statistics.median(ceilings) if ceilings else None
    network_s = _network_s(traffic, devices)
    row = replace(
        row,
        median_latency_s=statistics.median(latencies),
        p99_latency_s=latencies[-(len(latencies) // 100) - 1],
        first_token_s=statistics.median(firsts) if firsts else None,
        bytes_per_token=bytes_per_token,
        device_share=1 - read.get(RAM, 0) / sum(read.values()),
        read_bytes_per_s=bytes_per_token * speed,
        ceiling_bytes_per_s=ceiling,
        ceiling_share=ceiling and bytes_per_token * speed / ceiling,
        ceiling_tokens_per_s=ceiling and ceiling / bytes_per_token,
        network_share=min(1, network_s * speed / traffic.sequences) if network_s else None,
    )
    return replace(row, bound=_bound(row, traffic, resident_bytes))


def _network_s(traffic: Traffic, devices: Sequence[Device]) -> float:
    """Of one step."""
    return sum(
        exchange.round_trips * device.round_trip_s + exchange.bytes / device.link_bytes_per_s
        for device in devices
        if (exchange := traffic.exchanges.get(device.name)) and device.round_trip_s and device.link_bytes_per_s
    )


def _bound(row: Speed, traffic: Traffic, resident_bytes: int | None) -> Bound | None:
    faulting = statistics.median(sample.major_faults or 0 for sample in row.samples) >= 1
    if faulting and resident_bytes is not None and resident_bytes < traffic.weights.get(RAM, 0):
        return "disk"
    if row.network_share and row.network_share >= NETWORK_SHARE:
        return "network"
    return None if row.ceiling_share is None else verdict(row.ceiling_share)
