"""Leaving one row out by reweighting a grid: 1 / p(yᵢ | the rest) = E[1 / p(yᵢ | θ, the rest)]."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.errors import Unavailable
from bayescheck.exact.quadrature import Function, Grid

MOST_CELLS = 40_000_000
MOST_REFITS = 10
# The outermost nodes hold this share of the posterior, and may hold that once reweighted.
RIM, RIM_REWEIGHTED = 1e-9, 1e-4


def reweighted(
    grid: Grid,
    rows: int,
    log_predictive: Callable[[Array, Array], Array],
    integrate_with: Callable[[Function], Grid],
) -> Array | None:
    """log p(yᵢ | the rest), or None where that would be too costly or inexact.

    `log_predictive(points, positions)` is NaN where rounding has spoilt it. A row whose absence
    moves the posterior off the grid gets a grid of its own, from `integrate_with(extra term)`.
    """
    order = np.argsort(grid.weights)
    below = np.empty(len(order))
    below[order] = grid.weights[order].cumsum()
    used = below > RIM / 1000
    points, weights = grid.points[used], grid.weights[used]
    rim = ((below < RIM) | (grid.edge > 0))[used]
    if rows * len(points) > MOST_CELLS:
        return None
    scores, doubtful = np.empty(rows), np.empty(rows, dtype=bool)
    for batch in batches(rows, len(points)):
        terms = np.log(weights)[:, None] - log_predictive(points, np.arange(rows)[batch])
        spoilt = ~np.isfinite(terms)
        if (weights @ spoilt).max() > RIM_REWEIGHTED:
            return None
        terms[spoilt] = -np.inf
        scores[batch] = -special.logsumexp(terms, axis=0)
        doubtful[batch] = np.exp(terms[rim] + scores[batch]).sum(axis=0) > RIM_REWEIGHTED
    if doubtful.sum() > MOST_REFITS:
        return None
    for row in np.flatnonzero(doubtful).tolist():

        def removal(points: Array, row: int = row) -> Array:
            return -log_predictive(points, np.array([row]))[:, 0]

        try:
            scores[row] = grid.log_integral - integrate_with(removal).log_integral
        except Unavailable:
            return None
    return scores
