"""State space, volatility and other time series."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Draws, Rng, Truth, log_uniform
from benchmarks.trust.sampled_truths import (
    DRAWS,
    by_hamiltonian,
    by_importance,
    linear_given_scales,
    log_beta,
    log_half_normal,
    total,
)
from benchmarks.trust.truths import (
    log_exponential,
    log_normal,
)

TIMES = 30
LAGS = np.arange(TIMES)[:, None] - np.arange(TIMES)


def _steps(first: float, log_sd: Array, count: int = TIMES) -> Array:
    """The sd of a walk's first value, and then of each step."""
    return np.where(np.arange(count) == 0, first, np.exp(log_sd))


def _two_scales(log_noise: Array, log_step: Array) -> Array:
    return log_half_normal(log_noise, 1) + log_half_normal(log_step, 1)


def local_level(rng: Rng) -> Case:
    y = rng.normal(rng.normal(0, log_uniform(rng, 0.05, 0.5), TIMES).cumsum(), 0.5)
    with pm.Model() as model:
        step = pm.HalfNormal("step", 1)
        level = pm.GaussianRandomWalk("level", 0, step, init_dist=pm.Normal.dist(0, 3), shape=TIMES)
        pm.Normal("y", level, pm.HalfNormal("sigma", 1), observed=y)

    def truth(rng: Rng) -> Draws:
        theta, steps = linear_given_scales(
            y, np.tri(TIMES), lambda t: _steps(3, t), _two_scales, -np.ones(2), rng
        )
        return {"sigma": np.exp(theta[0]), "step": np.exp(theta[1]), "level": steps.cumsum(axis=1)}

    return Case(model, None, truth)


def smooth_trend(rng: Rng) -> Case:
    """A second-order walk, built from centred innovations by cumulative sums."""
    y = rng.normal(rng.normal(0, log_uniform(rng, 0.02, 0.2), TIMES).cumsum().cumsum(), 0.5)
    with pm.Model() as model:
        bends = pm.Normal("bends", 0, pm.HalfNormal("step", 1), shape=TIMES)
        trend = pm.Deterministic("trend", pm.Normal("start", 0, 3) + bends.cumsum().cumsum())
        pm.Normal("y", trend, pm.HalfNormal("sigma", 1), observed=y)

    def truth(rng: Rng) -> Draws:
        design = np.column_stack([np.ones(TIMES), np.tri(TIMES) @ np.tri(TIMES)])
        theta, w = linear_given_scales(
            y, design, lambda t: _steps(3, t, TIMES + 1), _two_scales, -np.ones(2), rng
        )
        scales = {"sigma": np.exp(theta[0]), "step": np.exp(theta[1])}
        return scales | {"start": w[:, 0], "bends": w[:, 1:], "trend": w @ design.T}

    return Case(model, None, truth)


def latent_autoregression(rng: Rng) -> Case:
    y = rng.normal(np.tril(0.8**LAGS) @ rng.normal(0, 0.6, TIMES), 0.5)
    with pm.Model() as model:
        rho, step = pm.Uniform("rho", -1, 1), pm.HalfNormal("step", 1)
        state = pm.AR("state", [rho], step, init_dist=pm.Normal.dist(0, 1), shape=TIMES)
        pm.Normal("y", state, pm.LogNormal("sigma", np.log(0.5), 0.3), observed=y)

    def root(t: Array, logit: Array) -> Array:
        powers = np.tanh(logit / 2) ** np.arange(TIMES)
        return np.tril(powers[:, np.abs(LAGS)]) * _steps(1, t)[:, None]

    def log_prior(noise: Array, t: Array, logit: Array) -> Array:
        return log_normal(noise, np.log(0.5), 0.3) + log_half_normal(t, 1) + log_beta(logit, 1, 1)

    def truth(rng: Rng) -> Draws:
        (noise, t, logit), state = linear_given_scales(
            y, np.eye(TIMES), root, log_prior, np.array([-0.7, -0.5, 2]), rng
        )
        return {
            "sigma": np.exp(noise),
            "step": np.exp(t),
            "rho": np.tanh(logit / 2),
            "state": state,
        }

    return Case(model, None, truth)


def _walk_truth(log_likelihood: Callable[[Array], tuple[Array, Array]], size: int) -> Truth:
    """For a walk that starts at N(0, 2), and whose steps have an exponential sd of mean 0.2."""

    def log_density(z: Array, t: Array) -> tuple[Array, Array]:
        terms, slopes = log_likelihood((_steps(2, t, size) * z).cumsum(axis=1))
        later = slopes[:, ::-1].cumsum(axis=1)[:, ::-1]
        return total(terms) + log_exponential(t, 0.2), _steps(2, t, size) * later

    def truth(rng: Rng) -> Draws:
        (t,), z = by_hamiltonian(log_density, np.array([-2.0]), size, rng)
        return {"step": np.exp(t), "walk": (_steps(2, t[:, None], size) * z).cumsum(axis=1)}

    return truth


def _walk(size: int) -> pt.TensorVariable:
    step = pm.Exponential("step", 5)
    return pm.GaussianRandomWalk("walk", 0, step, init_dist=pm.Normal.dist(0, 2), shape=size)


def stochastic_volatility(rng: Rng) -> Case:
    returns = rng.standard_t(8, 60) * np.exp(rng.normal(0, 0.12, 60).cumsum())
    with pm.Model() as model:
        pm.StudentT("y", nu=8, lam=pm.math.exp(-2 * _walk(60)), observed=returns)

    def log_likelihood(walk: Array) -> tuple[Array, Array]:
        squares = returns**2 * np.exp(-2 * walk) / 8
        return -walk - 4.5 * np.log1p(squares), 9 * squares / (1 + squares) - 1

    return Case(model, None, _walk_truth(log_likelihood, 60))


def drifting_counts(rng: Rng) -> Case:
    counts = rng.poisson(np.exp(1 + rng.normal(0, 0.15, TIMES).cumsum()))
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(_walk(TIMES)), observed=counts)
    return Case(
        model, None, _walk_truth(lambda x: (counts * x - np.exp(x), counts - np.exp(x)), TIMES)
    )


def autoregression(rng: Rng) -> Case:
    y = np.zeros(80)
    for at in range(2, 80):
        y[at] = rng.normal(1 + 1.2 * y[at - 1] - 0.4 * y[at - 2])
    with pm.Model() as model:
        rho, sigma = pm.Normal("rho", 0, 2, shape=3), pm.HalfNormal("sigma", 3)
        pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 10), observed=y)

    def log_density(level: Array, first: Array, second: Array, t: Array) -> Array:
        fit = total(log_normal(y[2:], level + first * y[1:-1] + second * y[:-2], np.exp(t)))
        return fit - (level**2 + first**2 + second**2) / 8 + log_half_normal(t, 3)

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.array([1, 1.2, -0.4, 0]), rng)
        return {"rho": theta[:3].T, "sigma": np.exp(theta[3])}

    return Case(model, None, truth)


def garch(rng: Rng) -> Case:
    y, variance = np.zeros(80), 1.0
    for at in range(80):
        y[at] = rng.normal(0, variance**0.5)
        variance = 0.3 + 0.4 * y[at] ** 2 + 0.4 * variance
    with pm.Model() as model:
        omega, alpha = pm.HalfNormal("omega", 1), pm.Uniform("alpha", 0, 1)
        beta = pm.Uniform("beta", 0, 1 - alpha)
        pm.GARCH11("y", omega, alpha, beta, initial_vol=np.float64(1), observed=y)

    def named(t: Array, first: Array, second: Array) -> Draws:
        alpha = special.expit(first)
        return {"omega": np.exp(t), "alpha": alpha, "beta": (1 - alpha) * special.expit(second)}

    def log_density(t: Array, first: Array, second: Array) -> Array:
        (omega, alpha, beta), variance = named(t, first, second).values(), 1.0
        height = log_half_normal(t, 1) + log_beta(first, 1, 1) + log_beta(second, 1, 1)
        for value in y:
            height = height + log_normal(value, 0, variance**0.5)
            variance = omega + alpha * value**2 + beta * variance
        return height

    return Case(model, None, lambda rng: named(*by_importance(log_density, np.zeros(3), rng)))


def learned_period(rng: Rng) -> Case:
    """Forty uneven times over 700 days: hundreds of modes, of which one holds the mass."""
    t = rng.uniform(0, 700, 40)
    y = rng.normal(np.sin(2 * np.pi * t / log_uniform(rng, 8, 60) + rng.uniform(0, 6)), 0.5)
    with pm.Model() as model:
        angle = 2 * np.pi * t / pm.LogNormal("period", np.log(25), 0.7)
        w = pm.Normal("w", 0, 1, shape=2)
        wave = w[0] * pm.math.sin(angle) + w[1] * pm.math.cos(angle)
        pm.Normal("y", wave, pm.HalfNormal("sigma", 1), observed=y)

    def truth(rng: Rng) -> Draws:
        """A grid even in the frequency and in the noise, with the amplitudes integrated out."""
        periods, sigmas = 1 / np.linspace(1e-3, 0.4, 30_000), np.linspace(0.2, 1.6, 70)
        angles = 2 * np.pi * t / periods[:, None]
        design = np.stack([np.sin(angles), np.cos(angles)], axis=1)
        strengths, turn = np.linalg.eigh(design @ design.mT)
        pull = np.vecmat(design @ y, turn)[:, None] / sigmas[:, None] ** 2
        precision = 1 + strengths[:, None] / sigmas[:, None] ** 2
        heights = (pull**2 / precision - np.log(precision)).sum(axis=2) / 2
        heights += -40 * np.log(sigmas) - y @ y / sigmas**2 / 2 - sigmas**2 / 2
        heights += (log_normal(np.log(periods), np.log(25), 0.7) + np.log(periods))[:, None]
        at = np.unravel_index(
            rng.choice(heights.size, 10 * DRAWS, p=special.softmax(heights.ravel())), heights.shape
        )
        w = np.matvec(turn[at[0]], rng.normal(pull[at] / precision[at], precision[at] ** -0.5))
        return {"period": periods[at[0]], "sigma": sigmas[at[1]], "w": w}

    return Case(model, None, truth)


KINDS = (
    local_level,
    smooth_trend,
    latent_autoregression,
    stochastic_volatility,
    drifting_counts,
    autoregression,
    garch,
    learned_period,
)
