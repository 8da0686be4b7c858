"""The settings that change what a file says, and that `compare` therefore judges."""

from ggufprobe.records.settings import Settings


def cache_types(settings: Settings) -> tuple[str, str]:
    return settings.cache_type_k, settings.cache_type_v
