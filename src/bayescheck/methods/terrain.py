"""A rough map of a density: a Gaussian around each mode that the search reached."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.verdict import Provisional, Verdict
from bayescheck.methods.diffuse import Diffuse
from bayescheck.methods.gaussian import Gaussian, matched_draws
from bayescheck.methods.scouting import Screen
from bayescheck.methods.symmetry import Symmetries

type Report = Callable[[Array], Array]
"""From points to the quantities that the user reads."""

# Past this many parameters nothing dense is built, unless the user names a method that needs it.
DENSE_LIMIT = 400
# Chains that enter a mode so many times pass freely in and out of it.
FREE_ENTRIES = 30
DRAWS_A_MODE = 64
# Chains cannot be believed in a neck whose log scale they spread over more than this.
DEEPEST_NECK = log(8)


@dataclass(frozen=True)
class Basin:
    gaussian: Gaussian
    log_mass: float
    """Its ELBO."""
    misfit: float


@dataclass(frozen=True)
class Terrain:
    basins: tuple[Basin, ...]
    """The heaviest first, and all within the symmetries' domain."""
    diffuse: Diffuse
    is_rugged: bool = False
    """Whether the search met so many modes, or one so seldom, that it may have missed more."""
    screen: Screen | None = None
    has_funnel: bool = False
    neck: int | None = None
    """The coordinate, a log scale, along which the density rises without bound."""

    @property
    def main(self) -> Gaussian:
        return self.basins[0].gaussian

    @property
    def shares(self) -> Array:
        return special.softmax([basin.log_mass for basin in self.basins])

    @property
    def symmetries(self) -> Symmetries:
        return self.diffuse.symmetries

    @property
    def log_mass(self) -> float:
        """Of the domain. An ELBO falls short of it by about half the misfit."""
        return float(special.logsumexp([b.log_mass + min(b.misfit / 2, 3) for b in self.basins]))

    def coverage(self, points: Array, report: Report) -> tuple[Verdict, ...]:
        """Whether chains went wherever the map shows mass."""
        return self._modes_visited(points, report), self._neck_visited(points)

    def _neck_visited(self, points: Array) -> Verdict:
        """Small steps end the divergences in a funnel, but still stop short of its neck."""
        if (
            self.neck is None
            or np.ptp(np.quantile(points[:, self.neck], [0.025, 0.975])) < DEEPEST_NECK
        ):
            return Verdict("trusted")
        return Verdict(
            "caution",
            "The posterior is a funnel whose neck holds mass that chains cannot reach, even with "
            "no divergence; write the group effects non-centred, as scale × standard normal.",
        )

    def _modes_visited(self, points: Array, report: Report) -> Verdict:
        if len(self.basins) == 1:
            return Verdict("trusted")
        claims = [
            b.log_mass + b.gaussian.log_density_at(b.gaussian.pull(points)) for b in self.basins
        ]
        owners, shares = np.argmax(claims, axis=0), self.shares
        visits = np.bincount(owners, minlength=len(claims)) / len(points)
        if self.symmetries:
            # The domain's edge cuts one hump into several whose Gaussians overstate their masses,
            # so chains that keep passing between some are the better judge of their shares.
            entries = np.bincount(owners[1:][np.diff(owners) != 0], minlength=len(claims))
            if (free := entries >= FREE_ENTRIES).any():
                shares[free] = visits[free] * shares[free].sum() / visits[free].sum()
        error = self._error_of(shares, visits, report)
        if error < 0.1:
            return Verdict("trusted")
        at = int(np.argmax(np.abs(np.log((visits + 1e-9) / self.shares))))
        return (Provisional if error <= 0.3 else Verdict)(
            "untrusted" if error > 0.3 else "caution",
            f"The posterior has {len(claims)} modes, and one with about "
            f"{100 * self.shares[at]:.2g}% of the mass got {visits[at]:.1%} of the draws; use "
            "smc, which weighs the modes, or a prior that rules one out.",
        )

    def _error_of(self, expected: Array, visits: Array, report: Report) -> float:
        """How far these shares of the modes put an sd off, as a fraction, or a mean, in two sds."""
        z = matched_draws(DRAWS_A_MODE, self.main.dimension, np.random.default_rng(0))
        values = np.vstack([report(basin.gaussian.push(z)) for basin in self.basins])
        true, found = (
            Gaussian.of(values, np.repeat(shares, len(z)) / len(z), dense=False)
            for shares in (expected, visits)
        )
        errors = np.abs([(found.mean - true.mean) / 2, found.sd - true.sd])
        varies = true.sd > 1e-9 * np.abs(true.mean)
        return float((errors[:, varies] / true.sd[varies]).max(initial=0))
