"""A Gaussian process given its hyperparameters and Gaussian observations of f(Z)."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from bayescheck.builders.gp.basis import Basis
from bayescheck.builders.gp.kernels import JITTER, jittered
from bayescheck.builders.gp.observations import Observations
from bayescheck.builders.gp.process import Process
from bayescheck.core.arrays import Array
from bayescheck.data import triangular_factor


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
    def of(cls, seen: Observations, basis: Basis) -> "Reduced":
        within = float(np.sum((seen.y - seen.offset - seen.means[seen.index]) ** 2))
        weights, spare = np.sqrt(seen.counts), len(seen.y) - basis.size
        if basis.envelope is None:
            return cls(np.diag(weights), seen.means, within, spare)
        level = seen.means.mean()
        factors = np.zeros((0, basis.size + 1))
        for places, matrix in basis.blocks():
            rows = np.column_stack([matrix, seen.means[places] - level]) * weights[places, None]
            factors = triangular_factor(np.vstack([factors, rows]))
        root = np.ascontiguousarray(factors[:-1, :-1])
        values = level + solve_triangular(root, factors[:-1, -1])
        return cls(root, values, within + float(factors[-1, -1] ** 2), spare)

    @cached_property
    def noise(self) -> Array:
        """The covariance of `values` at σ = 1. B holds the identity, so it is well scaled."""
        return cho_solve((self.root, False), np.eye(len(self.root)))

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

    process: Process
    basis: Basis
    scalars: Array
    values: Array
    noise: Array

    @cached_property
    def _kernel(self) -> Array:
        return self.basis.covariance(self.scalars[self.process.theta])

    @property
    def needs_jitter(self) -> bool:
        """Given hyperparameters, noise that dwarfs the jitter makes it needless."""
        faint = self.noise.diagonal().min() < 1e3 * JITTER * self._kernel.diagonal().mean()
        return bool(faint or self.process.hyper)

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
            np.stack([np.ones(self.basis.size), self.values - self.scalars[0]], 1)
        ).T
        precision = self.process.intercept_precision + float(ones @ ones)
        shift = float(ones @ data) / precision
        return ones, data - shift * ones, shift, precision

    @property
    def intercept(self) -> tuple[float, float]:
        """Its mean and variance."""
        _, _, shift, precision = self._solved
        return self.scalars[0] + shift, 1 / precision

    @property
    def log_marginal(self) -> float:
        _, residual, shift, precision = self._solved
        normaliser = np.log(self.factor.diagonal()).sum() + len(residual) * log(2 * pi) / 2
        integral = log_intercept_integral(self.process, shift, precision)
        return float(integral - residual @ residual / 2 - normaliser)

    def at(self, points: Array) -> tuple[Array, Array]:
        """The mean and variance of f at any points."""
        kernel, theta = self.process.kernel, self.scalars[self.process.theta]
        ones, residual, _, precision = self._solved
        across = self.whiten(kernel.covariance(theta, kernel.pairs(self.basis.inducing, points)))
        left = kernel.covariance(theta, kernel.diagonal(points)) - np.sum(across**2, axis=0)
        variance = np.maximum(left, 0) + (1 - ones @ across) ** 2 / precision
        return self.intercept[0] + residual @ across, variance

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Of the intercept and f(Z): draws from the prior, moved by the gap to the observations."""
        mean, variance = self.intercept
        level = mean + np.sqrt(variance) * rng.standard_normal(count)
        prior, noise = (
            rng.multivariate_normal(
                np.zeros(self.basis.size), covariance, count, check_valid="ignore", method="eigh"
            )
            for covariance in (self.covariance, self.noise)
        )
        prior += level[:, None]
        gaps = cho_solve((self.factor, True), (self.values - prior - noise).T)
        return level, prior + gaps.T @ self.covariance

    @cached_property
    def inducing_mean(self) -> Array:
        _, residual, _, _ = self._solved
        return self.intercept[0] + self.covariance @ solve_triangular(self.factor.T, residual)


def log_intercept_integral(
    process: Process, shift: Array | float, precision: Array | float
) -> Array:
    """What integrating the intercept out adds to the log likelihood at its conditional mean."""
    prior = process.intercept_precision
    if prior == np.inf:
        return np.zeros_like(shift)
    return (log(prior or 2 * pi) - np.log(precision) - prior * shift**2) / 2
