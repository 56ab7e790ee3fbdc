"""Declared models with normal noise: regressions, group effects and Gaussian processes."""

import numpy as np
import pandas as pd

import bayescheck as bc
from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Rng, log_uniform, table
from benchmarks.trust.truths import conditionally_normal, log_exponential, log_normal

LOG_SCALES = (-9.0, 4.0)


def _diagonal(variances: Array) -> Array:
    return variances[..., None] * np.eye(variances.shape[-1])


def _linear(x: Array, y: Array, widths: Array | float = 3.0, unit: float = 1.0) -> Case:
    """Normal priors of these sds on the coefficients, and priors on the rest scaled by `unit`."""
    sds = np.append(5 * unit, np.broadcast_to(widths, x.shape[1]))
    priors = {f"coef[x{at}]": bc.Normal(0, sd) for at, sd in enumerate(sds[1:])}
    priors |= {"intercept": bc.Normal(0, sds[0]), "sigma": bc.Exponential(1 / unit)}

    def truth(rng: Rng) -> dict[str, Array]:
        (log_sigma,), weights = conditionally_normal(
            y / unit,
            np.column_stack([np.ones(len(y)), x]) * sds / unit,
            lambda s: (np.tile(np.eye(len(sds)), (len(s), 1, 1)), np.exp(2 * s)),
            lambda s: log_exponential(s, 1.0),
            [LOG_SCALES],
            rng,
        )
        weights, sigma = weights * sds, unit * np.exp(log_sigma)
        return {"intercept": weights[:, 0], "coef": weights[:, 1:], "sigma": sigma}

    return Case(bc.Regression("y ~ .", priors=priors), table(x, y), truth)


def _outcome(x: Array, rng: Rng) -> Array:
    return 1 + x @ rng.normal(size=x.shape[1]) + rng.normal(size=len(x))


def plenty_of_rows(rng: Rng) -> Case:
    x = rng.normal(size=(rng.integers(60, 120), rng.integers(1, 5)))
    return _linear(x, _outcome(x, rng))


def few_rows(rng: Rng) -> Case:
    x = rng.normal(size=(rng.integers(3, 9), rng.integers(1, 3)))
    return _linear(x, _outcome(x, rng))


def strong_correlation(rng: Rng) -> Case:
    apart = log_uniform(rng, 0.01, 0.6)
    x = rng.normal(size=(50, 1)) + apart * rng.normal(size=(50, rng.integers(2, 6)))
    return _linear(x, _outcome(x, rng))


def many_weak_correlations(rng: Rng) -> Case:
    """Marginals that mean-field nearly matches, and a sum that it does not."""
    size = rng.integers(15, 40)
    root = np.linalg.cholesky(np.linalg.inv(0.85 * np.eye(size) + 0.15))
    x = np.linalg.qr(rng.normal(size=(90, size)))[0] @ root.T * np.sqrt(90)
    return _linear(x, _outcome(x, rng))


def wild_scales(rng: Rng) -> Case:
    x = rng.normal(size=(40, 3)) + rng.uniform(0, 20, 3) * rng.integers(2, size=3)
    units, unit = 10 ** rng.uniform(-6, 6, 3), 10 ** rng.uniform(-5, 5)
    return _linear(x * units, unit * _outcome(x, rng), 3 * unit / units, unit)


def more_predictors_than_rows(rng: Rng) -> Case:
    x = rng.normal(size=(rng.integers(6, 15), rng.integers(16, 35)))
    return _linear(x, _outcome(x, rng), log_uniform(rng, 0.5, 2))


def prior_in_conflict(rng: Rng) -> Case:
    """Either the slope is far outside its prior, or the noise is large: often both are modes."""
    x = rng.normal(size=(rng.integers(8, 25), 1))
    slope = np.sqrt(len(x)) * rng.uniform(2.2, 3.6)
    return _linear(x, slope * x[:, 0] + 0.3 * rng.normal(size=len(x)), 1.0, 3.0)


def learned_ridge(rng: Rng) -> Case:
    """A funnel between the scale and the coefficients, often with P > N."""
    x = rng.normal(size=(rng.integers(12, 40), rng.integers(5, 35)))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = x @ rng.normal(0, log_uniform(rng, 0.02, 1), x.shape[1]) + rng.normal(size=len(x))
    priors = {"intercept": bc.Normal(0, 5), "sigma": bc.Exponential(1), "scale": bc.Exponential(1)}

    def truth(rng: Rng) -> dict[str, Array]:
        first = np.arange(x.shape[1] + 1) == 0
        theta, weights = conditionally_normal(
            y,
            np.column_stack([np.ones(len(y)), x]),
            lambda s, t: (_diagonal(np.where(first, 25, np.exp(2 * t))), np.exp(2 * s)),
            lambda s, t: log_exponential(s, 1.0) + log_exponential(t, 1.0),
            [LOG_SCALES] * 2,
            rng,
        )
        sigma, scale = np.exp(theta)
        return {"intercept": weights[:, 0], "coef": weights[:, 1:], "sigma": sigma, "scale": scale}

    return Case(bc.Ridge("y ~ .", priors=priors), table(x, y), truth)


def group_funnel(rng: Rng) -> Case:
    levels, each = rng.integers(3, 10), rng.integers(2, 6)
    site = np.repeat(np.arange(levels), each)
    x = rng.normal(size=len(site))
    y = x + rng.normal(0, log_uniform(rng, 0.05, 3), levels)[site] + rng.normal(size=len(site))
    priors = {"intercept": bc.Normal(0, 5), "coef": bc.Normal(0, 5), "sigma": bc.Exponential(1)}
    priors["group_sd[site]"] = bc.Exponential(1)

    def truth(rng: Rng) -> dict[str, Array]:
        fixed = np.arange(levels + 2) < 2
        theta, w = conditionally_normal(
            y,
            np.column_stack([np.ones(len(y)), x, np.eye(levels)[site]]),
            lambda s, t: (_diagonal(np.where(fixed, 25, np.exp(2 * t))), np.exp(2 * s)),
            lambda s, t: log_exponential(s, 1.0) + log_exponential(t, 1.0),
            [LOG_SCALES] * 2,
            rng,
        )
        scales = dict(zip(("sigma", "group_sd"), np.exp(theta), strict=True))
        return {"intercept": w[:, 0], "coef": w[:, 1], "group": w[:, 2:]} | scales

    data = table(x, y).assign(site=[f"s{at}" for at in site])
    return Case(bc.Regression("y ~ x0 + (1 | site)", priors=priors), data, truth)


def _process(x: Array, y: Array, lengthscale: tuple[float, float]) -> Case:
    priors = {"intercept": bc.Normal(0, 1), "lengthscale": bc.LogNormal(*lengthscale)}
    priors |= {"amplitude": bc.HalfNormal(2), "sigma": bc.Exponential(1)}
    lags = np.subtract.outer(x, x) ** 2

    def covariances(length: Array, amplitude: Array, noise: Array) -> tuple[Array, Array]:
        distinct, at = np.unique(length, return_inverse=True)
        correlation = np.exp(-lags / (2 * np.exp(2 * distinct[:, None, None])))[at.ravel()]
        # The first entry is the intercept, which every f includes.
        prior = np.ones((len(length), len(x) + 1, len(x) + 1))
        prior[:, 1:, 1:] += np.exp(2 * amplitude[..., None]) * (
            correlation + 1e-10 * np.eye(len(x))
        )
        return prior, np.exp(2 * noise)

    def truth(rng: Rng) -> dict[str, Array]:
        centre, width = lengthscale
        theta, f = conditionally_normal(
            y,
            np.eye(len(x) + 1)[1:],
            covariances,
            lambda length, amplitude, noise: (
                log_normal(length, centre, width)
                + log_normal(np.exp(amplitude), 0, 2)
                + amplitude
                + log_exponential(noise, 1.0)
            ),
            [(centre - 5 * width, centre + 5 * width), (-7, 2.5), (-7, 2)],
            rng,
        )
        scalars = dict(zip(("lengthscale", "amplitude", "sigma"), np.exp(theta), strict=True))
        return scalars | {"intercept": f[:, 0], "f": f[:, 1:]}

    return Case(bc.GP("y ~ x0", kernel="rbf", priors=priors), table(x, y), truth)


def gp_short_length_scale(rng: Rng) -> Case:
    x = np.sort(rng.uniform(size=rng.integers(16, 26)))
    y = np.sin(x / log_uniform(rng, 0.02, 0.06)) + rng.normal(0, 0.15, len(x))
    return _process(x, y, (-2.5, 0.8))


def gp_signal_or_noise(rng: Rng) -> Case:
    """A trend with a ripple: a long length scale with noise fits it, and so does a short one."""
    x = np.linspace(0, 1, 20)
    y = 3 * (x - 0.5) + 0.5 * np.sin(25 * x) + rng.normal(0, rng.uniform(0.1, 0.3), len(x))
    return _process(x, y, (-1.2, 0.9))


def gp_counts(rng: Rng) -> Case:
    x = np.sort(rng.uniform(size=rng.integers(12, 20)))
    y = rng.poisson(np.exp(rng.uniform(0, 2) + np.sin(x / log_uniform(rng, 0.03, 0.1))))
    return Case(bc.GP("y ~ x0", family="poisson"), pd.DataFrame({"x0": x, "y": y}))


def sparse_lasso(rng: Rng) -> Case:
    x = rng.normal(size=(rng.integers(12, 40), rng.integers(6, 25)))
    return Case(bc.Lasso("y ~ ."), table(x, _outcome(x[:, :2], rng)))


KINDS = (
    plenty_of_rows,
    few_rows,
    strong_correlation,
    many_weak_correlations,
    wild_scales,
    more_predictors_than_rows,
    prior_in_conflict,
    learned_ridge,
    group_funnel,
    sparse_lasso,
    gp_short_length_scale,
    gp_signal_or_noise,
    gp_counts,
)
