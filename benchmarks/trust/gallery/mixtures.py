"""Mixtures and factors. Where labels or signs can swap, the truth holds every swap."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special

from bayescheck.core.arrays import Array
from benchmarks.trust.case import WEIGHTS, Case, Draws, Rng
from benchmarks.trust.rare_mass import with_rare_mass
from benchmarks.trust.sampled_truths import (
    DRAWS,
    by_importance,
    chosen,
    log_beta,
    log_half_normal,
    relabelled,
    total,
)
from benchmarks.trust.truths import (
    log_normal,
)


def _sorted_by_mean(draws: Draws) -> Draws:
    order = draws["mu"].argsort(axis=1)
    return {
        f"sorted {name}": np.take_along_axis(draws[name], order, axis=1) for name in ("mu", "w")
    }


def _components(y: Array, count: int, theta: Sequence[Array]) -> tuple[Draws, Array, Array]:
    """θ holds the means, the log sd, and the log weights less the last. Returns the parameters,
    each row's log density under each component, and the log prior.
    """
    mu, t = np.hstack(theta[:count]), theta[count]
    log_w = special.log_softmax(np.hstack([*theta[count + 1 :], 0 * t]), axis=1)
    terms = log_w[:, None] + log_normal(y[:, None], mu[:, None], np.exp(t)[..., None])
    prior = total(2 * log_w + log_normal(mu, 0, 10)) + log_half_normal(t, 2)
    return {"mu": mu, "w": np.exp(log_w), "sigma": np.exp(t)}, terms, prior


def _mixture_draws(y: Array, centres: Array, rng: Rng) -> tuple[Array, Array]:
    """With ordered means, and weights: wide components that share the rows can set an sd."""
    count = len(centres)

    def log_density(*theta: Array) -> Array:
        draws, terms, prior = _components(y, count, theta)
        is_ordered = (np.diff(draws["mu"]) > 0).all(axis=1, keepdims=True)
        return total(np.logaddexp.reduce(terms, axis=2)) + prior + np.log(is_ordered)

    main = by_importance(log_density, np.append(centres, 0 * centres), rng, DRAWS // 2)
    centre = np.concatenate([centres, [np.log(y.std()) - 0.3], np.zeros(count - 1)])
    scale = np.concatenate([np.full(count, y.std()), [0.3], np.ones(count - 1)])
    theta, weights = with_rare_mass(log_density, main, centre, scale, rng)
    return theta[..., None], weights


def _unordered(rng: Rng, centres: Array, rows: int) -> Case:
    count = len(centres)
    y = rng.normal(centres[np.arange(rows) % count], 1)
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.full(count, 2.0)), pm.Normal("mu", 0, 10, shape=count)
        pm.NormalMixture("y", w, mu, pm.HalfNormal("sigma", 2), observed=y)

    def truth(rng: Rng) -> Draws:
        theta, weights = _mixture_draws(y, centres, rng)
        draws = _components(y[:1], count, theta)[0] | {WEIGHTS: weights}
        return draws | relabelled({name: draws[name] for name in ("mu", "w")}, rng)

    return Case(model, None, truth, invariants=_sorted_by_mean)


def two_normals(rng: Rng) -> Case:
    return _unordered(rng, np.array([0, rng.uniform(4, 6)]), 80)


def four_normals(rng: Rng) -> Case:
    """Twenty-four modes of equal mass."""
    return _unordered(rng, rng.uniform(5, 7, 4).cumsum() - 15, 100)


def mixture_labels(rng: Rng) -> Case:
    """Ordered means, and a label for each row."""
    centres = np.array([-5.0, 0, 5])
    y = rng.normal(centres[np.arange(60) % 3], 1)
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 0, 10, shape=3, transform=ordered, initval=[-1, 0, 1])
        label = pm.Categorical("label", pm.Dirichlet("w", np.full(3, 2.0)), shape=60)
        pm.Normal("y", mu[label], pm.HalfNormal("sigma", 2), observed=y)

    def truth(rng: Rng) -> Draws:
        theta, weights = _mixture_draws(y, centres, rng)
        draws, terms, _ = _components(y, 3, theta)
        return draws | {"label": chosen(terms, rng), WEIGHTS: weights}

    return Case(model, None, truth)


def hidden_markov(rng: Rng) -> Case:
    """Two states with ordered means, summed by the forward algorithm."""
    y = rng.normal(3.0 * ((rng.random(60) < 0.2).cumsum() % 2), 1)
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", [0, 3], 1, transform=ordered)
        stay = pm.Beta("stay", 4, 2, shape=2)
        emitted = pt.exp(pm.logp(pm.Normal.dist(mu, 1), y[:, None]))

        def step(likelihood, chances, stay):
            joint = likelihood * (stay * chances + ((1 - stay) * chances)[::-1])
            return joint / joint.sum(), pt.log(joint.sum())

        terms = pytensor.scan(
            step, emitted, [pt.as_tensor(np.full(2, 0.5)), None], [stay], return_updates=False
        )[1]
        pm.Potential("y", terms.sum())

    def log_density(low: Array, high: Array, first: Array, second: Array) -> Array:
        height = log_normal(low, 0, 1) + log_normal(high, 3, 1) + np.log(low < high)
        upper = 0.5
        for value in y:
            upper = upper * special.expit(second) + (1 - upper) * special.expit(-first)
            raised = upper * np.exp(log_normal(value, high, 1))
            whole = raised + (1 - upper) * np.exp(log_normal(value, low, 1))
            height, upper = height + np.log(whole), raised / whole
        return height + log_beta(first, 4, 2) + log_beta(second, 4, 2)

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.array([0.0, 3, 1, 1]), rng).T
        return {"mu": theta[:, :2], "stay": special.expit(theta[:, 2:])}

    return Case(model, None, truth)


def one_factor(rng: Rng) -> Case:
    """The loadings and the scores can change sign together."""
    y = rng.normal(np.outer(rng.normal(size=40), rng.uniform(0.7, 1.3, 5)), 0.6)
    with pm.Model() as model:
        loadings, scores = pm.Normal("loadings", 0, 1, shape=5), pm.Normal("scores", shape=(40, 1))
        pm.Normal("y", scores * loadings, pm.HalfNormal("sigma", 1), observed=y)

    def log_density(t: Array, *columns: Array) -> Array:
        loadings, noise = np.hstack(columns), np.exp(2 * t)
        along = noise + total(loadings**2)
        squares = (np.sum(y**2) - total((loadings @ y.T) ** 2) / along) / noise
        return (
            -160 * t
            - 20 * np.log(along)
            - (squares + total(loadings**2)) / 2
            + log_half_normal(t, 1)
        )

    def truth(rng: Rng) -> Draws:
        t, *columns = by_importance(log_density, np.append(-0.5, np.ones(5)), rng)[..., None]
        loadings = np.hstack(columns) * rng.choice([-1, 1], t.shape)
        along = np.exp(2 * t) + total(loadings**2)
        scores = rng.normal(loadings @ y.T / along, np.exp(t) / along**0.5)
        return {"sigma": np.exp(t), "loadings": loadings, "scores": scores}

    return Case(
        model, None, truth, invariants=lambda d: {"products": d["loadings"] * d["loadings"][:, :1]}
    )


def zero_inflated_counts(rng: Rng) -> Case:
    x = rng.normal(size=80)
    y = rng.poisson(np.exp(0.7 + 0.5 * x)) * rng.binomial(1, rng.uniform(0.5, 0.9), 80)
    with pm.Model() as model:
        w = pm.Normal("w", 0, 2, shape=2)
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.math.exp(w[0] + w[1] * x), observed=y)

    def log_density(a: Array, b: Array, logit: Array) -> Array:
        psi = special.expit(logit)
        chances = psi * np.exp(y * (a + b * x) - np.exp(a + b * x)) + (1 - psi) * (y == 0)
        return total(np.log(chances)) + log_beta(logit, 1, 1) - (a**2 + b**2) / 8

    def truth(rng: Rng) -> Draws:
        theta = by_importance(log_density, np.array([0.7, 0.5, 1]), rng)
        return {"w": theta[:2].T, "psi": special.expit(theta[2])}

    return Case(model, None, truth)


KINDS = (two_normals, four_normals, mixture_labels, hidden_markov, one_factor, zero_inflated_counts)
