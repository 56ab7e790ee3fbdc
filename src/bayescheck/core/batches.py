"""Working through many nodes or rows in bounded memory."""

from collections.abc import Callable

import numpy as np

from bayescheck.core.arrays import Array

CELLS_AT_ONCE = 1_000_000


def batches(count: int, cells_each: int) -> list[slice]:
    size = max(1, CELLS_AT_ONCE // max(cells_each, 1))
    return [slice(start, start + size) for start in range(0, max(count, 1), size)]


def in_batches(function: Callable[[Array], Array], items: Array, cells_each: int) -> Array:
    return np.concatenate([function(items[batch]) for batch in batches(len(items), cells_each)])
