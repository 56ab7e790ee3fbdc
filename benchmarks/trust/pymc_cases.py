"""Models written in PyMC, for which bayescheck knows no structure. pm.Data keeps one compile."""

import numpy as np
import pymc as pm

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Rng, log_uniform
from benchmarks.trust.truths import DRAWS, conditionally_normal, log_normal, log_student, on_grid

SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PRIOR_SD = 5.0


def centred_schools(rng: Rng) -> Case:
    """The eight schools' design, from a deep funnel to none."""
    y = rng.normal(5, np.hypot(SCHOOL_ERRORS, log_uniform(rng, 3, 50)))
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=8)
        pm.Normal("y", theta, SCHOOL_ERRORS, observed=pm.Data("effects", y))

    def truth(rng: Rng) -> dict[str, Array]:
        apart = np.diag(np.arange(9) > 0)
        (log_tau,), latent = conditionally_normal(
            y,
            np.eye(9)[1:],
            lambda t: (25 + np.exp(2 * t[..., None]) * apart, SCHOOL_ERRORS**2),
            lambda t: log_student(np.exp(t), 1, 0, 5) + t,
            [(-8, 8)],
            rng,
        )
        return {"mu": latent[:, 0], "tau": np.exp(log_tau), "theta": latent[:, 1:]}

    return Case(model, None, truth)


def _two_bumps(means: Array, sds: Array, share: float, *, is_reachable: bool = True) -> Case:
    """A normal prior in the plane times a mixture of two normals, which is again such a mixture."""
    variances = 1 / (sds**-2 + PRIOR_SD**-2)
    evidence = log_normal(means, 0, np.hypot(sds, PRIOR_SD)).sum(axis=1)
    log_weights = np.log([1 - share, share]) - evidence
    with pm.Model() as model:
        point = pm.Normal("point", 0, PRIOR_SD, shape=2)
        bumps = pm.Normal.dist(pm.Data("means", means), pm.Data("sds", sds))
        terms = pm.logp(bumps, point).sum(axis=1) + pm.Data("log_weights", log_weights)
        pm.Potential("bumps", pm.math.logsumexp(terms))

    def truth(rng: Rng) -> dict[str, Array]:
        at = (np.arange(DRAWS) < share * DRAWS).astype(int)
        return {"point": rng.normal((variances * means / sds**2)[at], np.sqrt(variances[at]))}

    return Case(model, None, truth, is_reachable=is_reachable)


def two_modes(rng: Rng) -> Case:
    means = rng.normal(0, 4, (2, 2))
    sds = np.exp(rng.uniform(-1.5, -0.5)) * np.exp(rng.uniform(-0.35, 0.35, (2, 2)))
    return _two_bumps(means, sds, log_uniform(rng, 0.01, 0.5))


def needle(rng: Rng) -> Case:
    """A third of the mass in a mode whose basin holds about a millionth of the prior."""
    angle = rng.uniform(0, 2 * np.pi)
    means = np.array([[0, 0], [7 * np.cos(angle), 7 * np.sin(angle)]])
    return _two_bumps(means, np.array([[1.0, 1.0], [0.001, 0.001]]), 1 / 3, is_reachable=False)


def _curve(t: Array, y: Array, noise: float, wave: float) -> Case:
    """a·exp(-bt), or with `wave` = 1, a·sin(bt)."""

    def mean(xp: object, a: Array, b: Array, t: Array, wave: float) -> Array:
        return a * (wave * xp.sin(b * t) + (1 - wave) * xp.exp(-b * t))

    with pm.Model() as model:
        a, b = pm.LogNormal("a", 0, 0.7), pm.LogNormal("b", 0, 0.7)
        curve = mean(pm.math, a, b, pm.Data("t", t), pm.Data("wave", wave))
        pm.Normal("y", curve, pm.Data("noise", noise), observed=pm.Data("heights", y))

    def log_density(log_a: Array, log_b: Array) -> Array:
        fit = log_normal(y, mean(np, np.exp(log_a), np.exp(log_b), t, wave), noise).sum(axis=1)
        return fit + (log_normal(log_a, 0, 0.7) + log_normal(log_b, 0, 0.7))[:, 0]

    def truth(rng: Rng) -> dict[str, Array]:
        return dict(zip("ab", np.exp(on_grid(log_density, [(-4, 4)] * 2, rng)), strict=True))

    return Case(model, None, truth)


def curved_ridge(rng: Rng) -> Case:
    """A decay seen over so short a time that its height and its rate trade off."""
    t, noise = rng.uniform(1, rng.uniform(1.02, 1.5), 10), log_uniform(rng, 0.03, 0.3)
    return _curve(t, rng.normal(2 * np.exp(-t), noise), noise, 0.0)


def unknown_frequency(rng: Rng) -> Case:
    """A mode for each alias of the frequency."""
    t, noise = rng.uniform(0, rng.uniform(5, 15), 10), rng.uniform(0.3, 0.7)
    return _curve(t, rng.normal(np.sin(log_uniform(rng, 0.5, 2.5) * t), noise), noise, 1.0)


KINDS = (centred_schools, two_modes, needle, curved_ridge, unknown_frequency)
