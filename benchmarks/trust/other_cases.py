"""Declared models whose likelihood or prior is not normal."""

from collections.abc import Callable

import numpy as np
from scipy import special

import bayescheck as bc
from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Rng, log_uniform, table
from benchmarks.trust.truths import (
    DRAWS,
    log_exponential,
    log_normal,
    log_student,
    on_grid,
)


def _line(family: str, x: Array, y: Array, width: float) -> Case:
    """An intercept and a slope, each with a normal prior of this sd."""
    likelihoods: dict[str, Callable[[Array], Array]] = {
        "bernoulli": lambda eta: y * eta - np.logaddexp(0, eta),
        "poisson": lambda eta: y * eta - np.exp(eta),
    }

    def log_density(a: Array, b: Array) -> Array:
        prior = log_normal(a, 0, width) + log_normal(b, 0, width)
        return likelihoods[family](a + b * x).sum(axis=1) + prior[:, 0]

    def truth(rng: Rng) -> dict[str, Array]:
        drawn = on_grid(log_density, [(-7 * width, 7 * width)] * 2, rng)
        return dict(zip(("intercept", "coef"), drawn, strict=True))

    priors = dict.fromkeys(("intercept", "coef"), bc.Normal(0, width))
    return Case(bc.Regression("y ~ x0", family=family, priors=priors), table(x, y), truth)


def coin_with_few_heads(rng: Rng) -> Case:
    heads, tails = int(rng.integers(3)), int(log_uniform(rng, 3, 1e5))
    shape = float(rng.choice([0.5, 1, 2]))
    model = bc.Coin(heads=heads, tails=tails, priors={"theta": bc.Beta(shape, shape)})
    return Case(model, None, lambda rng: {"theta": rng.beta(heads + shape, tails + shape, DRAWS)})


def balanced_logistic(rng: Rng) -> Case:
    x = rng.normal(size=int(log_uniform(rng, 20, 200)))
    return _line("bernoulli", x, rng.binomial(1, special.expit(x)), 2.5)


def separation(rng: Rng) -> Case:
    x = rng.normal(size=rng.integers(8, 40))
    x = (x > np.median(x)).astype(float) if rng.integers(2) else x
    return _line("bernoulli", x, (x > np.quantile(x, 0.45)).astype(int), log_uniform(rng, 2.5, 50))


def rare_events(rng: Rng) -> Case:
    x = rng.normal(size=rng.integers(60, 150))
    events = np.arange(len(x)) < rng.integers(1, 4)
    return _line("bernoulli", x, events.astype(int), log_uniform(rng, 2.5, 20))


def zero_counts(rng: Rng) -> Case:
    """One arm, and sometimes both, with no event at all."""
    arm = np.arange(2 * rng.integers(3, 15)) % 2.0
    y = rng.poisson(log_uniform(rng, 0.05, 3) * (1 - arm))
    return _line("poisson", arm, y, log_uniform(rng, 2.5, 30))


def large_counts(rng: Rng) -> Case:
    x = rng.normal(rng.uniform(0, 3), 1, 30)
    return _line("poisson", x, rng.poisson(np.exp(rng.uniform(1, 7) + 0.4 * x)), 3.0)


def wide_logistic(rng: Rng) -> Case:
    """Default priors, and often as many predictors as rows."""
    x = rng.normal(size=(rng.integers(15, 80), rng.integers(6, 25)))
    y = rng.binomial(1, special.expit(x[:, :3].sum(axis=1)))
    return Case(bc.Regression("y ~ .", family="bernoulli"), table(x, y))


def grouped_counts(rng: Rng) -> Case:
    """Default priors, and a funnel over groups of which some have no event."""
    site = np.repeat(np.arange(levels := rng.integers(4, 20)), rng.integers(2, 6))
    x = rng.normal(size=len(site))
    effects = rng.normal(rng.uniform(-1, 1), log_uniform(rng, 0.1, 2), levels)
    data = table(x, rng.poisson(np.exp(0.3 * x + effects[site]))).assign(site=site)
    return Case(bc.Regression("y ~ x0 + (1 | site)", family="poisson"), data)


def _robust_line(x: Array, y: Array, nu: float, noise: float = 1.0) -> Case:
    def log_density(a: Array, b: Array, s: Array) -> Array:
        prior = log_normal(a, 0, 5) + log_normal(b, 0, 5) + log_exponential(s, noise)
        return log_student(y, nu, a + b * x, np.exp(s)).sum(axis=1) + prior[:, 0]

    def truth(rng: Rng) -> dict[str, Array]:
        a, b, log_sigma = on_grid(log_density, [(-20, 20), (-20, 20), (-6, 3.5)], rng)
        return {"intercept": a, "coef": b, "sigma": np.exp(log_sigma)}

    priors = dict.fromkeys(("intercept", "coef"), bc.Normal(0, 5))
    priors |= {"sigma": bc.Exponential(1 / noise), "nu": nu}
    return Case(bc.Regression("y ~ x0", family="student_t", priors=priors), table(x, y), truth)


def heavy_tailed_noise(rng: Rng) -> Case:
    x, nu = rng.normal(size=rng.integers(6, 20)), rng.uniform(1, 3)
    return _robust_line(x, x + rng.standard_t(nu, len(x)), nu)


def outliers(rng: Rng) -> Case:
    """A few outlying rows with leverage, through which a second line may pass."""
    x = rng.normal(size=rng.integers(12, 22))
    y = x + 0.5 * rng.normal(size=len(x))
    bad = rng.integers(1, 4)
    x[:bad] = rng.normal(rng.uniform(3, 8), 0.2, bad)
    y[:bad] = rng.normal(-0.7 * x[:bad], 0.3)
    return _robust_line(x, y, rng.uniform(2, 4))


def two_lines(rng: Rng) -> Case:
    """Rows from two crossing lines, and a robust fit that must pick one."""
    x = rng.normal(size=2 * rng.integers(7, 11))
    slope = rng.uniform(1.5, 3) * (-1) ** np.arange(len(x))
    return _robust_line(x, slope * x + 0.3 * rng.normal(size=len(x)), 1.0, 0.3)


def _cauchy_slope(x: Array, y: Array, width: float, *, has_moments: bool = True) -> Case:
    def log_density(a: Array, stretched: Array) -> Array:
        eta = a + (b := np.sinh(stretched)) * x
        prior = log_normal(a, 0, 2.5) + log_student(b, 1, 0, width) + np.log(np.cosh(stretched))
        return special.log_expit((2 * y - 1) * eta).sum(axis=1) + prior[:, 0]

    def truth(rng: Rng) -> dict[str, Array]:
        a, stretched = on_grid(log_density, [(-15, 15), (-16, 16)], rng)
        return {"intercept": a, "coef": np.sinh(stretched)}

    priors = {"intercept": bc.Normal(0, 2.5), "coef": bc.Cauchy(0, width)}
    model = bc.Regression("y ~ x0", family="bernoulli", priors=priors)
    return Case(model, table(x, y), truth, has_moments)


def separation_with_cauchy_prior(rng: Rng) -> Case:
    """The slope's posterior has no mean."""
    x = rng.normal(size=rng.integers(8, 30))
    x -= np.median(x) + 0.01
    return _cauchy_slope(x, (x > 0).astype(int), 2.5, has_moments=False)


def spike_against_the_data(rng: Rng) -> Case:
    """A narrow Cauchy prior at zero and data that favour a slope: a mode for each."""
    x = rng.normal(size=rng.integers(30, 70))
    y = rng.binomial(1, special.expit(rng.uniform(0.8, 1.6) * x))
    return _cauchy_slope(x, y, log_uniform(rng, 0.01, 0.1))


KINDS = (
    coin_with_few_heads,
    balanced_logistic,
    separation,
    rare_events,
    zero_counts,
    large_counts,
    wide_logistic,
    grouped_counts,
    heavy_tailed_noise,
    outliers,
    two_lines,
    separation_with_cauchy_prior,
    spike_against_the_data,
)
