"""Differential equations, curves, and regressions beyond the normal."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Draws, Rng
from benchmarks.trust.sampled_truths import (
    by_importance,
    chosen,
    log_half_normal,
    total,
)
from benchmarks.trust.truths import (
    log_normal,
    log_student,
    on_grid,
)


def epidemic(rng: Rng) -> Case:
    """The SIR equations, solved day by day with the midpoint rule."""

    def day(well, ill, contact, recovery):
        half_well = well - contact * well * ill / 2
        half_ill = ill + (contact * well - recovery) * ill / 2
        infected = contact * half_well * half_ill
        return well - infected, ill + infected - recovery * half_ill

    def course(contact: Array, recovery: Array, first: Array) -> Array:
        states = [(1 - first, first)]
        for _ in range(20):
            states.append(day(*states[-1], contact, recovery))
        return np.hstack([ill for _, ill in states[1:]])

    y = rng.lognormal(np.log(course(rng.uniform(0.6, 1), 0.25, 0.01)), 0.2)
    medians, spreads = np.log([0.8, 0.3, 0.01, 0.2]), np.array([0.3, 0.3, 0.5, 0.5])
    names = ("contact", "recovery", "first", "sigma")
    with pm.Model() as model:
        contact, recovery, first, sigma = map(pm.LogNormal, names, medians, spreads)
        _, ill = pytensor.scan(
            day, None, [1 - first, first], [contact, recovery], n_steps=20, return_updates=False
        )
        pm.LogNormal("y", pt.log(ill), sigma, observed=y)

    def log_density(*theta: Array) -> Array:
        fit = log_normal(np.log(y), np.log(course(*np.exp(theta[:3]))), np.exp(theta[3]))
        return total(fit) + total(log_normal(np.hstack(theta), medians, spreads))

    def truth(rng: Rng) -> Draws:
        return dict(zip(names, np.exp(by_importance(log_density, medians, rng)), strict=True))

    return Case(model, None, truth)


def flip_flop_kinetics(rng: Rng) -> Case:
    """One compartment. Swapping absorption with elimination fits as well, at another volume."""
    t = np.geomspace(0.25, 16, 18)

    def curve(xp: object, absorbed: Array, cleared: Array, volume: Array) -> Array:
        gap = xp.exp(-cleared * t) - xp.exp(-absorbed * t)
        return 10 * absorbed / (volume * (absorbed - cleared)) * gap

    y = rng.normal(curve(np, rng.uniform(0.8, 1.5), 0.25, 2), 0.2)
    medians, names = np.array([-0.3, -0.7, 0]), ("absorbed", "cleared", "volume")
    with pm.Model() as model:
        rates = [pm.LogNormal(name, at, 1) for name, at in zip(names, medians, strict=True)]
        pm.Normal("y", curve(pm.math, *rates), pm.HalfNormal("sigma", 1), observed=y)

    def log_prior(theta: Array) -> Array:
        return total(log_normal(theta, medians, 1))

    def swapped(theta: Array) -> Array:
        return theta @ np.array([[0, 1, -1], [1, 0, 1], [0, 0, 1]])

    def log_density(*columns: Array) -> Array:
        """Folded onto the half where absorption is the faster."""
        theta, noise = np.hstack(columns[:3]), columns[3]
        fit = total(log_normal(y, curve(np, *np.exp(columns[:3])), np.exp(noise)))
        prior = np.logaddexp(log_prior(theta), log_prior(swapped(theta)))
        return fit + prior + log_half_normal(noise, 1) + np.log(columns[0] > columns[1])

    def truth(rng: Rng) -> Draws:
        drawn = by_importance(log_density, np.log([1.1, 0.25, 2, 0.2]), rng).T
        both = np.array([drawn[:, :3], swapped(drawn[:, :3])])
        theta = both[chosen(np.hstack(list(map(log_prior, both))), rng), np.arange(len(drawn))]
        return dict(zip(names, np.exp(theta).T, strict=True)) | {"sigma": np.exp(drawn[:, 3])}

    return Case(model, None, truth)


def marginal_process(rng: Rng) -> Case:
    x = np.sort(rng.uniform(0, 10, 20))
    y = rng.normal(np.sin(x * rng.uniform(0.7, 1.5)), 0.3)
    with pm.Model() as model:
        kernel = pm.HalfNormal("amplitude", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
        process = pm.gp.Marginal(cov_func=kernel)
        process.marginal_likelihood("y", x[:, None], y, sigma=pm.HalfNormal("sigma", 1))

    def log_density(height: Array, length: Array, noise: Array) -> Array:
        squares = (x[:, None] - x) ** 2 / np.exp(2 * length[..., None])
        covariance = np.exp(2 * height[..., None] - squares / 2)
        covariance += (np.exp(2 * noise[..., None]) + 1e-6) * np.eye(20)
        fit = np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, y) @ y
        prior = log_half_normal(height, 2) + 2 * length - np.exp(length) + log_half_normal(noise, 1)
        return prior[:, 0] - fit / 2

    def truth(rng: Rng) -> Draws:
        theta = on_grid(log_density, [(-4, 2.5), (-3, 3), (-5, 1)], rng, {3: 26})
        return dict(zip(("amplitude", "length", "sigma"), np.exp(theta), strict=True))

    return Case(model, None, truth)


def measurement_error(rng: Rng) -> Case:
    true = rng.normal(1, 1.5, 30)
    x, y = rng.normal(true, 0.5), rng.normal(0.5 + 0.8 * true, 0.7)
    with pm.Model() as model:
        latent = pm.Normal("true", pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 2), shape=30)
        pm.Normal("x", latent, 0.5, observed=x)
        w = pm.Normal("w", 0, 3, shape=2)
        pm.Normal("y", w[0] + w[1] * latent, pm.HalfNormal("sigma", 2), observed=y)

    def given_x(mu: Array, t: Array) -> tuple[Array, Array]:
        variance = 1 / (np.exp(-2 * t) + 4)
        return variance * (mu * np.exp(-2 * t) + 4 * x), variance

    def log_density(mu: Array, t: Array, a: Array, b: Array, noise: Array) -> Array:
        mean, variance = given_x(mu, t)
        fit = log_normal(x, mu, np.hypot(np.exp(t), 0.5))
        fit += log_normal(y, a + b * mean, np.sqrt(b**2 * variance + np.exp(2 * noise)))
        scales = log_half_normal(t, 2) + log_half_normal(noise, 2)
        return total(fit) + scales - (mu**2 + a**2 + b**2) / 18

    def truth(rng: Rng) -> Draws:
        mu, t, a, b, noise = by_importance(log_density, np.array([1, 0.4, 0.5, 0.8, -0.4]), rng)[
            ..., None
        ]
        mean, variance = given_x(mu, t)
        precision = 1 / variance + b**2 * np.exp(-2 * noise)
        mean = (mean / variance + b * (y - a) * np.exp(-2 * noise)) / precision
        scales = {"tau": np.exp(t), "sigma": np.exp(noise)}
        return scales | {
            "mu": mu,
            "w": np.hstack([a, b]),
            "true": rng.normal(mean, precision**-0.5),
        }

    return Case(model, None, truth)


def ordered_logistic(rng: Rng) -> Case:
    x = rng.normal(size=70)
    y = np.digitize(rng.logistic(1.2 * x), [-1.5, 0, 1])
    with pm.Model() as model:
        cuts = pm.Normal("cuts", [-1, 0, 1], 2, transform=pm.distributions.transforms.ordered)
        pm.OrderedLogistic("y", pm.Normal("slope", 0, 2) * x, cuts, compute_p=False, observed=y)

    def log_density(slope: Array, *columns: Array) -> Array:
        cuts = np.hstack(columns)
        ends = np.pad(cuts, ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf)))
        chances = special.expit(ends[:, y + 1] - slope * x) - special.expit(ends[:, y] - slope * x)
        prior = total(log_normal(cuts, np.arange(-1, 2), 2)) + total(np.log(np.diff(cuts) > 0))
        return total(np.log(chances)) + prior - slope**2 / 8

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.array([1.2, -1.5, 0, 1]), rng)
        return {"slope": theta[0], "cuts": theta[1:].T}

    return Case(model, None, truth)


def censored_survival(rng: Rng) -> Case:
    treated, ends = np.arange(50) % 2, rng.uniform(1, 4, 50)
    times = np.minimum(rng.weibull(1.5, 50) * np.exp(0.5 + 0.5 * treated), ends)
    with pm.Model() as model:
        w, shape = pm.Normal("w", 0, 2, shape=2), pm.LogNormal("shape", 0, 1)
        lifetimes = pm.Weibull.dist(shape, pm.math.exp(w[0] + w[1] * treated))
        pm.Censored("y", lifetimes, lower=None, upper=ends, observed=times)

    def log_density(a: Array, b: Array, t: Array) -> Array:
        log_hazards = np.exp(t) * (np.log(times) - a - b * treated)
        fit = total((times < ends) * (t + log_hazards) - np.exp(log_hazards))
        return fit - (a**2 + b**2) / 8 - t**2 / 2

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.full(3, 0.5), rng)
        return {"w": theta[:2].T, "shape": np.exp(theta[2])}

    return Case(model, None, truth)


def robust_line(rng: Rng) -> Case:
    x = rng.uniform(0, 10, 50)
    y = 1 + 0.5 * x + 0.5 * rng.standard_t(rng.uniform(2, 6), 50)
    with pm.Model() as model:
        w, nu = pm.Normal("w", 0, 5, shape=2), pm.Gamma("nu", 2, 0.1)
        pm.StudentT("y", nu=nu, mu=w[0] + w[1] * x, sigma=pm.HalfNormal("sigma", 2), observed=y)

    def log_density(a: Array, b: Array, t: Array, log_nu: Array) -> Array:
        nu = np.exp(log_nu)
        fit = log_student(y, nu, a + b * x, np.exp(t)) - special.betaln(nu / 2, 0.5) - log_nu / 2
        return total(fit) + 2 * log_nu - nu / 10 + log_half_normal(t, 2) - (a**2 + b**2) / 50

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.array([1, 0.5, -0.7, 1.5]), rng)
        return {"w": theta[:2].T, "sigma": np.exp(theta[2]), "nu": np.exp(theta[3])}

    return Case(model, None, truth)


KINDS = (
    epidemic,
    flip_flop_kinetics,
    marginal_process,
    measurement_error,
    ordered_logistic,
    censored_survival,
    robust_line,
)
