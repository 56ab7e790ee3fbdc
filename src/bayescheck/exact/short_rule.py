"""A few of a grid's nodes that stand in for all of them, so that many rows can be predicted."""

import numpy as np
from scipy import optimize, special

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.exact.mixtures import mixture_quantile, systematic
from bayescheck.exact.quadrature import Function, Grid

PROBED_LEVELS = (0.005, 0.025, 0.15, 0.5, 0.85, 0.975, 0.995)
CANDIDATE_NODES = 1500
MOMENT_EMPHASIS = 1e3
LONGEST_STRIDE = 16
SUBGRID_TOLERANCE, SUBSET_TOLERANCE = 1e-10, 1e-5
LARGEST_SUBSET_ERROR = 1e-3


def shorten(grid: Grid, means: Array, variances: Array) -> tuple[Array, Array]:
    """Positions among `grid.points`, and weights, that keep each quantity's distribution.

    `means` and `variances` are (points, quantities), conditional on the node.
    """
    few, few_weights = systematic(grid.weights, CANDIDATE_NODES)
    features, emphasis = _features(grid, means, variances, few, few_weights)
    nodes = np.arange(len(means))
    parts = [grid.weights[at] @ features(nodes[at]) for at in batches(len(nodes), len(emphasis))]
    goal = np.sum(parts, axis=0)
    if len(grid.axes) > 1:
        chosen, weights = _subset(few_weights, emphasis * features(few), emphasis * goal)
        if np.abs(weights @ features(few[chosen]) - goal).max() < LARGEST_SUBSET_ERROR:
            return few[chosen], weights
        return nodes, grid.weights
    # In one dimension a subgrid is short enough, and is also right for whatever was not probed.
    for stride in range(LONGEST_STRIDE, 0, -1):
        chosen = np.flatnonzero(grid.kept % stride == 0)
        weights = grid.weights[chosen] / grid.weights[chosen].sum()
        if np.abs(weights @ features(chosen) - goal).max() < SUBGRID_TOLERANCE:
            break
    return chosen, weights


def _features(
    grid: Grid, means: Array, variances: Array, few: Array, weights: Array
) -> tuple[Function, Array]:
    """From nodes to each quantity's moments and its CDF at some points; and their emphasis."""
    mean, sd = grid.moments(means, variances)
    varies = sd > 1e-10 * np.abs(np.nan_to_num(mean))
    means, sds, mean, sd = means[:, varies], np.sqrt(variances[:, varies]), mean[varies], sd[varies]
    ends = [mixture_quantile(weights, means[few], sds[few], level) for level in PROBED_LEVELS]

    def features(nodes: Array) -> Array:
        centres, widths = means[nodes], sds[nodes]
        with np.errstate(all="ignore"):
            standard = (centres - mean) / sd
            cdfs = [special.ndtr((end - centres) / widths) for end in ends]
        return np.nan_to_num(np.hstack([standard, standard**2 + (widths / sd) ** 2, *cdfs]))

    return features, np.repeat([MOMENT_EMPHASIS] * 2 + [1] * len(ends), len(mean))


def _subset(weights: Array, features: Array, means: Array) -> tuple[Array, Array]:
    """A few of the nodes, with positive weights under which the features have these means.

    By Carathéodory's theorem, r independent features need only r + 1 nodes. Non-negative least
    squares finds them.
    """
    root, total = np.sqrt(weights), 10 * MOMENT_EMPHASIS
    scaled = root[:, None] * np.column_stack([np.full(len(root), total), features])
    basis, singular, directions = np.linalg.svd(scaled, full_matrices=False)
    needed = singular > SUBSET_TOLERANCE
    goal = directions[needed] @ np.r_[total, means] / singular[needed]
    solution, _ = optimize.nnls(basis[:, needed].T, goal, maxiter=100 * len(goal) + len(root))
    chosen = np.flatnonzero(solution)
    thinned = solution[chosen] * root[chosen]
    return chosen, thinned / thinned.sum()
