"""From the posterior of η at some rows to the columns of a prediction, a block at a time."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.predictive import Latent, at_rows
from bayescheck.cores import available_cores
from bayescheck.families.compress import SPREAD_DRAWS

# Small enough that the temporaries of one block stay in the processor's cache.
BLOCK_CELLS = 500_000
MOST_THREADS = 4


def summarise(family: Family, latent: Latent, ends: Array) -> Array:
    """(n, columns), in the order of the family's `column_names`."""
    count, rows = latent.mean.shape[:2]
    if latent.variance is not None and not family.is_gaussian:
        count = max(count, SPREAD_DRAWS)
    step = max(1, BLOCK_CELLS // (count * latent.mean[0, 0].size))
    blocks = [at_rows(latent, slice(at, at + step)) for at in range(0, rows, step)]
    # NumPy lets go of the interpreter's lock in all of this work.
    with ThreadPoolExecutor(min(MOST_THREADS, available_cores())) as threads:
        return np.concatenate(list(threads.map(partial(_summarise_block, family, ends), blocks)))


# Overflow and 0/0 arise only on the way to a limit, which is then the answer.
@np.errstate(all="ignore")
def _summarise_block(family: Family, ends: Array, latent: Latent) -> Array:
    if latent.variance is None:
        return family.columns(latent, ends)
    # A row of a known group takes the same route whether or not a new group is beside it.
    variance, is_open = np.broadcast_to(latent.variance, latent.mean.shape), latent.open_rows
    parts = [
        family.columns(at_rows(replace(latent, variance=left), rows), ends)
        for rows, left in ((~is_open, None), (is_open, variance.clip(0)))
        if rows.any()
    ]
    return np.concatenate(parts)[np.argsort(np.argsort(is_open, kind="stable"))]
