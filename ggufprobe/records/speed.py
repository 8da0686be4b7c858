"""Timed workloads."""

from typing import Literal

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.section import Section

Phase = Literal["prefill", "decode", "both"]  # the last is llama-bench's -pg: a prompt, then decode
Bound = Literal["memory", "compute", "mixed", "disk", "network"]


class Sample(Section):
    """One timed slice: a micro-batch of a prompt, or a few decoded tokens."""

    round: int  # entries' samples of one round were taken side by side
    depth: int  # tokens in each sequence when the slice began
    tokens: int  # over all sequences
    seconds: float
    step_seconds: list[float] = []  # of each decoded token
    major_faults: int | None = None
    ceiling_bytes_per_s: float | None = None


class Speed(Section):
    phase: Phase
    tokens: int
    depth: int
    threads: int | None = None
    tokens_per_s: Estimate | None = None
    predicted: bool = False
    samples: list[Sample] = []
    repetitions: int | None = None
    stopped: Literal["precision", "time", "count"] | None = None
    rejected_samples: int | None = None
    first_token_s: float | None = None
    median_latency_s: float | None = None
    p99_latency_s: float | None = None
    bytes_per_token: int | None = None
    device_share: float | None = None  # of those bytes, the part that GPUs read
    read_bytes_per_s: float | None = None
    ceiling_bytes_per_s: float | None = None
    ceiling_share: float | None = None
    ceiling_tokens_per_s: float | None = None
    bound: Bound | None = None
    error: str | None = None
    prompt_tokens: int = 0  # of the phase "both", whose `tokens` are the decoded ones
    network_share: float | None = None  # of a token's time, from the round trips and transfers that it needs
    joules_per_token: float | None = None  # of the devices that read its weights

    @property
    def test(self) -> str:
        """llama-bench's name for the workload."""
        name = f"pp{self.tokens}" if self.phase == "prefill" else f"tg{self.tokens}"
        name = f"pp{self.prompt_tokens}+{name}" if self.phase == "both" else name
        return f"{name} @ d{self.depth}" if self.depth else name


class TracedWork(Section):
    name: str
    seconds_per_token: float
    share: float
    bytes_per_token: int | None = None
    read_bytes_per_s: float | None = None


class Trace(Section):
    """Where a decoded token's time goes."""

    tokens: int
    depth: int
    plain_seconds_per_token: float
    traced_seconds_per_token: float
    overhead: float
    operations: list[TracedWork]
    weights: list[TracedWork]  # by tensor role and type
    replayed: bool = False  # on devices: the matrix products were run again in groups, since a stop costs more than one
