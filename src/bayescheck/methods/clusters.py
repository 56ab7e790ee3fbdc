"""Covering a cloud of particles with Gaussians, however narrow and far apart its modes are."""

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.methods.gaussian import Gaussian

MOST_CLUSTERS = 24
MOST_POINTS = 4000
ITERATIONS = 6
POINTS_A_DIMENSION = 25


def cover(points: Array, slopes: Array, rng: np.random.Generator) -> list[Gaussian]:
    """A Gaussian mixture by a few steps of EM, given the density's gradients at the points.

    Distances are in widths of a mode, which the gradients give. Each seed is drawn in proportion
    to its squared distance from the earlier ones, so a small, far mode gets one too.
    """
    chosen = rng.permutation(len(points))[:MOST_POINTS]
    points, (count, size) = points[chosen], points[chosen].shape
    width = np.minimum(1 / (np.quantile(np.abs(slopes), 0.7, axis=0) + 1e-300), points.std(axis=0))
    scaled = points / (width + 1e-300)
    nearest, owner = np.sum((scaled - scaled[0]) ** 2, axis=1), np.zeros(count, int)
    for at in range(1, min(MOST_CLUSTERS, count // (POINTS_A_DIMENSION * size))):
        seed = np.searchsorted(np.cumsum(nearest), rng.random() * nearest.sum())
        squares = np.sum((scaled - scaled[min(seed, count - 1)]) ** 2, axis=1)
        owner[squares < nearest], nearest = at, np.minimum(nearest, squares)
    belonging = (owner == np.unique(owner)[:, None]).astype(float)
    for _ in range(ITERATIONS):
        belonging = belonging[belonging.sum(axis=1) > 0.5]
        gaussians = [_fitted(points, shares, width) for shares in belonging]
        claims = np.log(belonging.sum(axis=1))[:, None] + log_densities(gaussians, points)
        belonging = special.softmax(claims, axis=0)
    return gaussians


def log_densities(gaussians: list[Gaussian], points: Array) -> Array:
    return np.array([gaussian.log_density_at(gaussian.pull(points)) for gaussian in gaussians])


def _fitted(points: Array, shares: Array, width: Array) -> Gaussian:
    """As if one more point lay a mode's width away in each coordinate, since some have few."""
    total = shares.sum()
    mean = shares @ points / total
    centred = (points - mean) / width
    covariance = ((centred.T * shares) @ centred + np.eye(len(mean))) / (total + 1)
    sizes, directions = np.linalg.eigh(covariance)
    return Gaussian(mean, width[:, None] * directions * np.sqrt(np.maximum(sizes, 1e-12)))
