"""Quantiles of a mixture, each of whose components is a family at one point of η."""

import math

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.predictive import Latent, at_rows, average

# Newton's error after a step is about the square of the step.
LAST_STEP = 2e-6
MOST_STEPS = 200
# Floats hold whole numbers up to here, and an end beyond is reported as infinite.
LARGEST_COUNT = 2.0**53


def point_ends(points: Array, weights: Array | None, ends: Array) -> Array:
    """(2, n) quantiles of (K, n) points."""
    if weights is not None:
        weights = np.broadcast_to(weights, points.shape)
        return np.quantile(points, ends, axis=0, weights=weights, method="inverted_cdf")
    # Selecting one rank at a time in contiguous rows is several times faster than np.quantile.
    by_row, found = points.T.copy(), []
    for place in ends * (len(points) - 1):
        by_row.partition(rank := math.ceil(place), axis=1)
        if rank == place:
            found.append(by_row[:, rank].copy())
        else:
            found.append(
                (rank - place) * by_row[:, :rank].max(axis=1) + place % 1 * by_row[:, rank]
            )
    return np.array(found)


def continuous_ends(family: Family, latent: Latent, ends: Array) -> Array:
    """Solve Φ⁻¹(F(y)) = Φ⁻¹(end), which is nearly linear in y, by safeguarded Newton steps.

    An end may differ by row.
    """
    medians = family.quantile(0.5, latent.mean, **latent.given)
    centre = average(medians, latent.weights)
    variance = average((medians - centre) ** 2, latent.weights)

    def solve(level: Array) -> Array:
        own = family.quantile(level, latent.mean, **latent.given)
        levels = np.broadcast_to(level, centre.shape)
        goal = special.ndtri(levels)
        low, high = own.min(axis=0), own.max(axis=0)
        reach = np.maximum(np.abs(own - medians), np.finfo(float).tiny)
        typical = np.exp(average(np.log(reach), latent.weights))
        start = centre + np.sign(goal) * np.sqrt(goal**2 * variance + typical**2)
        found, active = np.fmin(np.fmax(start, low), high), np.flatnonzero(low < high)
        for _ in range(MOST_STEPS):
            if not len(active):
                break
            y, end = found[active], levels[active]
            goal = special.ndtri(end)
            part = latent if len(active) == len(found) else at_rows(latent, active)
            mass, density = (
                average(each, part.weights)
                for each in family.mass_and_density(y, part.mean, **part.given)
            )
            score = special.ndtri(mass)
            low[active] = below = np.where(mass < end, y, low[active])
            high[active] = above = np.where(mass < end, high[active], y)
            newton = y + (goal - score) * np.exp(-(score**2) / 2) / (np.sqrt(2 * np.pi) * density)
            # Beside a pole of the density, a step is lost in rounding however far the goal is.
            is_stuck = (newton == y) & ~(np.abs(goal - score) < LAST_STEP)
            inside = (below <= newton) & (newton <= above) & ~is_stuck
            # A positive outcome may span hundreds of orders of magnitude.
            middle = np.where(
                below > 0, np.abs(below) ** 0.5 * np.abs(above) ** 0.5, (below + above) / 2
            )
            found[active] = np.where(inside, newton, middle)
            settled = inside & (np.abs(goal - score) < LAST_STEP)
            active = active[~settled & (found[active] != y)]
        return found

    return np.array([solve(end) for end in ends])


def count_ends(family: Family, latent: Latent, ends: Array) -> Array:
    """The least counts whose cumulative probability reaches each end."""
    means, variances = family.moments(latent.mean, **latent.given)
    centre = average(means, latent.weights)
    sd = np.sqrt(average(variances + (means - centre) ** 2, latent.weights))

    def bisect(end: float) -> Array:
        # By Cantelli's inequality, no distribution with these moments has its quantile outside.
        low = np.fmax(np.floor(centre - sd * np.sqrt((1 - end) / end)) - 1, -1)
        high = np.fmin(np.ceil(centre + sd * np.sqrt(end / (1 - end))), LARGEST_COUNT)
        while len(active := np.flatnonzero(high - low > 1)):
            middle, part = low[active] + (high[active] - low[active]) // 2, at_rows(latent, active)
            reached = average(family.cdf(middle, part.mean, **part.given), part.weights) >= end
            high[active[reached]], low[active[~reached]] = middle[reached], middle[~reached]
        return np.where(high < LARGEST_COUNT, high, np.inf)

    return np.array([bisect(end) for end in ends])
