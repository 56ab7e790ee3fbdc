"""The peaks of a log density in a few dimensions, found from many starts at once."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from bayescheck.core.arrays import Array

MOST_STEPS = 80
# Differences are taken this many local sds wide, so that kinks and rounding do not mislead them.
STENCIL_WIDTH = 0.5
STEP_MULTIPLES = np.array([1 / 32, 1 / 4, 1, 4, 32])
# A peak whose mass is this many nats below the largest cannot move any result.
NEGLIGIBLE_NATS = 25.0


class Peak(NamedTuple):
    point: Array
    frame: Array
    """A with AAᵀ near the local covariance."""


def find_peaks(log_density: Callable[[Array], Array], starts: Array, units: Array) -> list[Peak]:
    """The peaks that matter, heaviest first, by Newton's method on finite differences.

    `units` is a first guess at each coordinate's sd. Each step evaluates one batch of points for
    all the starts, which costs far less than an optimiser's run from each.
    """
    heights = log_density(starts)
    points, heights = starts[np.isfinite(heights)], heights[np.isfinite(heights)]
    frames = np.tile(np.diag(units), (len(points), 1, 1))
    climbing = np.ones(len(points), dtype=bool)
    for _ in range(MOST_STEPS):
        if not climbing.any():
            break
        at = np.flatnonzero(climbing)
        points[at], heights[at], frames[at], climbing[at] = _step(
            log_density, points[at], heights[at], frames[at]
        )
        kept = _distinct(points, heights, frames, climbing)
        points, heights, frames, climbing = (a[kept] for a in (points, heights, frames, climbing))
    masses = heights + np.linalg.slogdet(frames)[1]
    return [
        Peak(points[at], frames[at])
        for at in np.argsort(-masses)
        if masses[at] > masses.max() - NEGLIGIBLE_NATS
    ]


def _step(
    log_density: Callable[[Array], Array], points: Array, heights: Array, frames: Array
) -> tuple[Array, Array, Array, Array]:
    count, size = points.shape

    def evaluate(moves: Array) -> tuple[Array, Array]:
        tried = points[:, None] + moves @ frames.mT
        return tried, log_density(tried.reshape(-1, size)).reshape(count, -1)

    stencil = np.array([s for s in product((-1, 0, 1), repeat=size) if 0 < np.abs(s).sum() < 3])
    around, around_heights = evaluate(STENCIL_WIDTH * stencil)
    usable = np.isfinite(around_heights).all(axis=1)
    rises = np.where(usable[:, None], around_heights - heights[:, None], 0.0).clip(-1e100, 1e100)
    on_axis = np.abs(stencil).sum(axis=1) == 1
    slope = rises[:, on_axis] @ stencil[on_axis] / (2 * STENCIL_WIDTH)
    products = stencil[:, :, None] * stencil[:, None, :]
    hessian = np.tensordot(
        rises, products * np.where(np.eye(size), on_axis[:, None, None], 0.25), 1
    )
    curvature, directions = np.linalg.eigh(-hessian / STENCIL_WIDTH**2)
    curvature = np.where(usable[:, None], np.maximum(np.abs(curvature), 1 / 16), np.inf)
    newton = np.matvec(directions, np.vecmat(slope, directions) / curvature)
    along, along_heights = evaluate(STEP_MULTIPLES[:, None] * newton[:, None])

    tried = np.concatenate([points[:, None], around, along], axis=1)
    tried_heights = np.column_stack([heights, around_heights, along_heights])
    best = np.arange(count), tried_heights.argmax(axis=1)
    # Against a wall the curvature depends on the stencil, so large corrections are damped.
    stretch = np.minimum(curvature, 1e4) ** -np.where(curvature > 4, 0.35, 0.5)
    settled = (tried_heights[best] - heights < 0.02) & (np.abs(np.log(stretch)) < 0.3).all(axis=1)
    return tried[best], tried_heights[best], frames @ directions * stretch[:, None], ~settled


def _distinct(points: Array, heights: Array, frames: Array, climbing: Array) -> Array:
    """Leave out each point that lies within one sd of a higher one that has settled."""
    order = np.argsort(-heights)
    kept = np.ones(len(points), dtype=bool)
    for rank, at in enumerate(order):
        if kept[at] and not climbing[at]:
            lower = order[rank + 1 :]
            offsets = np.linalg.solve(frames[at], (points[lower] - points[at]).T)
            kept[lower] &= np.linalg.norm(offsets, axis=0) > 1
    return kept
