"""Which speeds, in different runs, are of the same model. File names play no part."""

from collections import defaultdict
from collections.abc import Iterable

from ggufprobe.lineup.runs import Run
from ggufprobe.records.contents import FileFacts

Size = tuple[int | None, int | None]


def numbered(name: str, taken: Iterable[str]) -> str:
    """`name`, with a number after it if it is taken."""
    taken, unique, number = set(taken), name, 1
    while unique in taken:
        number += 1
        unique = f"{name} ({number})"
    return unique


def with_matched_names(runs: list[Run]) -> tuple[list[Run], list[str]]:
    """The runs, with one name for each model and another for any other; and the names of those that are ambiguous."""
    speeds = [speed for run in runs for speed in run.speeds]
    fingerprints = _fingerprints_by_size([speed.file for speed in speeds])
    names: dict[object, str] = {}
    ambiguous = []
    for speed in speeds:
        if (identity := _identity(speed.file, fingerprints)) not in names:
            names[identity] = numbered(speed.model, names.values())
            if not speed.file.fingerprint and fingerprints.get(_size(speed.file), "") is None:
                ambiguous.append(names[identity])
    renamed = [
        run._replace(speeds=[each._replace(model=names[_identity(each.file, fingerprints)]) for each in run.speeds])
        for run in runs
    ]
    return renamed, ambiguous


def _fingerprints_by_size(files: list[FileFacts]) -> dict[Size, str | None]:
    """None for a size that several files have: fine-tunes of one model share a size, and so do Q4_0 and IQ4_NL."""
    fingerprints: dict[Size, set[str]] = defaultdict(set)
    labels: dict[Size, set[str | None]] = defaultdict(set)
    for file in files:
        if file.fingerprint:
            fingerprints[_size(file)].add(file.fingerprint)
        else:
            labels[_size(file)].add(file.label)
    return {size: min(found) if len(found) == len(labels[size]) == 1 else None for size, found in fingerprints.items()}


def _identity(file: FileFacts, fingerprints: dict[Size, str | None]) -> object:
    if file.fingerprint:
        return file.fingerprint
    if not all(_size(file)):
        return id(file)  # nothing is known of it, so it matches nothing else
    return fingerprints.get(_size(file)) or (_size(file), file.label)


def _size(file: FileFacts) -> Size:
    return file.weights, file.tensor_bytes
