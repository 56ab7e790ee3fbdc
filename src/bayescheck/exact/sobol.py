"""Integrating over a few scalars by scrambled Sobol points, where a grid would be too large.

The points are mapped to about the posterior's own marginals and correlations, with longer tails,
and weighed by the density. Independent scramblings show the error.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import log

import numpy as np
from scipy import optimize, special
from scipy.interpolate import PchipInterpolator
from scipy.stats import qmc

from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable
from bayescheck.exact.mixtures import systematic
from bayescheck.exact.peaks import Peak
from bayescheck.exact.quadrature import Function

SCRAMBLINGS, FIRST_POINTS, ADAPTING_POINTS = 8, 512, 1024
ADAPTATIONS = 3
AIM = 3e-3
# Tukey's lambda distribution, whose tails are then those of a t with 10 degrees of freedom.
TAIL = -0.1
LEVELS = np.array([0.004, 0.03, 0.16, 0.5, 0.84, 0.97, 0.996])
WIDENING, TAIL_WIDENING = 1.1, 1.5
# A peak with this share of the mass must be within reach of the points.
SLIGHTEST_PEAK = 1e-5
HIGHEST_DEGREE, CANDIDATES_A_NODE = 8, 12
SCORED_RANGE = 1e-6


@dataclass(frozen=True, eq=False)
class Cloud:
    """Weighted points."""

    points: Array
    log_weights: Array
    error: float = 0.0
    """Two standard errors, in sds, of the least sure mean or sd."""

    @cached_property
    def weights(self) -> Array:
        return special.softmax(self.log_weights)

    @property
    def log_integral(self) -> float:
        return float(special.logsumexp(self.log_weights) - log(len(self.points)))

    def moments(self, values: Array) -> Array:
        mean = self.weights @ values
        return np.array([mean, np.sqrt(self.weights @ np.square(values - mean))])

    def quantiles(self, values: Array, levels: Array) -> Array:
        order = np.argsort(values)
        weights = self.weights[order]
        return np.interp(levels, weights.cumsum() - weights / 2, values[order])

    @cached_property
    def scores(self) -> Array:
        """The normal score of each coordinate."""
        order, below = np.argsort(self.points, axis=0), np.empty_like(self.points)
        weights = self.weights[order]
        np.put_along_axis(below, order, weights.cumsum(axis=0) - weights / 2, axis=0)
        return special.ndtri(below.clip(SCORED_RANGE, 1 - SCORED_RANGE))

    def short_rule(self, count: int, kept: Array) -> tuple[Array, Array, Array]:
        """About `count` of the points, with weights that keep the means of as many functions.

        Those are the columns of `kept`, and polynomials in the scores, of a higher degree in
        coordinates that vary more. The second weights, which keep fewer, show the error.
        """
        widths = np.minimum(self.moments(self.points)[1], 0.5)
        size, hermite = len(widths), special.eval_hermitenorm
        powers = [
            np.bincount(chosen, minlength=size)
            for degree in range(1, HIGHEST_DEGREE + 1)
            for chosen in combinations_with_replacement(range(size), degree)
            if degree <= 4 or size <= 5 or len(set(chosen)) == 1
        ]
        powers.sort(key=lambda own: (own.sum() > 2, -own @ np.log(widths)))
        degrees = np.arange(HIGHEST_DEGREE + 1)
        basis = (
            hermite(degrees[:, None], self.scores.T[:, None])
            / np.sqrt(special.factorial(degrees))[:, None]
        )
        mean, sd = self.moments(kept)
        features = np.vstack(
            [
                np.ones(len(kept)),
                ((kept - mean) / np.where(sd > 0, sd, 1)).T,
                *(basis[np.arange(size), own].prod(axis=0) for own in powers[:count]),
            ]
        )
        goal = features @ self.weights
        few, weights = systematic(self.weights, CANDIDATES_A_NODE * max(len(features), 100))
        chosen, fine = _matching(features[:, few], goal, weights)
        fewer = len(features) - min(count, len(powers)) // 3
        part, rough = _matching(features[:fewer, few[chosen]], goal[:fewer], fine)
        return few[chosen], fine, np.bincount(part, rough, len(fine))


def _matching(features: Array, goal: Array, weights: Array) -> tuple[Array, Array]:
    root = np.sqrt(weights)
    solution = optimize.nnls(features * root, goal, maxiter=100 * len(goal) + len(root))[0] * root
    chosen = np.flatnonzero(solution)
    return chosen, solution[chosen] / solution.sum()


@dataclass(frozen=True, eq=False)
class _Transport:
    """Independent long-tailed variables are mixed, and then each is bent to its marginal."""

    mixing: Array
    bends: list[PchipInterpolator]

    @classmethod
    def like(cls, cloud: Cloud) -> "_Transport":
        scores, size = cloud.scores, cloud.points.shape[1]
        covariance = (scores.T * cloud.weights) @ scores + 0.02 * np.eye(size)
        mixing = np.linalg.cholesky(covariance)
        mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
        knots, bends = _tukey(LEVELS)[0] / WIDENING, []
        beyond = np.array([2.0, 6.0, 1e3])
        for column in cloud.points.T:
            ends = cloud.quantiles(column, LEVELS)
            slopes = np.diff(ends) / np.diff(knots)
            left, right = TAIL_WIDENING * np.maximum(slopes[[0, -1]], slopes[[1, -2]] / 2)
            bends.append(
                PchipInterpolator(
                    np.r_[knots[0] - beyond[::-1], knots, knots[-1] + beyond],
                    np.r_[ends[0] - left * beyond[::-1], ends, ends[-1] + right * beyond],
                )
            )
        return cls(mixing, bends)

    def __call__(self, uniform: Array) -> tuple[Array, Array]:
        """The points, and the log of the volume that each stands for."""
        independent, log_volume = _tukey(uniform)
        pairs = list(zip(self.bends, self.mixing @ independent.T, strict=True))
        log_volume = log_volume.sum(axis=1) + np.log(self.mixing.diagonal()).sum()
        log_volume += sum(np.log(bend(own, 1)) for bend, own in pairs)
        return np.column_stack([bend(own) for bend, own in pairs]), log_volume


def _tukey(uniform: Array) -> tuple[Array, Array]:
    """Its quantiles, and the log of their slope."""
    low, high = uniform.clip(1e-12), (1 - uniform).clip(1e-12)
    return (low**TAIL - high**TAIL) / TAIL, np.log(low ** (TAIL - 1) + high ** (TAIL - 1))


def around_peaks(log_density: Function, peaks: list[Peak]) -> Cloud:
    """A first, rough cloud: from a Student t about each peak."""
    from scipy.stats import multivariate_t

    rng = np.random.default_rng(0)
    shapes = [(peak.point, 1.5 * peak.frame @ peak.frame.T) for peak in peaks]
    parts = [multivariate_t(*own, df=4, allow_singular=True) for own in shapes]
    points = np.vstack([p.rvs(ADAPTING_POINTS, rng).reshape(ADAPTING_POINTS, -1) for p in parts])
    proposed = special.logsumexp([part.logpdf(points) for part in parts], axis=0) - log(len(parts))
    return Cloud(points, log_density(points) - proposed)


def integrate_by_sobol(
    log_density: Function, peaks: list[Peak], watch: Function, budget: int
) -> Cloud:
    """Until the columns of `watch(points)` are known well, or `budget` points are spent."""
    cloud, size = around_peaks(log_density, peaks), len(peaks[0].point)
    for seed in range(ADAPTATIONS + 1):
        if not np.isfinite(cloud.log_integral):
            raise Unavailable("Quadrature found no point at which the density is finite.")
        # A few points must not set the whole map, so their weights are capped.
        cap = cloud.log_integral + log(len(cloud.points)) / 2
        transport = _Transport.like(Cloud(cloud.points, np.minimum(cloud.log_weights, cap)))
        if seed < ADAPTATIONS:
            points, volumes = transport(
                qmc.Sobol(size, rng=seed).random(ADAPTING_POINTS << seed // 2)
            )
            cloud = Cloud(points, log_density(points) + volumes)
    streams = [qmc.Sobol(size, rng=ADAPTATIONS + at) for at in range(SCRAMBLINGS)]
    points, log_weights = np.empty((0, size)), np.empty(0)
    while True:
        count = max(FIRST_POINTS, len(points) // SCRAMBLINGS)
        uniform = np.stack([stream.random(count) for stream in streams], axis=1)
        more, volumes = transport(uniform.reshape(-1, size))
        points, log_weights = (
            np.vstack([points, more]),
            np.r_[log_weights, log_density(more) + volumes],
        )
        error = _error(Cloud(points, log_weights), watch)
        if not error > AIM or 2 * len(points) > budget:
            break
    held = log_weights > log_weights.max() - 60
    cloud = Cloud(points[held], log_weights[held] + log(held.mean()), error)
    _require_every_peak(cloud, peaks, log_density)
    return cloud


def _error(cloud: Cloud, watch: Function) -> float:
    weights = cloud.weights[:, None]
    values = np.where(weights > 0, watch(cloud.points), 0.0)
    mean, sd = cloud.moments(values)
    standard = (values - mean) / np.where(sd > 1e-12 * np.abs(mean), sd, np.inf)
    terms = weights * np.hstack([standard, (standard**2 - standard.any(axis=0)) / 2])
    terms = np.hstack([terms, weights / 2])
    sums = terms.reshape(-1, SCRAMBLINGS, terms.shape[1]).sum(axis=0)
    return float(2 * np.sqrt(SCRAMBLINGS) * sums.std(axis=0, ddof=1).max())


def _require_every_peak(cloud: Cloud, peaks: list[Peak], log_density: Function) -> None:
    for point, frame in peaks[1:]:
        volume = np.linalg.slogdet(frame)[1] + len(point) * log(2 * np.pi) / 2
        share = np.exp(log_density(point[None])[0] + volume - cloud.log_integral)
        distances = np.square(np.linalg.solve(frame, (cloud.points - point).T)).sum(axis=0)
        if share > SLIGHTEST_PEAK and np.count_nonzero(distances < 2 * len(point) + 2) < 16:
            raise Unavailable("The scales have several peaks, too far apart for quadrature.")
