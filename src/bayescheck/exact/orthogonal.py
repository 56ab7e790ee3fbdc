"""Regression on orthogonal columns with known noise, whose weights are independent."""

from collections.abc import Callable, Sequence
from math import log, pi
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.exact.marginal import Marginal
from bayescheck.exact.single_weight import LaplaceWeight, NormalWeight

type Weight = LaplaceWeight | NormalWeight

# Bounds the norm of the columns' correlation matrix, less the identity.
LARGEST_CORRELATION = 1e-3
SWEEPS = 5
LATTICE_POINTS = 2**15
LATTICE_SDS = 40


def correlation(design: Array) -> float:
    """How far the columns are from orthogonal."""
    lengths = np.linalg.norm(design, axis=0)
    if design.shape[1] > len(design) or not lengths.all():
        return np.inf
    unit = design / lengths
    return float(np.linalg.norm(unit.T @ unit - np.eye(len(lengths))))


class OrthogonalPosterior(ExactPosterior):
    """`priors` each take a weight's estimate and standard error to its posterior.

    The reported columns are `matrix` · weights + `shift`. Each estimate is taken with the other
    weights at their means, so that rounding in the columns has no first-order effect on it.
    """

    basis = "closed form"

    def __init__(
        self,
        design: Array,
        y: Array,
        count: int,
        sigma: float,
        priors: Sequence[Callable[[float, float], Weight]],
        reported: tuple[Any, Array],
        columns_at: Callable[[pd.DataFrame], tuple[Array, Array]],
        is_proper: bool,
    ) -> None:
        self._sigma, self._columns_at = sigma, columns_at
        self._matrix, self._shift = reported
        self.error = correlation(design)
        lengths = np.linalg.norm(design, axis=0)

        def settle(summary: Callable[[Weight], float]) -> tuple[list[Weight], Array, Array]:
            point = np.zeros(len(priors))
            for _ in range(SWEEPS):
                estimates = point + (y - design @ point) @ design / lengths**2
                errors = sigma / lengths
                weights = [
                    prior(*pair) for prior, *pair in zip(priors, estimates, errors, strict=True)
                ]
                point = np.array([summary(weight) for weight in weights])
            return weights, estimates, point

        self._mode = settle(lambda weight: weight.mode)[2]
        self._weights, estimates, means = settle(lambda weight: weight.cumulants[0])
        self._cumulants = np.array([weight.cumulants for weight in self._weights]).T
        # The squared residual at the estimates, as it would be if the columns were orthogonal.
        misfit = ((y - design @ means) ** 2).sum() - (((estimates - means) * lengths) ** 2).sum()
        likelihood = -count * log(2 * pi * sigma**2) / 2 - misfit / (2 * sigma**2)
        integrals = sum(weight.log_integral for weight in self._weights)
        self.log_evidence = float(likelihood + integrals) if is_proper else None
        self._marginals = [self._marginal(at) for at in range(len(self._shift))]

    def _marginal(self, column: int) -> tuple[Weight | Marginal, float]:
        """A column's distribution, and what is added to it."""
        factors, (means, variances) = self._matrix[[column]].toarray()[0], self._cumulants[:2]
        shares = factors**2 * variances
        mean, main = factors @ means + self._shift[column], shares.argmax()
        if factors[main] == 1 and shares.sum() <= shares[main] * (1 + 1e-9):
            return self._weights[main], mean - means[main]
        # The intercept of uncentred columns is a sum of weights, found by convolution.
        step = 2 * LATTICE_SDS * np.sqrt(shares.sum()) / LATTICE_POINTS
        edges = step * (np.arange(LATTICE_POINTS + 1) - LATTICE_POINTS / 2 - 0.5)
        spectrum = np.ones(LATTICE_POINTS // 2 + 1, dtype=complex)
        for at in np.flatnonzero(shares):
            masses = np.abs(np.diff(self._weights[at].cdf(means[at] + edges / factors[at])))
            spectrum *= np.fft.rfft(np.fft.ifftshift(masses))
        cdf = np.fft.fftshift(np.fft.irfft(spectrum)).cumsum()
        return Marginal.from_cdf(edges[1:], cdf), mean

    def moments(self) -> tuple[Array, Array]:
        means, variances = self._cumulants[:2]
        return self._matrix @ means + self._shift, np.sqrt(self._matrix**2 @ variances)

    def quantiles(self, probabilities: Array) -> Array:
        levels = np.asarray(probabilities, dtype=float)
        return np.column_stack([each.quantile(levels) + shift for each, shift in self._marginals])

    def density(self, column: int, points: Array) -> Array:
        each, shift = self._marginals[column]
        return each.density(points - shift)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        weights = np.array([weight.quantile(rng.uniform(size=count)) for weight in self._weights])
        return (self._matrix @ weights).T + self._shift

    def mode(self) -> Array:
        return self._matrix @ self._mode + self._shift

    def predictive(self, rows: pd.DataFrame) -> Latent:
        """Three normals of one variance, with η's first four cumulants."""
        columns, fixed = self._columns_at(rows)
        squares = columns * columns
        powers = columns, squares, squares * columns, squares * squares
        mean, variance, third, fourth = map(np.matmul, powers, self._cumulants)
        safe = np.where(variance > 0, variance, 1)
        skew, kurtosis = third / safe**1.5, fourth / safe**2
        # The three means take a share of the variance. With all of it, they always exist.
        share = np.where(kurtosis / 0.5**2 + 1.5 > skew**2 / 0.5**3, 0.5, 1.0)
        skew, kurtosis = skew / share**1.5, kurtosis / share**2 + 3
        gap = np.sqrt(4 * kurtosis - 3 * skew**2)
        low, high = (skew - gap) / 2, (skew + gap) / 2
        weights = np.array([-1 / (low * gap), 1 + 1 / (low * high), 1 / (high * gap)])
        means = mean + fixed + np.sqrt(share * variance) * np.array([low, 0 * low, high])
        within = np.tile((1 - share) * variance, (3, 1))
        return Latent(means, within, {"sigma": np.full((3, 1), self._sigma)}, weights)
