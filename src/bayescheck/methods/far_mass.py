"""Asking the density for mass beyond the draws, which can set an sd and yet never be drawn.

Each way of looking gives an unbiased estimate of E[(f - mean)²; f beyond the draws' range]. Long
tails are followed along lines through the draws. Shoulders and slight modes, of which the draws
give no hint, are found by importance weights from far wider proposals. Rare values of a
summed-out variable are found by drawing it again with flatter chances.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.estimate import FarMass
from bayescheck.methods.climbing import climb
from bayescheck.methods.gaussian import Gaussian
from bayescheck.methods.proposal import HEAVY, Proposal
from bayescheck.methods.quantities import LEAST_DISCRETE_SD, Quantities, spreads_of
from bayescheck.methods.scouting import Screen, scout
from bayescheck.methods.workspace import Workspace

LONG_TAILED = 7.0
"""A kurtosis."""
LINES, MOST_FOLLOWED = 16, 100
# The same for the coordinates along which the density itself showed a long tail.
SOUNDED_LINES, MOST_SOUNDED = 4, 2
# A line's points lie at sinh(u) sds, for u this far apart.
STEP, POINTS_A_SIDE = 0.7, 19
WIDTHS = (4.0, 16.0, 64.0)
# Draws of the screen that add as little as this to a log variance may still lie near a mode.
FAINTEST_HINT, SLOPES, MOST_SLIGHT_MODES = -16.0, 128, 12
# A first look that finds this growth of an sd may rest on one lucky point, and is repeated.
SUSPECT, CLOSER = 1.05, 8
# A weight below this moves no sd unless there is no variance, which the lines show.
LEAST_LOG_WEIGHT = -45.0
# Discrete variables are drawn again so many times, at each of so many draws of the rest.
REDRAWS, REDRAWN_POINTS = 64, 64
# The sd that stands in for none; and the share of the least graded sd that allows for noise.
FAINTEST_SD, SURELY_SLIGHT = 0.01, 0.85


@runtime_checkable
class _MaySum(Protocol):
    """A target that may have summed out discrete variables."""

    def redrawn(
        self, outputs: Array, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array] | None: ...


def far_mass(
    workspace: Workspace, points: Array, values: Array, rng: np.random.Generator
) -> FarMass:
    """Of equally weighted, folded points, and their values. It covers all their `Quantities`."""
    with np.errstate(all="ignore"):
        audit = _Audit(workspace, points, Quantities.of(workspace.target, values), rng)
        growth, share = audit.look(1)
        if ((growth > SUSPECT) & np.isfinite(growth)).any() or audit.missing > SUSPECT - 1:
            growth, share = audit.look(CLOSER)
    return FarMass(growth, share, audit.missing)


@dataclass
class _Audit:
    workspace: Workspace
    points: Array
    drawn: Quantities
    rng: np.random.Generator
    missing: float = 0.0

    def __post_init__(self) -> None:
        self.values, terrain = self.drawn.values, self.workspace.terrain
        self.evaluate = terrain.symmetries.restrict(self.workspace.fast)
        self.mean, sd = self.values.mean(axis=0), spreads_of(self.values)
        self.low, self.high = self.values.min(axis=0), self.values.max(axis=0)
        # A discrete value that no draw changed may still have an sd.
        self.sd = np.where(sd > 0, sd, np.where(self.drawn.is_discrete, FAINTEST_SD, np.inf))
        squares = np.square((self.values - self.mean) / self.sd)
        self.kurtosis = np.einsum("ij,ij->j", squares, squares) / len(squares)
        self.kurtosis[self._is_certain(1.0)] = 0

    def look(self, effort: int) -> tuple[Array, Array]:
        """Each quantity's growth, and the mass that brings it."""
        added, share = np.zeros((2, len(self.sd)))
        for values, log_weights in self._weighed_values(effort):
            terms = np.exp(self._log_terms(values, log_weights, slice(None)))
            total, mass = _total_and_share(terms, np.exp(log_weights))
            added, share = np.maximum(added, total), np.where(total > added, mass, share)
        for at, lines in self._lines.items():
            along = self._along_lines(at, effort * lines)
            added[at], share[at] = max(along, (added[at], share[at]))
        growth = np.sqrt(1 + added)
        return np.where(self._is_certain(growth), 1.0, growth), share

    @cached_property
    def _lines(self) -> dict[int, int]:
        """How many follow each quantity with a long tail, in its draws or in its coordinate."""
        shown = np.argsort(-self.kurtosis)[:MOST_FOLLOWED]
        shown = shown[self.kurtosis[shown] > LONG_TAILED]
        lines = {int(at): max(1, LINES // len(shown)) for at in shown}
        tails = self.workspace.long_tails
        for coordinate in np.argsort(-tails)[: min(MOST_SOUNDED, np.count_nonzero(tails))]:
            places = self.points[:, coordinate]
            closeness = np.abs((places - places.mean()) @ self.values) / self.sd
            at = int(np.argmax(np.nan_to_num(closeness)))
            lines[at] = max(lines.get(at, 0), SOUNDED_LINES)
        return lines

    def _is_certain(self, growth: Array | float) -> Array:
        return self.drawn.is_discrete & (self.sd * growth < SURELY_SLIGHT * LEAST_DISCRETE_SD)

    def _weighed_values(self, effort: int) -> Iterator[tuple[Array, Array]]:
        """Far points of the density; then rare discrete values at the draws' own points."""
        target, density = self.workspace.target, self.workspace.fast
        if (screen := self.workspace.terrain.screen) is not None:
            points, log_weights = self._weighed(screen, effort)
            if (kept := log_weights > LEAST_LOG_WEIGHT).any():
                values = self._quantities(density.values(points[kept], self.rng))
                masses = np.exp(log_weights[kept]) @ self._is_beyond(values, slice(None))
                self.missing = float(masses[np.isfinite(self.sd)].max(initial=0))
                yield values, log_weights[kept]
        if isinstance(target, _MaySum):
            given = self.points[self.rng.integers(len(self.points), size=effort * REDRAWN_POINTS)]
            if rare := target.redrawn(density.outputs(given, self.rng), REDRAWS, self.rng):
                yield self._quantities(rare[0]), rare[1]

    def _quantities(self, values: Array) -> Array:
        return Quantities.of(self.workspace.target, values).values

    def _is_beyond(self, values: Array, at: slice) -> Array:
        return ((values < self.low[at]) | (values > self.high[at])) & np.isfinite(values)

    def _log_terms(self, values: Array, log_weights: Array, at: slice) -> Array:
        log_squares = 2 * np.log(np.abs(values - self.mean[at]) / self.sd[at])
        return np.where(self._is_beyond(values, at), log_weights[:, None] + log_squares, -np.inf)

    @cached_property
    def _places_to_look(self) -> tuple[Gaussian, ...]:
        """The modes, the draws made wider, and slight modes on whose slopes the screen fell."""
        terrain, drawn = self.workspace.terrain, Gaussian.of(self.points)
        drawn = drawn if drawn.is_resolved else terrain.main
        known = [basin.gaussian for basin in terrain.basins]
        assert terrain.screen is not None
        slopes = terrain.screen.weightiest(drawn, SLOPES, self.workspace.log_mass + FAINTEST_HINT)
        ends = scout(self.evaluate, slopes[:0], slopes, drawn) if len(slopes) else slopes
        slight: list[Gaussian] = []
        for end in ends:
            is_new = all(np.linalg.norm(g.pull(end)) > 4 for g in (drawn, *known, *slight))
            if is_new and len(slight) < MOST_SLIGHT_MODES:
                peak = climb(self.evaluate, drawn.moved(end), rounds=3)
                slight.append(peak.gaussian if peak.quadratic else drawn.moved(end))
        return *known, *slight, *map(drawn.scaled, WIDTHS)

    def _weighed(self, screen: Screen, effort: int) -> tuple[Array, Array]:
        """The screen's draws and some around the modes, weighed as draws of their mixture."""
        terrain = self.workspace.terrain
        gaussians = self._places_to_look
        near = Proposal(gaussians, np.full(len(gaussians), 1 / len(gaussians)), HEAVY)
        counts = effort * len(screen.points) // 8, (effort // 4 + 1) * len(screen.points)
        more = terrain.diffuse.draw(counts[1] - len(screen.points), self.rng)
        fresh = np.vstack([near.draw(counts[0], self.rng), more])
        points = np.vstack([fresh, screen.points])
        heights = np.concatenate([self.evaluate(fresh)[0], screen.heights])
        proposed = np.log(counts)[:, None] + [near.log_density(points), terrain.diffuse(points)[0]]
        return points, heights - self.workspace.log_mass - np.logaddexp(*proposed)

    def _along_lines(self, at: int, count: int) -> tuple[float, float]:
        """A draw's conditional expectation over a lattice of points on a line through it."""
        scores = special.ndtri(
            (np.argsort(np.argsort(self.values[:, at])) + 0.5) / len(self.values)
        )
        centre, sd = self.points.mean(axis=0), self.points.std(axis=0)
        correlations = scores @ (self.points - centre) / sd / len(scores)
        # Far along a line, even a slight error in its direction would leave the mass.
        correlations[~(np.abs(correlations) > 0.2 * np.nanmax(np.abs(correlations)))] = 0
        through = self.points[self.rng.integers(len(self.points), size=count)]
        places = (through - centre) / sd @ correlations / (correlations @ correlations)
        own = np.arcsinh(places)[:, None]
        u = own % STEP + STEP * np.arange(-POINTS_A_SIDE, POINTS_A_SIDE)
        moves = (np.sinh(u) - places[:, None])[..., None] * (correlations * sd)
        points = (through[:, None] + moves).reshape(-1, len(sd))
        heights = self.evaluate(points)[0].reshape(u.shape) + np.log(np.cosh(u))
        log_weights = special.log_softmax(heights, axis=1).ravel() - np.log(count)
        terms, reached = np.full(u.size, -np.inf), log_weights > -1500
        if not reached.any():
            return 0.0, 0.0
        values = self._quantities(self.workspace.fast.values(points[reached], self.rng))[:, [at]]
        terms[reached] = self._log_terms(values, log_weights[reached], slice(at, at + 1))[:, 0]
        if _are_still_rising(terms.reshape(u.shape), np.isfinite(heights)):
            return np.inf, 0.0
        total, share = _total_and_share(np.exp(terms)[:, None], np.exp(log_weights))
        return float(total[0]), float(share[0])


def _are_still_rising(log_terms: Array, is_finite: Array) -> bool:
    """Whether the lines' last points before overflow carry the sum, as with no variance."""
    rows = np.arange(len(log_terms))
    first, last = is_finite.argmax(axis=1), -1 - is_finite[:, ::-1].argmax(axis=1)
    at_ends = special.logsumexp([log_terms[rows, first], log_terms[rows, last]])
    return bool(at_ends > max(special.logsumexp(log_terms), 0) + np.log(0.02))


def _total_and_share(terms: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's sum, and the mass that would give it from the terms' typical distance."""
    total = terms.sum(axis=0)
    squares = np.sum(terms * (terms / np.maximum(weights, 1e-300)[:, None]), axis=0)
    return total, np.nan_to_num(total**2 / squares)
