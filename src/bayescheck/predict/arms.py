"""Which of several independent quantities is the greatest, by numerical integration."""

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import IndependentArms
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.result import Result

SCORES = np.linspace(-6.5, 6.5, 2001)
MOST_GRID_POINTS = 12_000


def independent_arms(result: Result) -> ExactPosterior | None:
    """The exact posterior, if its columns are independent and each is the mean of one arm."""
    return result.posterior.exact if isinstance(result.target, IndependentArms) else None


def quantile_table(arms: ExactPosterior) -> Array:
    """(scores, arms), which `contest` takes."""
    return arms.quantiles(special.ndtr(SCORES))


def contest(quantiles: Array) -> tuple[Array, Array]:
    """Each arm's chance of being the greatest, and its expected shortfall from the greatest.

    With Gᵢ = ∏ⱼ≠ᵢ Fⱼ, they are ∫ Gᵢ dFᵢ and ∫ Fᵢ (1 − Gᵢ) dx. The grid joins every arm's
    quantiles, so that a narrow arm beside a wide one is resolved too.
    """
    points = np.unique(quantiles)
    grid = np.append(points[: -1 : 1 + len(points) // MOST_GRID_POINTS], points[-1])
    log_own = np.column_stack([_log_cumulative(column, grid) for column in quantiles.T])
    own, others = np.exp(log_own), np.exp(log_own.sum(axis=1, keepdims=True) - log_own)
    best = np.trapezoid(others, own, axis=0) + own[0] * others[0]
    return best / best.sum(), np.trapezoid(own * (1 - others), grid, axis=0)


def _log_cumulative(quantiles: Array, grid: Array) -> Array:
    # Quantiles within rounding of 0 or 1 repeat.
    points, first = np.unique(quantiles, return_index=True)
    scores = np.interp(grid, points, SCORES[first])
    return special.log_ndtr(np.where(grid >= points[-1], np.inf, scores))
