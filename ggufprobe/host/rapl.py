"""The energy that the processors and their memory have used, from Linux's RAPL counters, where they may be read."""

from pathlib import Path

ROOT = Path("/sys/class/powercap")
ZONES = "intel-rapl:*"  # AMD's too


def joules() -> float | None:
    """Since some past moment. The count starts again now and then."""
    try:
        zones = [zone for zone in ROOT.glob(ZONES) if (zone / "name").read_text().startswith(("package", "dram"))]
        return sum(int((zone / "energy_uj").read_text()) for zone in zones) / 1e6 if zones else None
    except (OSError, ValueError):
        return None
