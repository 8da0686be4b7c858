"""Names that tell a run's entries apart."""

import re
from collections import Counter
from collections.abc import Sequence

from ggufprobe.base.prefixes import shared_length
from ggufprobe.records.settings import Settings


def entry_names(entries: Sequence[tuple[str, Settings]]) -> list[str]:
    """Each file's name, with the settings that vary. One file that is named twice is numbered."""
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


def without_folders(entry_name: str) -> str:
    return _folders_and_rest(entry_name)[1]


def _stem(name: str) -> str:
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf\b", "", name)


def shared_name(names: Sequence[str]) -> str:
    """What `short_names` leaves out."""
    return _shortened(names)[0] if names else ""


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Without what all share: `Q8_0` for `model-Q8_0.gguf`, or for `Q8_0/model.gguf`, among its siblings."""
    return dict(zip(names, _shortened(names)[1], strict=True)) if names else {}


def _shortened(names: Sequence[str]) -> tuple[str, list[str]]:
    folders, stems = zip(*(_folders_and_rest(_stem(name)) for name in names), strict=True)
    folders = _without_shared_folders(folders)
    start = _end_of_shared_words(stems)
    if len({stem.partition(" -")[0] for stem in stems}) == 1 and len(set(folders)) > 1 and all(folders):
        start = max(start, len(stems[0].partition(" -")[0]))  # the folders say it all
        short = [f"{'/'.join(each)} {stem[start:].strip()}".strip() for each, stem in zip(folders, stems, strict=True)]
    else:
        short = ["/".join([*each, stem[start:]]) for each, stem in zip(folders, stems, strict=True)]
        if not all(stem[start:] for stem in stems):
            return "", list(names)
    return (stems[0][:start].rstrip("-:/. "), short) if len(set(short) - {""}) == len(short) else ("", list(names))


def _folders_and_rest(name: str) -> tuple[tuple[str, ...], str]:
    """The slashes in an hf: or ollama: name, or in a setting, are not folders."""
    path = re.match(r"(?!hf:|ollama:)(?:(?! -\w+ (?!-)).)*/", name)
    return (tuple(path[0].split("/")[:-1]), name[path.end() :]) if path else ((), name)


def _without_shared_folders(folders: Sequence[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    inner = shared_length(*(each[::-1] for each in folders)) if len(folders) > 1 else 0
    return tuple(each[: len(each) - inner] for each in folders)


def _end_of_shared_words(stems: Sequence[str]) -> int:
    shared = stems[0][: shared_length(*stems)] if len(stems) > 1 else ""
    if " -" in shared:  # one file under several settings: a value keeps its flag
        return shared.rindex(" -") + 1
    return max((separator.end() for separator in re.finditer(r"[-:/]|\.(?=\D)", shared)), default=0)
