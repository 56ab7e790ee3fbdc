"""The likelihood of an outcome whose linear predictor is only known to be normal."""

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.predictive import Latent, normal_rule

GAUSS_NODES, STRATA, CLASS_POINTS = 15, 32, 64
MOST_NEWTON_STEPS = 60
# In the family's units of η.
LONGEST_STEP, DIFFERENCE = 2.0, 1e-4


def about_the_peak(family: Family, y: Array, latent: Latent) -> Array:
    """Gauss's rule, centred and scaled on the integrand: a large count makes it very narrow."""
    mean, precision, given = latent.mean, 1 / np.asarray(latent.variance), latent.given
    unit = family.unit(mean, **given) * np.ones(mean.shape)
    peak, longest, before = mean.copy(), LONGEST_STEP * unit, np.zeros(mean.shape)
    nudge = DIFFERENCE * unit
    for _ in range(MOST_NEWTON_STEPS):
        score = family.score(y, peak, **given)
        curvature = np.fmax((score - family.score(y, peak + nudge, **given)) / nudge, 0) + precision
        step = (score - precision * (peak - mean)) / curvature
        if not (step**2 * curvature > 1e-3).any():
            break
        # The integrand has one peak, so a change of direction means that a step went past it.
        longest[step * before < 0] /= 2
        peak += (before := step.clip(-longest, longest))
    width, total = curvature**-0.5, np.full(mean.shape, -np.inf)
    for node, weight in zip(*normal_rule(GAUSS_NODES), strict=True):
        eta = peak + width * node
        height = family.log_density(y, eta, **given) - precision * (eta - mean) ** 2 / 2
        np.logaddexp(total, height + node**2 / 2 + np.log(weight), out=total)
    return total + np.log(width) + np.log(precision) / 2


def from_both_sides(family: Family, y: Array, latent: Latent) -> Array:
    """Heavy-tailed noise gives the integrand a peak at the mean and another at y.

    So nodes are taken from the quantiles of both the effect and the noise, and weighed by the
    sum of the two densities.
    """
    sd, given = np.sqrt(np.asarray(latent.variance)), latent.given
    edges = special.ndtr(np.linspace(-4, 4, 2 * STRATA + 1))
    shares = np.diff(edges[::2]) / (edges[-1] - edges[0])
    total, log_sd = np.full(latent.mean.shape, -np.inf), np.log(sd * np.sqrt(2 * np.pi))
    for middle, share in zip(edges[1::2], shares, strict=True):
        noise = family.quantile(middle, np.zeros(()), **given)
        for eta in latent.mean + sd * special.ndtri(middle), y - noise:
            effect = -np.square((eta - latent.mean) / sd) / 2 - log_sd
            fit = family.log_density(y, eta, **given)
            np.logaddexp(total, np.log(share) - np.logaddexp(-effect, -fit), out=total)
    return total


def by_strata(family: Family, y: Array, latent: Latent) -> Array:
    """A class's chance is bounded and smooth, so evenly spread points are enough."""
    sd, total = np.sqrt(np.asarray(latent.variance)), np.full(latent.mean.shape[:2], -np.inf)
    points = stats.qmc.Sobol(latent.mean.shape[2], scramble=False).random(CLASS_POINTS)
    for scores in special.ndtri(points + 0.5 / CLASS_POINTS):
        np.logaddexp(total, family.log_density(y, latent.mean + sd * scores), out=total)
    return total - np.log(CLASS_POINTS)
