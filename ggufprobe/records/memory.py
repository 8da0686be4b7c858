"""What a model needs, and what it took."""

from ggufprobe.records.section import Section

RAM = "RAM"  # the name of the host's pool; the others are named after their device


class Pool(Section):
    """The part of a model in RAM or on one device."""

    name: str
    weights_bytes: int
    cache_bytes: int
    compute_bytes: int
    needed_bytes: int
    available_bytes: int | None = None
    peak_bytes: int | None = None  # measured; for RAM, the peak RSS


class RssPoint(Section):
    time_s: float  # since the worker began to load
    phase: str  # load, prefill or decode
    rss_bytes: int


class Remedy(Section):
    """A change that would make the model fit."""

    change: str
    needed_bytes: int


class Memory(Section):
    weights_bytes: int | None = None
    repacked_bytes: int | None = None
    cache_bytes: int | None = None
    compute_bytes: int | None = None
    overhead_bytes: int | None = None
    needed_bytes: int | None = None
    available_bytes: int | None = None
    margin_bytes: int | None = None  # of the tightest pool; negative when it does not fit
    fits: bool | None = None
    exact: bool | None = None  # False where arithmetic stands in for the engine's own figures
    pools: list[Pool] = []
    max_context: int | None = None
    server_flags: str | None = None
    remedies: list[Remedy] = []
    predicted_peak_rss_bytes: int | None = None
    peak_rss_bytes: int | None = None
    peak_private_bytes: int | None = None
    peak_file_backed_bytes: int | None = None
    timeline: list[RssPoint] = []
    max_context_on_gpu: int | None = None  # the longest with no layer in RAM, but for a mixture's experts
    projector_bytes: int | None = None  # of weights_bytes
