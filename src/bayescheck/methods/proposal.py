"""A mixture with heavy tails, to propose from."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.methods.gaussian import Gaussian

type Tails = tuple[tuple[float, float, float], ...]
"""Each component's share, degrees of freedom, and width."""

# The wide components cost a tenth of the draws, and find mass that the Gaussian would never see.
LIGHT: Tails = ((0.85, np.inf, 1.0), (0.1, 4.0, 1.0), (0.05, 3.0, 2.0))
HEAVY: Tails = ((0.45, np.inf, 1.0), (0.4, 5.0, 1.0), (0.15, 3.0, 1.5))


@dataclass(frozen=True)
class Proposal:
    """Around each mode, a Gaussian mixed with Student t's of the same shape."""

    gaussians: tuple[Gaussian, ...]
    shares: Array
    tails: Tails

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        share, freedom, width = np.array(self.tails).T
        tail = rng.choice(len(share), count, p=share)
        finite = np.minimum(freedom[tail], 1e12)
        radius = width[tail] * np.sqrt(finite / rng.chisquare(finite))
        points = radius[:, None] * rng.standard_normal((count, self.gaussians[0].dimension))
        mode = rng.choice(len(self.shares), count, p=self.shares)
        for at, gaussian in enumerate(self.gaussians):
            points[mode == at] = gaussian.push(points[mode == at])
        return points

    def log_density(self, points: Array) -> Array:
        terms, size = [], points.shape[1]
        for gaussian, mode_share in zip(self.gaussians, self.shares, strict=True):
            squares = np.sum(gaussian.pull(points) ** 2, axis=1)
            for share, freedom, width in self.tails:
                volume = gaussian.log_determinant + size * np.log(width)
                shape = _log_radial(squares / width**2, freedom, size)
                terms.append(np.log(mode_share * share) + shape - volume)
        return special.logsumexp(terms, axis=0)


def _log_radial(squares: Array, freedom: float, size: int) -> Array:
    if np.isinf(freedom):
        return -(squares + size * np.log(2 * np.pi)) / 2
    gammas = special.gammaln((freedom + size) / 2) - special.gammaln(freedom / 2)
    return (
        gammas
        - size / 2 * np.log(freedom * np.pi)
        - (freedom + size) / 2 * np.log1p(squares / freedom)
    )
