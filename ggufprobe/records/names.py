"""Names that tell a run's entries apart."""

import re
from collections import Counter
from collections.abc import Sequence

from ggufprobe.base.prefixes import shared_length
from ggufprobe.records.settings import Settings


def entry_names(entries: Sequence[tuple[str, Settings]]) -> list[str]:
    """Each file's name, with the settings that vary. Names that would still be equal are numbered."""
    varying = [name for name in Settings.__struct_fields__ if len({getattr(each, name) for _, each in entries}) > 1]
    seen: Counter[str] = Counter()
    names = []
    for file_name, settings in entries:
        name = " ".join([file_name, *map(settings.flag, varying)])
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def file_name(entry_name: str, settings: Settings) -> str:
    """Undoes `entry_names`."""
    name = re.sub(r" #\d+$", "", entry_name)
    for field in reversed(Settings.__struct_fields__):
        name = name.removesuffix(f" {settings.flag(field)}")
    return name


def _stem(name: str) -> str:
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf\b", "", name)


def shared_name(names: Sequence[str]) -> str:
    """What `short_names` leaves out."""
    if not names:
        return ""
    stem = _stem(names[0])
    return stem.removesuffix(_stem(short_names(names)[names[0]])).rstrip("-:/. ")


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Without the beginning that all share: `Q8_0` for `model-Q8_0.gguf` among its siblings."""
    stems = [_stem(name) for name in names]
    shared = stems[0][: shared_length(*stems)] if len(stems) > 1 else ""
    if " -" in shared:  # one file under several settings: a value keeps its flag
        start = shared.rindex(" -") + 1
    else:
        start = max((separator.end() for separator in re.finditer(r"[-:/]|\.(?=\D)", shared)), default=0)
    short = [stem[start:] for stem in stems]
    return dict(zip(names, short if all(short) and len(set(short)) == len(short) else names, strict=True))
