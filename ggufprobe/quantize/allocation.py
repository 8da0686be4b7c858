"""Picks one option for each tensor, for the least KL within a size: a multiple-choice knapsack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SIZE_CLASSES = 8192  # the best choice so far is kept for each


class Option(NamedTuple):
    bytes: int
    kld: float


def allocate(options: Sequence[Sequence[Option]], room: int, close_enough: int) -> list[int]:
    """An index into each list, with at most `room` bytes in all, and at least `close_enough` if any choice has.

    The smallest options together must fit.
    """
    least = [min(option.bytes for option in each) for each in options]
    spare = room - sum(least)
    assert spare >= 0
    extra: NDArray[np.int64] = np.zeros(1, np.int64)
    kld: NDArray[np.float64] = np.zeros(1)
    steps = []
    for each, smallest in zip(options, least, strict=True):
        extras = (extra[:, None] + np.array([option.bytes - smallest for option in each], np.int64)).ravel()
        klds = (kld[:, None] + [option.kld for option in each]).ravel()
        classes = extras // (spare // SIZE_CLASSES + 1)
        order = np.lexsort((klds, classes))
        order = order[extras[order] <= spare]
        kept = order[np.unique(classes[order], return_index=True)[1]]
        extra, kld = extras[kept], klds[kept]
        steps.append(kept.astype(np.int32))
    state = int(np.lexsort((kld, sum(least) + extra < close_enough))[0])
    chosen = []
    for each, origins in zip(reversed(options), reversed(steps), strict=True):
        state, index = divmod(int(origins[state]), len(each))
        chosen.append(index)
    return chosen[::-1]
