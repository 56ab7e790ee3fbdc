"""Standing in for a mixture with fewer or simpler components, the same way in every row."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.family import FamilyParameter
from bayescheck.core.predictive import Latent, varies

GROUPS = 12
# Strata are of equal width in normal scores out to here, so that the tails get small ones.
OUTERMOST_SCORE = 3.0
SPREAD_DRAWS = 4000
GOLDEN = (5**0.5 - 1) / 2


@cache
def _edges(count: int, strata: int) -> Array:
    reach = min(OUTERMOST_SCORE, strata**0.5) * (1 - 2 / strata)
    inner = count * special.ndtr(np.linspace(-reach, reach, strata - 1))
    return np.unique(np.concatenate([[0], inner.round(), [count]]).astype(int))


def compress(
    latent: Latent, width: Array | None, strata: int, parameters: tuple[FamilyParameter, ...]
) -> Latent:
    """Merge equally weighted point components that are alike.

    They are grouped by `width`, (K, 1) or (K, n), which says how noisy each is. Within a group
    they are sorted by η and averaged in `strata` runs, which are then stretched to have the
    group's variance. So heavy tails, skew, and η's dependence on the noise all survive.
    """
    count = len(latent.mean)
    order = None if width is None else np.argsort(width, axis=0, kind="stable")
    groups = np.array([0, count]) if width is None else _edges(count, GROUPS)
    by_row = (latent.mean if order is None else _taken(latent.mean, order)).T.copy()
    parts = [_stratify(by_row[:, start:stop], strata) for start, stop in pairwise(groups)]
    repeats = [len(sizes) for _, sizes in parts]
    grouped = latent if order is None else _averaged(latent, order, groups, parameters)
    return Latent(
        np.concatenate([nodes.T for nodes, _ in parts]),
        None,
        grouped.given_with(lambda means: np.repeat(means, repeats, axis=0)),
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


def match_moments(latent: Latent, width: Array, parameters: tuple[FamilyParameter, ...]) -> Latent:
    """Like `compress`, with no sorting by η, where noise blurs it.

    Each group becomes three points with its first four moments: with skewness s and kurtosis k,
    its mean and s/2 ± √(k − 3s²/4) sds from it.
    """
    count = len(latent.mean)
    order, edges = np.argsort(width, axis=0, kind="stable"), _edges(count, GROUPS)
    sizes = np.diff(edges)[:, None]
    mean, variance, third, fourth = np.empty((4, len(sizes), latent.mean.shape[1]))
    for at, (start, stop) in enumerate(pairwise(edges)):
        draws = _taken(latent.mean, order[start:stop])
        mean[at] = draws.mean(axis=0)
        draws -= mean[at]
        squares = draws * draws
        variance[at] = squares.mean(axis=0)
        third[at] = np.einsum("kn,kn->n", squares, draws) / len(draws)
        fourth[at] = np.einsum("kn,kn->n", squares, squares) / len(draws)
    skewness = np.nan_to_num(third / variance**1.5, posinf=0, neginf=0)
    kurtosis = np.fmax(np.nan_to_num(fourth / variance**2, posinf=0), 1 + skewness**2)
    reach = np.sqrt(kurtosis - 0.75 * skewness**2)
    scores = np.array([skewness / 2 - reach, np.zeros_like(reach), skewness / 2 + reach])
    below, above = 1 / (2 * reach * np.abs(scores[::2]))
    weights = np.array([below, (1 - below - above).clip(0), above]) * sizes / count
    given = _averaged(latent, order, edges, parameters).given_with(lambda at: np.tile(at, (3, 1)))
    return Latent(
        np.concatenate(mean + scores * np.sqrt(variance)), None, given, np.concatenate(weights)
    )


def _averaged(
    latent: Latent, order: Array, edges: Array, parameters: tuple[FamilyParameter, ...]
) -> Latent:
    """With each of the family's parameters averaged within each group."""
    given = dict(latent.given)
    for parameter in parameters:
        if varies(values := given[parameter.name]):
            sums = np.add.reduceat(_taken(values, order) ** parameter.power, edges[:-1])
            given[parameter.name] = (sums / np.diff(edges)[:, None]) ** (1 / parameter.power)
    return replace(latent, given=given)


def _taken(array: Array, chosen: Array) -> Array:
    """Components by their places, (M, 1) or (M, n)."""
    if not varies(array):
        return array
    if chosen.shape[1] == 1:
        return array[chosen[:, 0]]
    return np.take_along_axis(array, chosen.reshape(*chosen.shape, *[1] * (array.ndim - 2)), 0)


def resample(latent: Latent, marks: Array) -> Latent:
    """Equally weighted components: those at which the cumulative weight passes each mark."""
    if latent.weights is None:
        return latent
    chosen = np.column_stack(
        [sums.searchsorted(marks * sums[-1]) for sums in latent.weights.cumsum(axis=0).T]
    )
    return Latent(
        _taken(latent.mean, chosen),
        None if latent.variance is None else _taken(latent.variance, chosen),
        latent.given_with(lambda at: _taken(at, chosen)),
    )


def spread_out(latent: Latent) -> Latent:
    """Point components in place of normal ones, by fixed, stratified and antithetic noise."""
    if latent.variance is not None:
        latent = resample(latent, (np.arange(SPREAD_DRAWS // 2) + 0.5) / (SPREAD_DRAWS // 2))
    if latent.variance is None:
        return latent
    count, classes = len(latent.mean), latent.mean.shape[2:]
    pairs = max(1, SPREAD_DRAWS // (2 * count))
    noise = _noise(pairs, count, *classes).reshape(2 * pairs, count, 1, *classes)
    mean = latent.mean + np.sqrt(latent.variance.clip(0)) * noise
    given = latent.given_with(lambda at: np.concatenate([at] * (2 * pairs)))
    return Latent(mean.reshape(-1, *mean.shape[2:]), given=given)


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
