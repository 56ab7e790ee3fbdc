"""Between the nodes of a grid: marginal distributions and joint draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import special, stats
from scipy.interpolate import PchipInterpolator

from bayescheck.core.arrays import Array
from bayescheck.exact.quadrature import Function, Grid

MOST_CELLS = 400_000
MOST_CELLS_ON_A_LINE = 8192
KNOTS = 500
FARTHEST_SCORE = 6.0


@dataclass(frozen=True)
class Marginal:
    """A distribution on the line, held as the normal score of its CDF at some knots."""

    knots: Array
    scores: Array

    @classmethod
    def from_cdf(cls, knots: Array, cdf: Array) -> "Marginal":
        scores = np.maximum.accumulate(special.ndtri(cdf.clip(0, 1)))
        inside = np.abs(scores) < FARTHEST_SCORE + 1
        scores, first = np.unique(scores[inside], return_index=True)
        return cls(knots[inside][first], scores)

    def quantile(self, probabilities: Array) -> Array:
        scores = special.ndtri(probabilities).clip(self.scores[0], self.scores[-1])
        return PchipInterpolator(self.scores, self.knots)(scores)

    def density(self, points: Array) -> Array:
        score = PchipInterpolator(self.knots, self.scores, extrapolate=False)
        return np.nan_to_num(stats.norm.pdf(score(points)) * score(points, 1))


def marginal(grid: Grid, function: Function) -> Marginal:
    """The distribution of a smooth function of the coordinates.

    The grid is cut into lines along the axis on which the function varies most, and each line
    into short cells. Across the lines the integrand is then smooth, as the trapezoid rule needs.
    """
    mass = grid.mass
    with np.errstate(all="ignore"):
        values = np.where(mass > 0, function(grid.all_points).reshape(mass.shape), 0.0)
    bulk = mass * (mass > 1e-4 * mass.max())
    changes = [(bulk * np.abs(np.gradient(values, axis=at))).sum() for at in range(mass.ndim)]
    at = int(np.argmax(changes))
    across = [axis.nodes for axis in grid.axes[:at] + grid.axes[at + 1 :]]
    lines = np.moveaxis(mass, at, -1).reshape(-1, mass.shape[at])
    places = [place.reshape(-1, 1) for place in np.meshgrid(*across, indexing="ij")]
    if sum(changes) == changes[at]:
        chosen = np.array([lines.sum(axis=1).argmax()])
        lines = lines.sum(axis=0, keepdims=True)
    else:
        chosen = np.flatnonzero(lines.sum(axis=1) > 1e-8 / len(lines))
        lines = lines[chosen]
    parts = max(4, min(MOST_CELLS // lines.size, MOST_CELLS_ON_A_LINE // lines.shape[1]))
    cells = subdivide(lines, 1, parts)
    along = grid.axes[at].at((np.arange(cells.shape[1] + 1) - 0.5) / parts)
    coordinates = [place[chosen] for place in places]
    coordinates.insert(at, along[None])
    with np.errstate(all="ignore"):
        ends = function(grid.locate(coordinates)).reshape(len(cells), -1)
    held = cells > 1e-13 / cells.size
    low, high = (pick(ends[:, :-1], ends[:, 1:])[held] for pick in (np.minimum, np.maximum))
    return _from_cells(low, high, cells[held] / cells[held].sum())


def _from_cells(low: Array, high: Array, mass: Array) -> Marginal:
    """The mixture of uniform distributions on the cells."""

    def on(knots: Array) -> Marginal:
        first, past = np.searchsorted(knots, low, "right"), np.searchsorted(knots, high)
        cdf = np.bincount(past, mass, len(knots) + 1).cumsum()[:-1]
        cut = np.maximum(past - first, 0)
        cell = np.repeat(np.arange(len(cut)), cut)
        knot = np.arange(len(cell)) + (first + cut - cut.cumsum())[cell]
        share = (knots[knot] - low[cell]) / (high - low)[cell]
        return Marginal.from_cdf(knots, cdf + np.bincount(knot, mass[cell] * share, len(knots)))

    ladder = special.ndtr(np.linspace(-FARTHEST_SCORE, FARTHEST_SCORE, KNOTS))
    rough = on(np.unique(np.quantile(high, ladder, weights=mass, method="inverted_cdf")))
    # Even steps in the score alone would leave no knot in the valley between two peaks.
    bulk = rough.knots.clip(*rough.quantile(np.array([0.001, 0.999])))
    length = rough.scores / (2 * FARTHEST_SCORE) + (bulk - bulk[0]) / np.ptp(bulk) / 2
    return on(np.unique(np.interp(np.linspace(length[0], length[-1], KNOTS), length, rough.knots)))


def subdivide(mass: Array, axis: int, parts: int) -> Array:
    """The masses at `parts` times as many nodes, by trigonometric interpolation.

    The grid's error check has shown that no shorter wave matters. The cap keeps what ripple
    there is out of the far tails.
    """
    if parts == 1:
        return mass
    lines = np.moveaxis(mass, axis, -1)
    count = lines.shape[-1]
    odd = count | 1
    fine = np.fft.irfft(np.fft.rfft(lines, odd), odd * parts)[..., : (count - 1) * parts + 1]
    neighbours = np.maximum(lines, np.roll(lines, -1, axis=-1))
    cap = 2 / parts * np.repeat(neighbours, parts, axis=-1)[..., : fine.shape[-1]]
    return np.moveaxis(fine.clip(0, cap), -1, axis)


def sample(grid: Grid, count: int, rng: np.random.Generator, lattice: Sequence[int] = ()) -> Array:
    """Independent draws of the coordinates.

    The first axes take few distinct values if `lattice` names how many to allow for each step.
    """
    return transport(grid, rng.uniform(size=(count, len(grid.axes))), lattice)


def transport(grid: Grid, uniform: Array, lattice: Sequence[int] = ()) -> Array:
    """Map points of the unit cube to the grid's distribution, by each axis's conditional CDF."""
    free = len(grid.axes) - len(lattice)
    room = 10 * MOST_CELLS / (grid.mass.size * prod(lattice))
    parts = [*lattice, *[int(np.clip(room ** (1 / max(free, 1)), 1, 16))] * free]
    mass = grid.mass
    for at, each in enumerate(parts):
        mass = subdivide(mass, at, each)
    below = np.cumulative_sum(mass.ravel(), include_initial=True)
    start, size, along = np.zeros(len(uniform), dtype=int), mass.size, []
    for at, axis in enumerate(grid.axes):
        goal = below[start] + uniform[:, at] * (below[start + size] - below[start])
        size //= mass.shape[at]
        cell = ((np.searchsorted(below, goal, "right") - 1 - start) // size).clip(
            0, mass.shape[at] - 1
        )
        start = start + cell * size
        held = np.maximum(below[start + size] - below[start], np.finfo(float).tiny)
        within = 0.0 if at < len(lattice) else (goal - below[start]) / held - 0.5
        along.append(axis.at((cell + within) / parts[at]))
    return grid.locate(along)
