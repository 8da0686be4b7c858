"""What texts or token lists have in common at their start."""

from collections.abc import Sequence


def shared_length(*sequences: Sequence[object]) -> int:
    differences = (at for at, items in enumerate(zip(*sequences, strict=False)) if len(set(items)) > 1)
    return next(differences, min(map(len, sequences), default=0))
