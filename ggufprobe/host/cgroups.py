"""A container's limits, which psutil does not see. Where there are no control groups, there are none."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


class MemoryLimit(NamedTuple):
    bytes: int
    free_bytes: int


def cpu_quota() -> float | None:
    """The tightest quota, in cores."""
    quotas = []
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # no quota reads "max" or -1
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def memory_limits() -> list[MemoryLimit]:
    limits = []
    for group in _groups("memory"):
        words = _words(group / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        for limit_file, usage_file, prefix in [
            ("memory.max", "memory.current", ""),
            ("memory.high", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ]:
            limit, usage = _words(group / limit_file), _words(group / usage_file)
            if limit and usage and limit[0].isdigit():
                reclaimable = sum(int(stat.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
                limits.append(MemoryLimit(int(limit[0]), max(0, int(limit[0]) - int(usage[0]) + reclaimable)))
    return limits


def _groups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, in both versions of the hierarchy: a limit on any of them binds."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(name.lstrip("/"))
            mount = ROOT / controller if controllers else ROOT
            yield from (mount / group for group in (relative, *relative.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
