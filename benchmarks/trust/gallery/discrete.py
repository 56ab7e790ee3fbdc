"""Models with discrete parameters, written with those parameters left in."""

import warnings
from itertools import product

import numpy as np
import pymc as pm
from scipy import special

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Case, Draws, Rng
from benchmarks.trust.sampled_truths import (
    DRAWS,
    by_importance,
    chosen,
    log_beta,
    log_half_normal,
    total,
)
from benchmarks.trust.truths import (
    log_normal,
    on_grid,
)


def _picked(heights: Array, rng: Rng) -> Array:
    return rng.choice(len(heights), DRAWS, p=special.softmax(heights))


def coal_mining(rng: Rng) -> Case:
    """A change in a Poisson rate, with two years missing."""
    years = np.arange(60)
    counts = rng.poisson(np.where(years <= rng.integers(15, 45), 3, 1)).astype(float)
    counts[[10, 50]] = np.nan
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        switch = pm.DiscreteUniform("switch", 0, 59)
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("y", pm.math.switch(switch >= years, early, late), observed=counts)

    def truth(rng: Rng) -> Draws:
        before = np.array([np.nancumsum(counts), np.isfinite(counts).cumsum()])
        shapes, exposures = 1 + np.stack([before, before[:, -1:] - before], axis=1)
        at = _picked((special.gammaln(shapes) - shapes * np.log(exposures)).sum(axis=0), rng)
        early, late = rng.gamma(shapes[:, at]) / exposures[:, at]
        missing = rng.poisson(np.where(at >= np.array([[10], [50]]), early, late)).T
        return {"switch": at, "early": early, "late": late, "y_unobserved": missing}

    return Case(model, None, truth, var_names=("switch", "early", "late", "y_unobserved"))


def _linear_under_each(
    designs: Array, y: Array, log_priors: Array, rng: Rng
) -> tuple[Array, Array]:
    """Which design holds, and its N(0, 3) coefficients, under noise of sd 1."""
    precision, pull = designs.mT @ designs + np.eye(designs.shape[2]) / 9, y @ designs
    covariance = np.linalg.inv(precision)
    means = np.matvec(covariance, pull)
    at = _picked(log_priors + (np.vecdot(pull, means) - np.linalg.slogdet(precision)[1]) / 2, rng)
    noise = np.matvec(np.linalg.cholesky(covariance)[at], rng.standard_normal(means[at].shape))
    return at, means[at] + noise


def two_change_points(rng: Rng) -> Case:
    t = np.arange(24)
    y = rng.normal(np.array([0, 2.5, -1])[np.digitize(t, [8, 16])], 1)
    with pm.Model() as model:
        first = pm.DiscreteUniform("first", 1, 22)
        second = pm.DiscreteUniform("second", first + 1, 23)
        levels = pm.Normal("levels", 0, 3, shape=3)
        mean = pm.math.switch(
            t < first, levels[0], pm.math.switch(t < second, levels[1], levels[2])
        )
        pm.Normal("y", mean, 1, observed=y)

    def truth(rng: Rng) -> Draws:
        pairs = 1 + np.array(np.triu_indices(23, 1))
        designs = np.eye(3)[(t >= pairs[..., None]).sum(axis=0)]
        at, levels = _linear_under_each(designs, y, -np.log(23 - pairs[0]), rng)
        return {"first": pairs[0, at], "second": pairs[1, at], "levels": levels}

    return Case(model, None, truth)


def smooth_change_point(rng: Rng) -> Case:
    """The usual way round a discrete parameter: a steep sigmoid, which leaves many modes."""
    t = np.arange(50.0)
    y = rng.normal(np.where(t < rng.uniform(10, 40), 0, rng.uniform(1, 2.5)), 1)
    with pm.Model() as model:
        late = pm.math.sigmoid(3 * (t - pm.Uniform("switch", 0, 49)))
        levels = pm.Normal("levels", 0, 3, shape=2)
        pm.Normal("y", levels[0] * (1 - late) + levels[1] * late, 1, observed=y)

    def truth(rng: Rng) -> Draws:
        switches = 49 * (np.arange(2000) + 0.5) / 2000
        late = special.expit(3 * (t - switches[:, None]))
        at, levels = _linear_under_each(np.stack([1 - late, late], axis=2), y, 0 * switches, rng)
        return {"switch": switches[at], "levels": levels}

    return Case(model, None, truth)


def variable_selection(rng: Rng) -> Case:
    """An indicator times a coefficient, for each of four predictors."""
    x = rng.normal(size=(30, 4))
    y = rng.normal(x @ [1.5, 0.6, 0, 0], 1)
    with pm.Model() as model:
        effects = pm.Bernoulli("kept", 0.5, shape=4) * pm.Normal("beta", 0, 3, shape=4)
        pm.Normal("y", x @ pm.Deterministic("effects", effects), 1, observed=y)

    def truth(rng: Rng) -> Draws:
        subsets = np.array(list(product((0, 1), repeat=4)))
        at, beta = _linear_under_each(x * subsets[:, None], y, np.zeros(16), rng)
        return {"kept": subsets[at], "effects": subsets[at] * beta}

    return Case(model, None, truth, var_names=("kept", "effects"))


def occupancy(rng: Rng) -> Case:
    seen = rng.binomial(1, rng.binomial(1, 0.6, (30, 1)) * rng.uniform(0.25, 0.6), (30, 4))
    with pm.Model() as model:
        present = pm.Bernoulli("present", pm.Beta("psi", 1, 1), shape=30)
        pm.Bernoulli("y", present[:, None] * pm.Beta("p", 1, 1), observed=seen)
    times = seen.sum(axis=1)

    def if_present(psi: Array, p: Array) -> Array:
        return psi * p**times * (1 - p) ** (4 - times)

    def log_density(psi: Array, p: Array) -> Array:
        return np.log(if_present(psi, p) + (1 - psi) * (times == 0)).sum(axis=1)

    def truth(rng: Rng) -> Draws:
        psi, p = on_grid(log_density, [(0, 1)] * 2, rng, {2: 80})[..., None]
        chances = if_present(psi, p) / (if_present(psi, p) + (1 - psi) * (times == 0))
        return {"psi": psi, "p": p, "present": rng.binomial(1, chances)}

    return Case(model, None, truth)


def population_size(rng: Rng) -> Case:
    """Repeated counts of an unknown number, each seen with an unknown chance: a curved ridge."""
    counts = rng.binomial(60, rng.uniform(0.3, 0.7), 20)
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("size", 1, 200), pm.Beta("p", 2, 2), observed=counts)

    def truth(rng: Rng) -> Draws:
        sizes = np.arange(counts.max(), 201)
        a, b = 2 + counts.sum(), 2 + 20 * sizes - counts.sum()
        ways = np.log(special.comb(sizes[:, None], counts)).sum(axis=1)
        at = _picked(ways + special.betaln(a, b), rng)
        return {"size": sizes[at], "p": rng.beta(a, b[at])}

    return Case(model, None, truth)


def imputed_category(rng: Rng) -> Case:
    smokes = rng.binomial(1, 0.4, 60).astype(float)
    y = rng.normal(1 + 1.5 * smokes, 1)
    smokes[:20] = np.nan
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        x = pm.Bernoulli("x", pm.Beta("share", 1, 1), observed=smokes)
        w = pm.Normal("w", 0, 3, shape=2)
        pm.Normal("y", w[0] + w[1] * x, pm.HalfNormal("sigma", 2), observed=y)

    def either(a: Array, b: Array, t: Array, logit: Array) -> Array:
        terms = [log_normal(y, a + b * x, np.exp(t)) + log_beta(logit, x, 1 - x) for x in (0, 1)]
        return np.where([[smokes == 1], [smokes == 0]], -np.inf, terms)

    def log_density(a: Array, b: Array, t: Array, logit: Array) -> Array:
        prior = log_half_normal(t, 2) + log_beta(logit, 1, 1) - (a**2 + b**2) / 18
        return total(np.logaddexp(*either(a, b, t, logit))) + prior

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.array([1, 1.5, 0, 0]), rng)
        x = chosen(np.moveaxis(either(*theta[..., None]), 0, -1)[:, :20], rng)
        scalars = {"sigma": np.exp(theta[2]), "share": special.expit(theta[3])}
        return scalars | {"w": theta[:2].T, "x_unobserved": x}

    return Case(model, None, truth, var_names=("w", "sigma", "share", "x_unobserved"))


KINDS = (
    coal_mining,
    two_change_points,
    smooth_change_point,
    variable_selection,
    occupancy,
    population_size,
    imputed_category,
)
