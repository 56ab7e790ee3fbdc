"""Rows that count several times, as if they were written out."""

import numpy as np

from bayescheck.core.arrays import Array


def are_whole(frequencies: Array) -> bool:
    return bool((frequencies == frequencies.round()).all())


def copies(frequencies: Array, most: int) -> Array:
    """How many times to write each row: its weight, if those are whole and sum to `most` or less.

    Otherwise they are in proportion to the weights, and one at least.
    """
    if not are_whole(frequencies) or frequencies.sum() > most:
        frequencies = frequencies * most / frequencies.sum()
    return frequencies.round().clip(1).astype(int)


def written_out(frequencies: Array, most: int) -> Array:
    """The row that each copy is of."""
    return np.repeat(np.arange(len(frequencies)), copies(frequencies, most))
