"""A Gaussian as an affine map of standard normal draws, and draws that suit one."""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi

import numpy as np
from scipy import special
from scipy.stats import qmc

from bayescheck.core.arrays import Array

# Beyond this many dimensions a Sobol sequence is no more even than random points.
SOBOL_DIMENSIONS = 64
ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Gaussian:
    """point = mean + factor·z. A vector as the factor stands for a diagonal matrix."""

    mean: Array
    factor: Array

    @classmethod
    def of(cls, points: Array, weights: Array | None = None, *, dense: bool = True) -> "Gaussian":
        """Match the points' moments. QR keeps narrow directions that a covariance would lose."""
        shares = np.full(len(points), 1 / len(points)) if weights is None else weights
        mean = shares @ points
        scaled = np.sqrt(shares)[:, None] * (points - mean)
        return cls(
            mean, np.linalg.qr(scaled, mode="r").T if dense else np.linalg.norm(scaled, axis=0)
        )

    @property
    def dimension(self) -> int:
        return len(self.mean)

    @property
    def is_dense(self) -> bool:
        return self.factor.ndim == 2

    @property
    def matrix(self) -> Array:
        return self.factor if self.is_dense else np.diag(self.factor)

    @cached_property
    def sd(self) -> Array:
        return np.linalg.norm(self.factor, axis=1) if self.is_dense else self.factor

    @cached_property
    def inverse(self) -> Array:
        # Rows are scaled first, so that the coordinates' units cannot spoil the pivoting.
        return (
            np.linalg.inv(self.factor / self.sd[:, None]) / self.sd
            if self.is_dense
            else 1 / self.sd
        )

    @cached_property
    def log_determinant(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1] if self.is_dense else np.log(self.sd).sum())

    @property
    def is_resolved(self) -> bool:
        """False if rounding hides its narrowest direction, as it does deep in a funnel's neck."""
        try:
            narrowest = self.mean_field().sd
        except np.linalg.LinAlgError:
            return False
        return bool((narrowest > ROUNDING * (np.abs(self.mean) + self.sd)).all())

    def push(self, z: Array) -> Array:
        return self.mean + (z @ self.factor.T if self.is_dense else z * self.factor)

    def pull(self, points: Array) -> Array:
        centred = points - self.mean
        return centred @ self.inverse.T if self.is_dense else centred * self.inverse

    def pull_gradient(self, gradients: Array) -> Array:
        """Gradients with respect to z."""
        return gradients @ self.factor if self.is_dense else gradients * self.factor

    def log_density_at(self, z: Array) -> Array:
        """Of the points that these z push to."""
        squares = np.einsum("ij,ij->i", z, z)
        return -(squares + self.dimension * log(2 * pi)) / 2 - self.log_determinant

    def moved(self, mean: Array) -> "Gaussian":
        return Gaussian(mean, self.factor)

    def scaled(self, by: float) -> "Gaussian":
        return Gaussian(self.mean, self.factor * by)

    def mean_field(self) -> "Gaussian":
        """The best factorised approximation of this Gaussian: variances 1/Λᵢᵢ."""
        return (
            Gaussian(self.mean, 1 / np.linalg.norm(self.inverse, axis=0)) if self.is_dense else self
        )


def matched_draws(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Antithetic normal draws whose covariance is the identity, or with too few, its diagonal.

    An average over them is exact for a quadratic, and so is the ELBO of a Gaussian posterior.
    """
    pairs = (count + 1) // 2
    if dimension <= SOBOL_DIMENSIONS:
        uniform = qmc.Sobol(dimension, rng=rng).random_base2((pairs - 1).bit_length())[:pairs]
        half = special.ndtri(uniform + 2.0**-31)
    else:
        half = rng.standard_normal((pairs, dimension))
    if pairs >= 2 * dimension:
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs)).T
    else:
        half /= np.sqrt(np.mean(half**2, axis=0))
    return np.vstack([half, -half])[:count]
