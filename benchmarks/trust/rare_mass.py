"""Truths that hold mass too rare for a sample of equal weights, though it may set an sd."""

from collections.abc import Callable

import numpy as np
from scipy import special, stats
from scipy.spatial.distance import cdist

from bayescheck.core.arrays import Array
from benchmarks.trust.case import Rng
from benchmarks.trust.truths import NoTruth

# In the sds of the main mode: everything beyond is weighed apart.
FAR = 7.0
BATCH, KERNELS, ADAPTATIONS, MOST_BATCHES, KEPT = 20_000, 200, 3, 20, 10_000
KERNEL_WIDTHS = (0.25, 0.5)
# The Monte Carlo error that the far mass may bring to a coordinate's variance, as a share of it.
LARGEST_ERROR = 0.015


def with_rare_mass(
    log_density: Callable[..., Array], draws: Array, centre: Array, scale: Array, rng: Rng
) -> tuple[Array, Array]:
    """The main mode's draws, (coordinates, draws), joined by far ones; and the weights of all.

    The far mass is first sought with a Student t of this centre and scale, and then with kernels
    on the points that add most to the variances.
    """
    mean, covariance = draws.mean(axis=1), np.cov(draws)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    wide = stats.multivariate_t(centre, np.diag(scale**2), 5)

    def squares(points: Array) -> Array:
        return np.square((points - mean) @ whitening.T).sum(axis=1)

    def heights(points: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.nan_to_num(log_density(*points.T[..., None]).ravel(), nan=-np.inf)

    main = stats.multivariate_t(mean, covariance, 7)
    points = main.rvs(BATCH, rng)
    near = points[squares(points) <= FAR**2]
    log_near_mass = special.logsumexp(heights(near) - main.logpdf(near)) - np.log(BATCH)

    def weighed(kernels: Array, root: Array) -> tuple[Array, Array]:
        """Far points, and the mass that each stands for, as a multiple of the main mode's."""
        count, inverse = BATCH // 4, np.linalg.inv(root)
        noise = rng.choice(KERNEL_WIDTHS, (2 * count, 1)) * rng.normal(size=(2 * count, len(mean)))
        points = np.vstack([rng.choice(kernels, 2 * count) + noise @ root.T, wide.rvs(count, rng)])
        points = np.vstack([points, mean + 2 * (main.rvs(count, rng) - mean)])
        points = points[squares(points) > FAR**2]
        gaps = cdist(points @ inverse.T, kernels @ inverse.T, "sqeuclidean")
        of_kernels = sum(
            np.exp(-gaps / (2 * width**2)).mean(axis=1) / (2 * np.pi * width**2) ** (len(mean) / 2)
            for width in KERNEL_WIDTHS
        ) * abs(np.linalg.det(inverse))
        of_main = main.pdf((points + mean) / 2) / 2 ** len(mean)
        proposed = count * (of_kernels + wide.pdf(points) + of_main)
        return points, np.exp(heights(points) - log_near_mass) / proposed

    kernels, root = wide.rvs(KERNELS, rng), np.diag(scale)
    for _ in range(ADAPTATIONS):
        points, masses = weighed(kernels, root)
        # The root keeps places that one lucky point would otherwise crowd out.
        worth = np.sqrt(masses * squares(points))
        kernels = rng.choice(points, KERNELS, p=worth / worth.sum())
        root = np.linalg.cholesky(np.cov(kernels.T) + covariance)
    batches = [weighed(kernels, root)]
    while len(batches) < MOST_BATCHES:
        batches.append(weighed(kernels, root))
        points, masses = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        masses /= len(batches)
        terms = masses[:, None] * np.square(points - mean) / np.diag(covariance)
        if (np.linalg.norm(terms, axis=0) < LARGEST_ERROR * (1 + terms.sum(axis=0))).all():
            worth = masses * squares(points)
            kept = rng.choice(len(points), KEPT, p=worth / worth.sum())
            near = draws.T[squares(draws.T) <= FAR**2]
            far_weights = worth.sum() / KEPT / squares(points[kept])
            weights = np.append(np.full(len(near), 1 / len(near)), far_weights)
            return np.vstack([near, points[kept]]).T, weights
    raise NoTruth("the weights of the far mass stayed uneven")
