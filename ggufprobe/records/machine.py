"""The machine that made a record. It holds no host name, user name or path, so a record can be shared."""

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.section import Section


class Device(Section):
    """A GPU that the engine can use, or a device that an RPC server lends."""

    name: str
    description: str
    backend: str
    total_bytes: int | None = None
    free_bytes: int | None = None
    shares_ram: bool = False
    read_bytes_per_s: Estimate | None = None
    process_bytes: int = 0  # what each process that runs on it holds there, besides the engine's buffers
    round_trip_s: float | None = None  # to its server
    link_bytes_per_s: float | None = None
    kernel_ram_bytes: int = 0  # what each such process takes in RAM, as the driver loads kernels


class Engine(Section):
    version: str
    features: list[str] = []
    devices: list[Device] = []


class Bandwidth(Section):
    threads: int
    read_bytes_per_s: Estimate


class Machine(Section):
    processor: str | None = None
    system: str | None = None
    physical_cores: int | None = None
    logical_cores: int | None = None
    usable_cores: int | None = None
    cpu_quota_cores: float | None = None
    cache_bytes: dict[str, int] = {}  # by level, summed over the usable processors
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    available_bytes: int | None = None
    gpus: list[str] = []  # makers of the GPUs that the system shows, whether or not the engine can use them
    engine: Engine | None = None
    read_bytes_per_s: Estimate | None = None
    bandwidth: list[Bandwidth] = []
