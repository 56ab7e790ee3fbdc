"""True posteriors of more than three parameters, by samplers that share no code with bayescheck.

Each takes a log density written by hand in NumPy, in coordinates that suit it, and checks itself.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import optimize, special, stats

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Rng
from benchmarks.trust.truths import NoTruth

DRAWS = 40_000
BATCH, ADAPTATIONS, MOST_BATCHES, ATTEMPTS, ENOUGH_ESS = 2000, 6, 80, 4, 5000
CHAINS, WARM_UP, KEPT, LEAPFROGS = 100, 120, 250, 12
LARGEST_RHAT = 1.05
DRAWS_A_SCALE = 8


def by_importance(
    log_density: Callable[..., Array], start: Array, rng: Rng, draws: int = DRAWS
) -> Array:
    """Draws about the mode nearest `start`, as (coordinates, draws), from fitted Student t's.

    `log_density` takes each coordinate as a column, as for `on_grid`.
    """

    def heights(points: Array) -> Array:
        with np.errstate(all="ignore"):
            found = np.ravel(log_density(*np.atleast_2d(points).T[..., None]))
        return np.where(np.isfinite(found), found, -1e300)

    def weighed(mean: Array, shape: Array) -> tuple[Array, Array]:
        parts = [stats.multivariate_t(mean, k * shape, df) for k, df in ((1, 7), (3, 3))]
        points = np.vstack([part.rvs(BATCH // 2, rng) for part in parts])
        proposed = np.logaddexp(*(part.logpdf(points) for part in parts))
        return points, heights(points) - proposed

    top = optimize.minimize(lambda point: -heights(point)[0], start)
    mean, shape = top.x, (top.hess_inv + top.hess_inv.T) / 2 + 1e-10 * np.eye(len(start))
    for _ in range(ADAPTATIONS):
        points, ratios = weighed(mean, shape)
        shares = special.softmax(np.minimum(ratios, np.sort(ratios)[-30]))
        mean, shape = shares @ points, np.cov(points.T, aweights=shares)
    for _ in range(ATTEMPTS):
        points, ratios = np.empty((0, len(start))), np.empty(0)
        for _ in range(MOST_BATCHES):
            more, theirs = weighed(mean, shape)
            points, ratios = np.vstack([points, more]), np.append(ratios, theirs)
            shares = special.softmax(ratios)
            if 1 / (shares @ shares) > ENOUGH_ESS:
                return rng.choice(points, draws, p=shares).T
        # Some far draws weigh too much, so the next proposal is wider.
        shape = shape / 2 + np.cov(points.T, aweights=shares)
    raise NoTruth("the importance weights stayed uneven")


def linear_given_scales(
    y: Array,
    design: Array,
    root: Callable[..., Array],
    log_prior: Callable[..., Array],
    start: Array,
    rng: Rng,
) -> tuple[Array, Array]:
    """Draws of θ and of w, where w = root(θ)·(standard normals) and y ~ N(design·w, exp(θ₀)²).

    `root` gives (points, p, q), or (points, p) for a diagonal.
    """
    gram, cross = design.T @ design, design.T @ y

    def conditional(log_noise: Array, *theta: Array) -> tuple[Array, Array, Array]:
        factor = root(*theta)
        factor = factor if factor.ndim == 3 else factor[..., None] * np.eye(factor.shape[1])
        scaled = factor / np.exp(log_noise)[..., None]
        precision = np.eye(factor.shape[2]) + scaled.mT @ gram @ scaled
        return factor, precision, cross @ scaled / np.exp(log_noise)

    def log_density(*theta: Array) -> Array:
        _, precision, pull = conditional(*np.clip(theta, -12, 8))
        explained = np.vecdot(pull, np.linalg.solve(precision, pull[..., None])[..., 0])
        own = log_prior(*theta) - len(y) * theta[0] - y @ y / np.exp(2 * theta[0]) / 2
        inside = (np.clip(theta, -12, 8) == theta).all(axis=0)[:, 0]
        return np.where(
            inside, own[:, 0] + (explained - np.linalg.slogdet(precision)[1]) / 2, -np.inf
        )

    theta = by_importance(log_density, start, rng, DRAWS // DRAWS_A_SCALE)
    factor, precision, pull = conditional(*theta[..., None])
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*pull.shape, DRAWS_A_SCALE))
    latent = factor @ np.linalg.solve(precision, pull[..., None] + noise)
    return np.repeat(theta, DRAWS_A_SCALE, axis=1), latent.mT.reshape(-1, design.shape[1])


def by_hamiltonian(
    log_density: Callable[..., tuple[Array, Array]], start: Array, size: int, rng: Rng
) -> tuple[Array, Array]:
    """Draws of θ and of z, a non-centred vector that is standard normal a priori.

    `log_density(z, *θ)` leaves out z's prior, and also gives its gradient in z. The gradient in θ
    is by differences, which the Metropolis step makes up for.
    """
    count = len(start)

    def evaluate(points: Array) -> tuple[Array, Array]:
        z, steps = points[:, count:], 1e-6 * np.eye(count + 1, count)[:, None]
        theta = (points[:, :count] + steps).reshape(-1, count)
        heights, slopes = log_density(np.tile(z, (count + 1, 1)), *theta.T[..., None])
        heights = heights.reshape(count + 1, -1)
        gradient = np.hstack([(heights[:-1] - heights[-1]).T / 1e-6, slopes[-len(z) :] - z])
        return heights[-1] - np.vecdot(z, z) / 2, gradient

    points = np.append(start, np.zeros(size)) + rng.normal(0, 0.1, (CHAINS, count + size))
    metric, step, history = 0.1 * np.eye(count + size), 0.2, []
    heights, gradients = evaluate(points)
    for done in range(WARM_UP + KEPT):
        # Steps of many sizes reach both the narrow parts and the wide ones.
        steps = step * rng.uniform(0.2, 1.2, (CHAINS, 1))
        momenta = rng.standard_normal(points.shape)
        energy, trial, slopes = heights - np.vecdot(momenta, momenta) / 2, points, gradients
        with np.errstate(all="ignore"):
            for _ in range(LEAPFROGS):
                momenta = momenta + steps / 2 * (slopes @ metric)
                trial = trial + steps * (momenta @ metric.T)
                reached, slopes = evaluate(trial)
                momenta = momenta + steps / 2 * (slopes @ metric)
            gain = reached - np.vecdot(momenta, momenta) / 2 - energy
        moved = np.log(rng.uniform(size=CHAINS)) < gain
        points = np.where(moved[:, None], trial, points)
        heights[moved], gradients[moved] = reached[moved], slopes[moved]
        history.append(points)
        if done < WARM_UP:
            step *= np.exp(0.7 * (moved.mean() - 0.85))
            if done % 20 == 19 and done < WARM_UP - 20:
                metric = np.linalg.cholesky(np.cov(np.vstack(history[-15:]).T))
    kept = mixed(np.array(history[WARM_UP:]))
    return kept[:, :count].T, kept[:, count:]


def mixed(chains: Array) -> Array:
    """(steps, chains, quantities) as one sample, if the chains agree."""
    if (chains.var(axis=(0, 1)) > LARGEST_RHAT**2 * chains.var(axis=0).mean(axis=0)).any():
        raise NoTruth("the chains disagree")
    return chains.reshape(-1, chains.shape[2])


def chosen(log_weights: Array, rng: Rng) -> Array:
    """One index for each row of weights."""
    return np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=-1)


def relabelled(draws: Mapping[str, Array], rng: Rng) -> dict[str, Array]:
    """Each draw under a random order of the components, which run along the last axis."""
    order = rng.random(next(iter(draws.values())).shape).argsort(axis=1)
    return {name: np.take_along_axis(part, order, axis=1) for name, part in draws.items()}


def total(terms: Array) -> Array:
    return terms.sum(axis=1, keepdims=True)


def log_half_normal(log_x: Array, scale: float) -> Array:
    """The log density of log x, where x is half-normal."""
    return log_x - np.exp(2 * log_x) / (2 * scale**2)


def log_beta(logit_x: Array, a: float, b: float) -> Array:
    """The log density of logit x, where x is beta."""
    return a * special.log_expit(logit_x) + b * special.log_expit(-logit_x)
