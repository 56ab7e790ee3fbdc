"""Mixtures of normals: their quantiles, and small ones that stand in for a whole posterior."""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import optimize, special

from bayescheck.core.arrays import Array
from bayescheck.core.predictive import normal_rule

MOST_NEWTON_STEPS = 100
FITTING_STEPS = 40
NODES_FOR_FITTING = 6000
# By dimension, how many normals lie along each axis of a fitted mixture.
NORMALS_ON_AN_AXIS = {1: 9, 2: 5, 3: 3}


def mixture_quantile(weights: Array, means: Array, sds: Array, probability: float) -> Array:
    """For each column of (components, columns), by Newton's method within a shrinking bracket."""
    sign, tail = (1, probability) if probability <= 0.5 else (-1, 1 - probability)
    means, sds = sign * means, np.maximum(sds, np.finfo(float).tiny ** 0.5)
    score = special.ndtri(tail)
    own = means + score * sds
    low, high, point = own.min(axis=0), own.max(axis=0), own[weights.argmax()].copy()
    active = np.flatnonzero(low < high)
    with np.errstate(all="ignore"):
        for _ in range(MOST_NEWTON_STEPS):
            if not len(active):
                break
            here = point[active]
            z = (here - means[:, active]) / sds[:, active]
            reached = special.ndtri(weights @ special.ndtr(z))
            slope = weights @ (np.exp(-z * z / 2) / sds[:, active]) * np.exp(reached**2 / 2)
            low[active] = np.where(reached < score, here, low[active])
            high[active] = np.where(reached > score, here, high[active])
            step = here - (reached - score) / slope
            inside = (step >= low[active]) & (step <= high[active])
            point[active] = np.where(inside, step, (low[active] + high[active]) / 2)
            active = active[~(np.abs(reached - score) < 1e-7) & (point[active] != here)]
    return sign * point


def normals_like(
    quantile: Callable[[Array], Array], link: Callable[[Array], Array], mean: float, sd: float
) -> tuple[Array, Array, Array]:
    """Weights, means and sds of normals with these quantiles, and this mean and sd of link(x)."""
    scores = np.linspace(-4.2, 4.2, 57)
    levels = special.ndtr(scores)
    points = quantile(levels)
    usable = np.isfinite(points) & (np.diff(points, prepend=-np.inf) > 0)
    points, levels = points[usable], levels[usable]
    widths = np.outer([0.7, 1.5, 3, 6], np.gradient(points))
    means, sds = np.tile(points, len(widths)), widths.ravel()
    emphasis = (levels * (1 - levels) + 1e-3) ** -0.5
    cdf = special.ndtr((points[:, None] - means) / sds) * emphasis[:, None]
    nodes, node_weights = normal_rule(40)
    standard = (link(means + np.outer(nodes, sds)) - mean) / sd
    moments = np.array([node_weights @ standard**power for power in range(3)])
    solution, _ = optimize.nnls(
        np.vstack([cdf, 1e4 * moments]), np.r_[levels * emphasis, 1e4, 0, 1e4], maxiter=10_000
    )
    chosen = solution > 0
    return solution[chosen] / solution.sum(), means[chosen], sds[chosen]


def fit_normals(points: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Weights, means and covariances of a few normals that resemble the weighted points.

    Every step of expectation-maximisation keeps the points' own mean and covariance.
    """
    size = points.shape[1]
    centre = weights @ points
    root = np.linalg.qr((points - centre) * np.sqrt(weights)[:, None], mode="r")
    white = np.linalg.solve(root.T, (points - centre).T).T
    pairs = (white[:, :, None] * white[:, None]).reshape(len(white), -1)
    powers = np.column_stack([np.ones(len(white)), white, pairs])
    nodes, node_weights = normal_rule(NORMALS_ON_AN_AXIS[size])
    means = 0.4**0.5 * np.array(list(product(nodes, repeat=size)))
    shares = np.prod(list(product(node_weights, repeat=size)), axis=1)
    covariances = np.tile(0.6 * np.eye(size), (len(shares), 1, 1))
    few, few_weights = systematic(weights, NODES_FOR_FITTING)
    for terms, mass in [*[(powers[few], few_weights)] * FITTING_STEPS, *[(powers, weights)] * 2]:
        # The ridge stops a normal from collapsing onto one plane of nodes.
        precisions = np.linalg.inv(covariances + 1e-3 * np.eye(size))
        pull = np.matvec(precisions, means)
        level = np.log(shares) + (np.linalg.slogdet(precisions)[1] - np.vecdot(pull, means)) / 2
        natural = np.column_stack([level, pull, -precisions.reshape(len(shares), -1) / 2])
        sums = (special.softmax(natural @ terms.T, axis=0) * mass) @ terms
        sums = sums[sums[:, 0] > 1e-200]
        shares, averages = sums[:, 0], sums[:, 1:] / sums[:, :1]
        means = averages[:, :size]
        covariances = (
            averages[:, size:].reshape(-1, size, size) - means[:, :, None] * means[:, None]
        )
    return shares / shares.sum(), centre + means @ root, root.T @ covariances @ root


def systematic(weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` nodes at even steps of the cumulative weight, and their weights."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights
    # Stepping through the root of the weights keeps more of the tails.
    root = np.sqrt(weights)
    steps = (np.arange(count) + 0.5) / count * root.sum()
    chosen, repeats = np.unique(np.searchsorted(root.cumsum(), steps), return_counts=True)
    certain = root[chosen] * count > root.sum()
    thinned = np.where(certain, weights[chosen], root[chosen] * repeats * root.sum() / count)
    return chosen, thinned / thinned.sum()
