"""A costly log likelihood of a few scalars, as a polynomial through as few values as it needs.

The polynomial is Newton's, on weighted Leja points. It gains one term and one value at a time,
wherever the last terms mattered most to the posterior (Narayan and Jakeman, 2014). With many rows
the scales hardly interact, so most terms hold just one of them.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from bayescheck.core.arrays import Array
from bayescheck.core.batches import in_batches
from bayescheck.core.priors import Parameter
from bayescheck.exact.peaks import Peak
from bayescheck.exact.quadrature import Function

HIGHEST_DEGREE = 24
# In sds at the peak. The polynomial is not believed beyond, unless the scalar's range ends there.
REACH = 9.0
WIDEST, LEVEL_SLOPE, NUDGE = 1.5, 0.3, 1e-3
MOST_CLIMBS = 4


def climb(log_density: Function, start: Array) -> Peak | None:
    """The peak above a start, at far fewer values than Newton's method would take."""
    point, size = start, len(start)
    widths, axes = np.full(size, 0.1), np.eye(size)
    for _ in range(MOST_CLIMBS):
        heights = log_density(point + widths * np.vstack([np.zeros(size), axes, -axes]))
        if not np.isfinite(heights).all():
            return None
        up, down = np.split(heights[1:] - heights[0], 2)
        slopes, curvatures = (up - down) / (2 * widths), -(up + down) / widths**2
        # Far from a peak, a step must not change a scale by much more than a factor of e.
        widths = np.maximum(np.maximum(curvatures, np.abs(slopes)), WIDEST**-2) ** -0.5
        if np.abs(slopes * widths).max() < 2 * LEVEL_SLOPE:
            return Peak(point, np.diag(widths))

        def descent(
            moved: Array, point: Array = point, widths: Array = widths
        ) -> tuple[float, Array]:
            near = log_density(point + widths * (moved + np.vstack([np.zeros(size), NUDGE * axes])))
            if not np.isfinite(near).all():
                return np.inf, np.zeros(size)
            return -near[0], (near[0] - near[1:]) / NUDGE

        options = {"gtol": LEVEL_SLOPE, "maxiter": 40}
        found = optimize.minimize(descent, np.zeros(size), jac=True, method="BFGS", options=options)
        point, widths = point + widths * found.x, np.minimum(widths, 0.3)
    return None


class Interpolant:
    """Of unconstrained points. Each coordinate is first bent, so that a bound is a finite end.

    The likelihood levels off as a log sd falls, which no polynomial does, but it is smooth in
    log(sd² + the peak's sd²).
    """

    def __init__(self, function: Function, scalars: Sequence[Parameter], peak: Peak) -> None:
        self._function, self._peak = function, peak.point
        self._bounds = np.array([np.isfinite(s.prior.support).sum() for s in scalars])
        self._powers = np.array([2 - (s.squared or s.prior.support[0] != 0) for s in scalars])
        self.terms = np.zeros((1, len(scalars)), int)
        self._coefficients = function(peak.point[None])
        self._open = [0]
        self.cover(np.linalg.norm(peak.frame, axis=1))

    def cover(self, sds: Array) -> None:
        """Choose each coordinate's nodes, for a posterior with about these sds."""
        scores = np.sinh(np.linspace(-3.5, 3.5, 701))[:, None]
        self._grid = self._peak + sds * scores
        bent, self._scale = (
            self._bent(self._grid),
            np.ptp(self._bent(self._peak + np.outer([-1, 1], sds)), axis=0) / 2,
        )
        # The root of a density that is normal near the peak, with exponential tails.
        merit = np.tile(-4 * np.sqrt(1 + scores**2 / 8), len(sds))
        merit = np.where(sds > 0.1, merit / 2, merit)
        chosen = []
        with np.errstate(divide="ignore"):
            for _ in range(HIGHEST_DEGREE + 1):
                chosen.append(merit.argmax(axis=0))
                merit += np.log(np.abs(bent - bent[chosen[-1], np.arange(len(sds))]))
        self._nodes = np.take_along_axis(self._grid, np.array(chosen), axis=0)
        self._reach = REACH * sds

    def _bent(self, points: Array) -> Array:
        above = np.logaddexp(0, self._powers * (points - self._peak))
        return np.choose(self._bounds, [points, above, special.expit(points)])

    def _basis(self, points: Array, terms: Array) -> Array:
        """(terms, points)."""
        gaps = (self._bent(points) - self._bent(self._nodes[: terms.max()])[:, None]) / self._scale
        products = np.concatenate([np.ones((1, *points.shape)), gaps.cumprod(axis=0)])
        basis = products[terms[:, 0], :, 0]
        for at in range(1, terms.shape[1]):
            used = np.flatnonzero(terms[:, at])
            basis[used] *= products[terms[used, at], :, at]
        return basis

    def __call__(self, points: Array) -> Array:
        def heights(own: Array) -> Array:
            return self._coefficients @ self._basis(own, self.terms)

        moved = np.abs(self._bent(points) - self._bent(self._peak)) / self._scale
        is_near = (moved < self._limit).all(axis=1)
        return np.where(is_near, in_batches(heights, points, len(self.terms)), -np.inf)

    @property
    def _limit(self) -> Array:
        ends = self._bent(self._peak + np.outer([-1, 1], self._reach)) - self._bent(self._peak)
        return np.abs(ends).max(axis=0) / self._scale

    def refine(self, points: Array, weights: Array, aim: float, most: int) -> None:
        """Until no open term has an sd above `aim` over these weighted points."""

        def sizes(terms: Array, coefficients: Array) -> list[float]:
            basis = self._basis(points, terms)
            return list(np.abs(coefficients) * np.sqrt(basis**2 @ weights))

        size = self.terms.shape[1]
        steps, effects = np.eye(size, dtype=int), sizes(self.terms, self._coefficients)
        effects[0] = np.inf
        known = {tuple(term): at for at, term in enumerate(self.terms.tolist())}
        while self._open and len(self.terms) < most:
            best = max(self._open, key=effects.__getitem__)
            if effects[best] < aim and self.terms[best].sum() > 1:
                low = [
                    at
                    for at in self._open
                    if self.terms[at].sum() <= 1
                    or self.terms[at].max() == self.terms[at].sum() == 2
                ]
                if not low:
                    return
                best = low[0]
            self._open.remove(best)
            new = [
                term
                for term in self.terms[best] + steps
                if term.max() <= HIGHEST_DEGREE
                and tuple(term) not in known
                and all(tuple(term - step) in known for step in steps[term > 0])
            ]
            if not new:
                continue
            terms = np.array(new)
            places = self._nodes[terms, np.arange(size)]
            surplus = self._function(places) - self._coefficients @ self._basis(places, self.terms)
            coefficients = surplus / self._basis(places, terms).diagonal()
            terms, coefficients = (own[np.isfinite(coefficients)] for own in (terms, coefficients))
            self._open += range(len(self.terms), len(self.terms) + len(terms))
            known |= {tuple(term): len(self.terms) + at for at, term in enumerate(terms.tolist())}
            effects += sizes(terms, coefficients) if len(terms) else []
            self.terms = np.vstack([self.terms, terms])
            self._coefficients = np.append(self._coefficients, coefficients)
