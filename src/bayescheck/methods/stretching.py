"""Long tails that run along one coordinate, as a scale's does: finding them, and drawing there.

In many dimensions a Student t seldom reaches one, since it widens every coordinate at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from bayescheck.core.arrays import Array
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.proposal import Proposal

# In sds. A normal's tails score 0.01 there.
SOUNDINGS, ORDINARY_SCORE = np.array([-7.0, -4.0, 4.0, 7.0]), 0.04
MOST_STRETCHED = 0.3
WIDTH, FREEDOM = 2.5, 5.0


def long_tails(evaluate: Evaluate, gaussian: Gaussian) -> Array:
    """For each coordinate, roughly the share of its variance that a far tail adds; mostly zero."""
    z = (SOUNDINGS[:, None, None] * _directions(gaussian)).reshape(-1, gaussian.dimension)
    heights = evaluate(np.vstack([gaussian.mean, gaussian.push(z)]))[0]
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(np.exp(np.minimum(heights[1:] - heights[0], 0)))
    return (SOUNDINGS**2 @ ratios.reshape(len(SOUNDINGS), -1) - ORDINARY_SCORE).clip(0, 1)


def _directions(gaussian: Gaussian) -> Array:
    """Whitened unit vectors that move a coordinate by an sd, and the rest as far as expected."""
    return gaussian.matrix / gaussian.sd[:, None]


@dataclass(frozen=True)
class Stretched:
    """A proposal about one mode, but some draws take a single coordinate from a wide Student t."""

    base: Proposal
    shares: Array
    """Of all the draws, for each coordinate."""

    @classmethod
    def of(cls, base: Proposal, wanted: Array) -> "Proposal | Stretched":
        if len(base.gaussians) > 1 or not wanted.sum() > 0:
            return base
        return cls(base, wanted * min(1, MOST_STRETCHED / wanted.sum()))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        (gaussian,), counts = self.base.gaussians, rng.multinomial(count, [*self.shares, 0])
        along = np.repeat(_directions(gaussian), counts[:-1], axis=0)
        z = rng.standard_normal(along.shape)
        z += (WIDTH * rng.standard_t(FREEDOM, len(z)) - np.vecdot(z, along))[:, None] * along
        return np.vstack([gaussian.push(z), self.base.draw(counts[-1], rng)])

    def log_density(self, points: Array) -> Array:
        (gaussian,), used = self.base.gaussians, np.flatnonzero(self.shares)
        places = (points[:, used] - gaussian.mean[used]) / gaussian.sd[used]
        gains = stats.t.logpdf(places, FREEDOM, scale=WIDTH) - stats.norm.logpdf(places)
        own = np.logaddexp.reduce(np.log(self.shares[used]) + gains, axis=1)
        return np.logaddexp(
            gaussian.log_density_at(gaussian.pull(points)) + own,
            np.log1p(-self.shares.sum()) + self.base.log_density(points),
        )
