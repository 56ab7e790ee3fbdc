"""A Gaussian process given its hyperparameters and Gaussian observations of f(Z)."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from bayescheck.core.arrays import Array
from bayescheck.data import triangular_factor
from bayescheck.terms.gp.inducing import Inducing
from bayescheck.terms.gp.kernels import JITTER, jittered


@dataclass(frozen=True, eq=False)
class Reduced:
    """Rows under normal noise, as m observations: `values` ~ N(f(Z), σ² (rootᵀ root)⁻¹).

    The rows' sum of squared residuals is |root · (f(Z) - values)|² + `leftover`.
    """

    root: Array
    values: Array
    leftover: float
    spare_rows: int

    @classmethod
    def of(cls, inducing: Inducing, means: Array, counts: Array, within: float) -> "Reduced":
        """From the rows' mean and number at each point, and their squares about those means."""
        weights, spare = np.sqrt(counts), int(counts.sum()) - inducing.size
        if inducing.envelope is None:
            return cls(np.diag(weights), means, within, spare)
        level = means.mean()
        factors = np.zeros((0, inducing.size + 1))
        for places, matrix in inducing.blocks():
            rows = np.column_stack([matrix, means[places] - level]) * weights[places, None]
            factors = triangular_factor(np.vstack([factors, rows]))
        root = np.ascontiguousarray(factors[:-1, :-1])
        values = level + solve_triangular(root, factors[:-1, -1])
        return cls(root, values, within + float(factors[-1, -1] ** 2), spare)

    @cached_property
    def noise(self) -> Array:
        """The covariance of `values` at σ = 1. B holds the identity, so it is well scaled."""
        if self._is_diagonal:
            return np.diag(self.root.diagonal() ** -2)
        return self.noise_root @ self.noise_root.T

    @cached_property
    def _is_diagonal(self) -> bool:
        return bool(np.count_nonzero(self.root) == len(self.root))

    @cached_property
    def noise_root(self) -> Array:
        if self._is_diagonal:
            return np.diag(1 / self.root.diagonal())
        return solve_triangular(self.root, np.eye(len(self.root)))

    @cached_property
    def log_root(self) -> float:
        return float(np.log(self.root.diagonal()).sum())

    def log_rest(self, sigma: Array) -> Array:
        """log p(rows) - log p(values). Noiseless repeats say nothing new, so they count once."""
        if not np.any(sigma):
            return np.zeros_like(sigma)
        spare = self.spare_rows * (np.log(sigma) + log(2 * pi) / 2)
        return -self.leftover / (2 * sigma**2) - spare - self.log_root


@dataclass(frozen=True, eq=False)
class Conditional:
    """f given `values` ~ N(f(Z), noise), with a normal or flat intercept integrated out.

    With C = K + noise = LLᵀ, a = L⁻¹1 and b = L⁻¹(values - intercept's prior mean), the
    intercept has precision q = its prior's + aᵀa, and moves by aᵀb / q.
    """

    inducing: Inducing
    theta: Array
    level: float
    level_precision: float
    """Of the intercept's prior."""
    values: Array
    noise: Array
    noise_root: Array
    is_given: bool
    """Whether θ is known, rather than one of many."""

    @cached_property
    def _kernel(self) -> Array:
        return self.inducing.covariance(self.theta)

    @property
    def needs_jitter(self) -> bool:
        """Given hyperparameters, noise that dwarfs the jitter makes it needless."""
        faint = self.noise.diagonal().min() < 1e3 * JITTER * self._kernel.diagonal().mean()
        return bool(faint or not self.is_given)

    @cached_property
    def covariance(self) -> Array:
        """Of f(Z) about the intercept."""
        return jittered(self._kernel) if self.needs_jitter else self._kernel

    @cached_property
    def factor(self) -> Array:
        return cholesky(self.covariance + self.noise, lower=True, check_finite=False)

    def whiten(self, columns: Array) -> Array:
        return solve_triangular(self.factor, columns, lower=True, check_finite=False)

    @cached_property
    def _solved(self) -> tuple[Array, Array, float, float]:
        """a, the whitened residual, the intercept's shift, and q."""
        ones, data = self.whiten(
            np.stack([np.ones(self.inducing.size), self.values - self.level], 1)
        ).T
        precision = self.level_precision + float(ones @ ones)
        shift = float(ones @ data) / precision
        return ones, data - shift * ones, shift, precision

    @property
    def intercept(self) -> tuple[float, float]:
        """Its mean and variance."""
        _, _, shift, precision = self._solved
        return self.level + shift, 1 / precision

    @property
    def log_marginal(self) -> float:
        _, residual, shift, precision = self._solved
        normaliser = np.log(self.factor.diagonal()).sum() + len(residual) * log(2 * pi) / 2
        integral = log_intercept_integral(self.level_precision, shift, precision)
        return float(integral - residual @ residual / 2 - normaliser)

    def at(self, points: Array) -> tuple[Array, Array]:
        """The mean and variance of f at any points."""
        kernel, theta = self.inducing.kernel, self.theta
        ones, residual, _, precision = self._solved
        across = self.whiten(kernel.covariance(theta, kernel.pairs(self.inducing.z, points)))
        left = kernel.covariance(theta, kernel.diagonal(points)) - np.sum(across**2, axis=0)
        variance = np.maximum(left, 0) + (1 - ones @ across) ** 2 / precision
        return self.intercept[0] + residual @ across, variance

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Of the intercept, and of f(Z) about it."""
        z = rng.standard_normal((1, 2 * self.inducing.size + 1, count))
        gaps = (self.values - self.level)[None]
        own = jittered(self._kernel)[None], self.noise[None], self.noise_root[None]
        shift, _, values = conditional_draws(*own, gaps, self.level_precision, z)
        return self.level + shift[0], values[0].T

    @cached_property
    def inducing_mean(self) -> Array:
        """About the intercept."""
        _, residual, _, _ = self._solved
        return self.covariance @ solve_triangular(self.factor.T, residual)


def log_intercept_integral(prior: float, shift: Array | float, precision: Array | float) -> Array:
    """What integrating the intercept out adds to the log likelihood at its conditional mean."""
    if prior == np.inf:
        return np.zeros_like(shift)
    return (log(prior or 2 * pi) - np.log(precision) - prior * shift**2) / 2


def conditional_draws(
    covariance: Array,
    noise: Array,
    noise_root: Array,
    gaps: Array,
    level_precision: float,
    z: Array,
) -> tuple[Array, Array, Array]:
    """Draws from the prior, moved by the gap to the observations: Matheron's rule.

    Each argument has a first axis for θ, and z is (θ, 2m + 1, draws). The results are the
    intercept's shift, and f(Z) about the intercept, whitened and then as it is.
    """
    of_level, of_prior, of_noise = np.split(z, [1, 1 + gaps.shape[1]], axis=1)
    root, ones = np.linalg.cholesky(covariance), np.ones((*gaps.shape, 1))
    drawn = root @ of_prior + noise_root @ of_noise
    solved = np.linalg.solve(covariance + noise, np.concatenate([ones, gaps[..., None], drawn], 2))
    by_level, by_gaps, by_drawn = np.split(solved, [1, 2], axis=2)
    precision = level_precision + by_level.sum(axis=1, keepdims=True)
    shift = by_gaps.sum(axis=1, keepdims=True) / precision + of_level / np.sqrt(precision)
    white = of_prior + root.mT @ (by_gaps - shift * by_level - by_drawn)
    return shift[:, 0], white, root @ white
