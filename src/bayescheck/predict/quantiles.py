"""Interval ends of a mixture, for the linear predictor and for a new observation."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.families import FAMILIES, Family
from bayescheck.core.predictive import Latent
from bayescheck.predict.compress import GROUPS, compress, match_moments, spread_out
from bayescheck.predict.pieces import at_rows, average

NORMAL = FAMILIES["normal"]
MOST_UNCOMPRESSED = 200
# Strata for each group of draws, where the noise blurs η's own shape and where it does not.
COARSE, FINE = 4, 48
# Newton's error after a step is about the square of the step.
LAST_STEP = 2e-6
MOST_STEPS = 200
# Floats hold whole numbers up to here, and an end beyond is reported as infinite.
LARGEST_COUNT = 2.0**53
LARGEST_LOG_MEAN = 100


def latent_ends(latent: Latent, ends: Array, variance: Array) -> Array:
    """(2, n) quantiles of η, whose variance over the components' means is `variance`."""
    if latent.variance is not None:
        noiseless = replace(latent, given={"sigma": np.zeros((1, 1))})
        blurred = 4 * variance <= average(latent.variance, latent.weights)
        return outcome_ends(NORMAL, noiseless, ends, blurred)
    if latent.weights is not None:
        weights = np.broadcast_to(latent.weights, latent.mean.shape)
        return np.quantile(latent.mean, ends, axis=0, weights=weights, method="inverted_cdf")
    # Selecting one rank at a time in contiguous rows is several times faster than np.quantile.
    by_row, found = latent.mean.T.copy(), []
    for place in ends * (len(latent.mean) - 1):
        by_row.partition(rank := math.ceil(place), axis=1)
        if rank == place:
            found.append(by_row[:, rank].copy())
        else:
            found.append(
                (rank - place) * by_row[:, :rank].max(axis=1) + place % 1 * by_row[:, rank]
            )
    return np.array(found)


def outcome_ends(family: Family, latent: Latent, ends: Array, blurred: Array) -> Array:
    """(2, n) quantiles of a new observation. `blurred` marks rows where noise dominates."""
    is_shared = latent.variance is None
    if family is NORMAL and latent.variance is not None:
        sigma = np.sqrt(latent.variance.clip(0) + latent.given["sigma"] ** 2)
        latent = Latent(latent.mean, None, {"sigma": sigma}, latent.weights)
    latent = spread_out(latent)
    solve = _real_ends if family.support == "real" else _count_ends
    if latent.weights is not None or len(latent.mean) <= MOST_UNCOMPRESSED:
        return solve(family, latent, ends)
    found = np.empty((2, len(blurred)))
    for chosen, strata in (blurred, COARSE), (~blurred, FINE):
        if chosen.any():
            part = latent if chosen.all() else at_rows(latent, chosen)
            found[:, chosen] = solve(family, _fewer(family, part, strata, is_shared), ends)
    return found


def _fewer(family: Family, latent: Latent, strata: int, is_shared: bool) -> Latent:
    """`is_shared` says that each component's noise is the same in every row."""
    width = _width(family, latent)
    if width is None:
        return compress(latent, None, strata * GROUPS // 3)
    if strata == COARSE and family.support == "real" and is_shared:
        return match_moments(latent, width)
    return compress(latent, width, strata)


def _width(family: Family, latent: Latent) -> Array | None:
    """What orders the components by their noise; None if they all have the same."""
    if not family.auxiliary:
        return None
    width = latent.given[family.auxiliary[0]]
    if "nu" in latent.given:
        # The first two terms of Student's 97.5% point. Only the order matters.
        width = width * np.exp(1.2 / latent.given["nu"].clip(0.1))
    return width if np.ndim(width) == 2 and len(width) > 1 else None


def _real_ends(family: Family, latent: Latent, ends: Array) -> Array:
    # The noise is symmetric, so the upper end is a lower end in the mirror, and as precise.
    mirrored = replace(latent, mean=-latent.mean)
    return np.array([_lower_end(family, latent, ends[0]), -_lower_end(family, mirrored, ends[0])])


def _lower_end(family: Family, latent: Latent, tail: float) -> Array:
    """Solve Φ⁻¹(F(y)) = Φ⁻¹(tail), which is nearly linear in y, by safeguarded Newton steps."""
    goal = special.ndtri(tail)
    standard = goal if family is NORMAL else family.call("ppf", np.zeros(()), _unit(latent), tail)
    reach = np.broadcast_to(latent.given["sigma"] * standard, latent.mean.shape)
    own = latent.mean + reach
    low, high = own.min(axis=0), own.max(axis=0)
    centre = average(latent.mean, latent.weights)
    variance = average((latent.mean - centre) ** 2, latent.weights)
    typical = np.exp(average(np.log(np.maximum(-reach, np.finfo(float).tiny)), latent.weights))
    found = np.clip(centre - np.sqrt(goal**2 * variance + typical**2), low, high)
    active = np.flatnonzero(low < high)
    for _ in range(MOST_STEPS):
        if not len(active):
            break
        part, y = latent if len(active) == len(found) else at_rows(latent, active), found[active]
        mass, density = _mass_and_density(family, part, y)
        score = special.ndtri(mass)
        low[active] = below = np.where(mass < tail, y, low[active])
        high[active] = above = np.where(mass < tail, high[active], y)
        newton = y + (goal - score) * np.exp(-(score**2) / 2) / (np.sqrt(2 * np.pi) * density)
        inside = (below <= newton) & (newton <= above)
        found[active] = np.where(inside, newton, (below + above) / 2)
        settled = inside & (np.abs(goal - score) < LAST_STEP)
        active = active[~settled & (found[active] != y)]
    return found


def _unit(latent: Latent) -> dict[str, Array | float]:
    return {**latent.given, "sigma": 1.0}


def _mass_and_density(family: Family, latent: Latent, y: Array) -> tuple[Array, Array]:
    sigma = np.maximum(latent.given["sigma"], 1e-300)
    z = (y - latent.mean) / sigma
    if family is NORMAL:
        mass, density = special.ndtr(z), np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    else:
        mass, density = (family.call(f, np.zeros(()), _unit(latent), z) for f in ("cdf", "pdf"))
    return average(mass, latent.weights), average(density / sigma, latent.weights)


def _count_ends(family: Family, latent: Latent, ends: Array) -> Array:
    """The least counts whose cumulative probability reaches each end."""
    if family.link == "log":
        latent = replace(latent, mean=latent.mean.clip(max=LARGEST_LOG_MEAN))
    means, variances = family.call("stats", latent.mean, dict(latent.given), moments="mv")
    centre = average(means, latent.weights)
    sd = np.sqrt(average(variances + (means - centre) ** 2, latent.weights))

    def mass(rows: Array, counts: Array) -> Array:
        part = at_rows(latent, rows)
        return average(family.call("cdf", part.mean, dict(part.given), counts), part.weights)

    return np.array([_bisect(mass, end, np.nan_to_num(centre), np.nan_to_num(sd)) for end in ends])


def _bisect(mass: Callable[[Array, Array], Array], end: float, centre: Array, sd: Array) -> Array:
    # By Cantelli's inequality, no distribution with these moments has its quantile outside.
    low = np.clip(np.floor(centre - sd * np.sqrt((1 - end) / end)) - 1, -1, LARGEST_COUNT)
    high = np.minimum(np.ceil(centre + sd * np.sqrt(end / (1 - end))), LARGEST_COUNT)
    while len(active := np.flatnonzero(high - low > 1)):
        middle = low[active] + (high[active] - low[active]) // 2
        reached = mass(active, middle) >= end
        high[active[reached]], low[active[~reached]] = middle[reached], middle[~reached]
    return np.where(high < LARGEST_COUNT, high, np.inf)
