"""A stand-in for the prior that can be drawn from and evaluated in any density's coordinates.

A prior itself may have neither: it can be flat, ordered, or written as a Potential, and a change
of variables hides it. Tempering and importance weights are exact from any start that covers the
posterior, so one fitted to the prior's draws serves, and needs no second compiled graph.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.symmetry import SignFlip, Symmetries

FREEDOM = 6.0
# A normal's central 90%, in sds.
CENTRAL_WIDTH = 3.29


@dataclass(frozen=True, eq=False)
class Diffuse:
    """A Student t in each coordinate, within the symmetries' domain."""

    centre: Array
    scale: Array
    symmetries: Symmetries

    @classmethod
    def of(cls, draws: Array, start: Gaussian, symmetries: Symmetries) -> "Diffuse":
        """Where the draws do not vary, or there are none, it is twice as wide as `start`."""
        centre, scale = start.mean.copy(), 2 * start.sd
        if len(draws) > 1:
            low, high = np.quantile(draws, [0.05, 0.95], axis=0)
            varies = high > low
            centre[varies] = ((low + high) / 2)[varies]
            scale[varies] = ((high - low) / CENTRAL_WIDTH)[varies]
        # Alike in the keys, it gives each copy of the domain the same mass.
        for symmetry in symmetries.each:
            keys = symmetry.keys
            shared = 0.0 if isinstance(symmetry, SignFlip) else centre[keys].mean()
            centre[keys], scale[keys] = shared, np.hypot(scale[keys], centre[keys] - shared).mean()
        return cls(centre, scale, symmetries)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        points = self.centre + self.scale * rng.standard_t(FREEDOM, (count, len(self.centre)))
        for symmetry in self.symmetries.each:
            points[:, symmetry.keys] = symmetry.settled(points[:, symmetry.keys])
        return points

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Log densities and gradients."""
        z = (points - self.centre) / self.scale
        stretch = 1 + z * z / FREEDOM
        volume = special.betaln(0.5, FREEDOM / 2) + np.log(FREEDOM**0.5 * self.scale)
        heights = -(FREEDOM + 1) / 2 * np.log(stretch).sum(axis=1) - volume.sum()
        gradients = z / stretch * (-(FREEDOM + 1) / FREEDOM / self.scale)
        return heights + self.symmetries.log_copies, gradients
