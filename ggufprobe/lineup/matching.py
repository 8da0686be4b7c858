"""Which timings, in different runs, are of the same model. File names play no part."""

from collections import defaultdict
from collections.abc import Iterable

from ggufprobe.lineup.timings import Timing

Size = tuple[int | None, int | None]


def numbered(name: str, taken: Iterable[str]) -> str:
    """`name`, with a number after it if it is taken."""
    taken, unique, number = set(taken), name, 1
    while unique in taken:
        number += 1
        unique = f"{name} ({number})"
    return unique


class Models:
    """Gives each model in `timings` one name, and different models different names."""

    def __init__(self, timings: list[Timing]) -> None:
        fingerprints: dict[Size, set[str]] = defaultdict(set)
        labels: dict[Size, set[str | None]] = defaultdict(set)
        for timing in timings:
            if timing.file.fingerprint:
                fingerprints[_size(timing)].add(timing.file.fingerprint)
            else:
                labels[_size(timing)].add(timing.file.label)
        # Fine-tunes of one model share a size, and so do Q4_0 and IQ4_NL: a size must point at one file only.
        self._by_size = {
            size: min(found) for size, found in fingerprints.items() if len(found) == len(labels[size]) == 1
        }
        self._names: dict[object, str] = {}
        for timing in timings:
            if (key := self._key(timing)) not in self._names:
                self._names[key] = numbered(timing.name, self._names.values())

        self.ambiguous = [
            self.name(timing)
            for timing in timings
            if not timing.file.fingerprint and _size(timing) in fingerprints and _size(timing) not in self._by_size
        ]

    def name(self, timing: Timing) -> str:
        return self._names[self._key(timing)]

    def _key(self, timing: Timing) -> object:
        if timing.file.fingerprint:
            return timing.file.fingerprint
        if not all(_size(timing)):
            return id(timing.file)  # nothing is known of it, so it matches nothing else
        return self._by_size.get(_size(timing), (_size(timing), timing.file.label))


def _size(timing: Timing) -> Size:
    return timing.file.weights, timing.file.tensor_bytes
