"""Standing in for a mixture with fewer or simpler components, the same way in every row."""

from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.predictive import Latent

GROUPS = 12
# Strata are of equal width in normal scores out to here, so that the tails get small ones.
OUTERMOST_SCORE = 3.0
SPREAD_DRAWS = 8000
GOLDEN = (5**0.5 - 1) / 2


@cache
def _edges(count: int, strata: int) -> Array:
    reach = min(OUTERMOST_SCORE, strata**0.5) * (1 - 2 / strata)
    inner = count * special.ndtr(np.linspace(-reach, reach, strata - 1))
    return np.unique(np.concatenate([[0], inner.round(), [count]]).astype(int))


def compress(latent: Latent, width: Array | None, strata: int) -> Latent:
    """Merge equally weighted components that are alike.

    They are grouped by `width`, (K, 1) or (K, n), which says how noisy each is. Within a group
    they are sorted by η and averaged in `strata` runs, which are then stretched to have the
    group's variance. So heavy tails, skew, and η's dependence on the noise all survive.
    """
    count = len(latent.mean)
    order = None if width is None else np.argsort(width, axis=0, kind="stable")
    groups = np.array([0, count]) if width is None else _edges(count, GROUPS)

    def ordered(array: Array) -> Array:
        if order is None:
            return array
        return array[order[:, 0]] if order.shape[1] == 1 else np.take_along_axis(array, order, 0)

    by_row = ordered(latent.mean).T.copy()
    parts = [_stratify(by_row[:, start:stop], strata) for start, stop in pairwise(groups)]
    repeats = [len(sizes) for _, sizes in parts]

    def by_group(array: Array) -> Array:
        if np.ndim(array) < 2 or len(array) == 1:
            return array
        means = np.add.reduceat(ordered(array), groups[:-1]) / np.diff(groups)[:, None]
        return np.repeat(means, repeats, axis=0)

    return Latent(
        np.concatenate([nodes.T for nodes, _ in parts]),
        None if latent.variance is None else by_group(latent.variance),
        {name: by_group(value) for name, value in latent.given.items()},
        np.concatenate([sizes for _, sizes in parts])[:, None] / count,
    )


def _stratify(draws: Array, strata: int) -> tuple[Array, Array]:
    """Nodes (rows, strata), and the number of draws in each. `draws` is overwritten."""
    draws.sort(axis=1)
    middle = draws[:, draws.shape[1] // 2, None].copy()
    draws -= middle
    edges = _edges(draws.shape[1], strata)
    sizes = np.diff(edges)
    nodes = np.add.reduceat(draws, edges[:-1], axis=1) / sizes
    mean = (nodes @ sizes / edges[-1])[:, None]
    nodes -= mean
    kept = nodes**2 @ sizes
    whole = np.vecdot(draws, draws) - edges[-1] * mean[:, 0] ** 2
    stretch = np.sqrt(np.divide(whole.clip(0), kept, out=np.ones_like(kept), where=kept > 0))
    return middle + mean + nodes * stretch[:, None], sizes


def spread_out(latent: Latent) -> Latent:
    """Point components in place of normal ones, by fixed, stratified and antithetic noise."""
    if latent.variance is None:
        return latent
    count = len(latent.mean)
    pairs = max(1, SPREAD_DRAWS // (2 * count))
    classes = latent.mean.shape[2:]
    noise = _noise(pairs, count, *classes).reshape(2 * pairs, count, 1, *classes)
    mean = latent.mean + np.sqrt(latent.variance.clip(0)) * noise

    def tiled(array: Array) -> Array:
        if np.ndim(array) < 2:
            return array
        return np.tile(np.broadcast_to(array, (count, array.shape[1])), (2 * pairs, 1))

    return Latent(
        mean.reshape(-1, *mean.shape[2:]),
        given={name: tiled(value) for name, value in latent.given.items()},
        weights=None if latent.weights is None else tiled(latent.weights) / (2 * pairs),
    )


@cache
def _noise(pairs: int, count: int, classes: int = 1) -> Array:
    """(2 × pairs, count, classes) normal scores, stratified within each component and overall."""
    rng = np.random.default_rng(0)
    # Steps of the golden ratio give neighbouring draws, which a chain makes alike, unlike scores.
    steps = np.array([GOLDEN, *rng.uniform(size=classes - 1)])
    ranks = (np.arange(count)[:, None] * steps % 1).argsort(axis=0).argsort(axis=0)
    strata = rng.permuted(np.indices((pairs, count, classes))[0], axis=0)
    # The quarter makes the mirrored scores fall midway between these.
    scores = special.ndtri((strata + (ranks + 0.25) / count) / pairs)
    return np.concatenate([scores, -scores])
