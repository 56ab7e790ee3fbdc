"""The trapezoid rule in one to three dimensions, widened and refined until its error is small."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import log

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable
from bayescheck.exact.axis import Axis
from bayescheck.exact.peaks import Peak, find_peaks

type Function = Callable[[Array], Array]

MOST_DIMENSIONS = 3
MOST_NODES = 1_000_000
MOST_NODES_ON_AN_AXIS = 20_000
# By dimension: the error that refinement aims for, and the least work that could reach it.
AIMS = {1: 1e-9, 2: 1e-5, 3: 3e-4}
FEWEST_NODES = {1: 150, 2: 1500, 3: 15_000}
LARGEST_ERROR = 1e-3
# A moment whose integrand still has this share on the edge of the grid does not exist,
DIVERGENT_SHARE = 1e-4
# once the edge has been pushed out to this share of the mass.
FARTHEST_SHARE = 1e-20
# Each widening aims to lower the edge by this many nats, within these lengths in u.
WIDENING_NATS, WIDENING = 9.0, (1.5, 9.0)
# Past this size, a grid whose error is well within the limit is refined no further.
LARGE_GRID = 100_000
# Every change to a grid passes over all its nodes, however cheap the density is.
MOST_NODES_REVISITED = 5_000_000


@dataclass(frozen=True, eq=False)
class Grid:
    """A density on nodes at origin + frame · (a node of each axis). Make one with `integrate`."""

    origin: Array
    frame: Array
    axes: tuple[Axis, ...]
    log_density: Array
    watch: Function

    @cached_property
    def all_points(self) -> Array:
        """(nodes, coordinates), with the last axis varying fastest."""
        return self.locate(np.meshgrid(*(axis.nodes for axis in self.axes), indexing="ij"))

    def locate(self, along_axes: list[Array] | tuple[Array, ...]) -> Array:
        stacked = np.stack(np.broadcast_arrays(*along_axes), axis=-1).reshape(-1, len(self.axes))
        return self.origin + stacked @ self.frame.T

    @cached_property
    def _log_mass(self) -> Array:
        volumes = [np.log(axis.step * axis.slope(axis.nodes)) for axis in self.axes]
        return self.log_density + reduce(np.add.outer, volumes) + np.linalg.slogdet(self.frame)[1]

    @cached_property
    def log_integral(self) -> float:
        top = self._log_mass.max()
        return float(top + log(np.exp(self._log_mass - top).sum()))

    @cached_property
    def mass(self) -> Array:
        """Each node's share of the integral, shaped like the grid."""
        return np.exp(self._log_mass - self.log_integral)

    @cached_property
    def integrands(self) -> Array:
        """The mass, then the mass times z and z² for each watched quantity in standard units."""
        mass = self.mass.ravel()
        with np.errstate(all="ignore"):
            values = np.where(mass > 0, self.watch(self.all_points).T, 0.0)
            centred = values - (values @ mass)[:, None]
            standard = np.nan_to_num(centred / np.sqrt(centred**2 @ mass)[:, None])
            terms = np.vstack([mass, mass * standard, mass * standard * standard])
        return terms.reshape(-1, *self.mass.shape)

    def profile(self, axis: int) -> Array:
        """How much of each integrand lies in each slab across one axis, per unit of u."""
        others = tuple(other + 1 for other in range(len(self.axes)) if other != axis)
        return np.abs(self.integrands).sum(axis=others) / self.axes[axis].step

    @cached_property
    def _edge_shares(self) -> Array:
        return np.hstack([self.profile(at)[:, [0, -1]] for at in range(len(self.axes))]).sum(axis=1)

    @cached_property
    def edge_error(self) -> float:
        """What the mass, or a moment that exists, may have beyond the grid."""
        shares = self._edge_shares
        return float(shares[shares < DIVERGENT_SHARE].max(initial=shares[0]))

    @cached_property
    def axis_errors(self) -> Array:
        """The error that each axis's step may cause, in the mass and the watched means and sds.

        The subgrids of every second node differ by the integrand's Fourier terms at π radians a
        step, and the rule's own error is the terms at 2π, which are smaller. A kink halfway
        between two nodes cancels at π, so the subgrids of every third node are compared too.
        """
        exists = self._edge_shares < DIVERGENT_SHARE
        watched = len(exists) // 2
        exists[1 : watched + 1] &= exists[watched + 1 :]
        size = len(self.axes)
        errors = np.zeros(size)
        for stride, excess in ((2, 1.0), (3, 4.5)):
            terms = self.integrands[exists]
            for axis in self.axes:
                waves = np.exp(2j * np.pi / stride * np.outer(np.arange(len(axis)), range(stride)))
                terms = np.tensordot(terms, waves, (1, 0))
            amplitude = np.abs(terms).max(axis=0) / excess
            on_axis = np.indices(amplitude.shape) > 0
            errors = np.maximum(errors, (amplitude * on_axis).reshape(size, -1).max(axis=1))
        return errors

    @cached_property
    def error(self) -> float:
        return max(float(self.axis_errors.max()), self.edge_error)

    @cached_property
    def kept(self) -> Array:
        """Which of `all_points` add anything to the mass or to a watched moment."""
        shares = np.abs(self.integrands).max(axis=0).ravel()
        return np.flatnonzero(shares > 1e-4 * AIMS[len(self.axes)] / len(shares))

    @cached_property
    def points(self) -> Array:
        """The nodes that matter. Where the axes are aligned, the first coordinate is sorted."""
        return self.all_points[self.kept]

    @cached_property
    def weights(self) -> Array:
        weights = self.mass.ravel()[self.kept]
        return weights / weights.sum()

    @cached_property
    def edge(self) -> Array:
        """For each of `points`: 1 / step on a face of the grid, and zero within."""
        faces = [np.isin(np.arange(len(a)), (0, len(a) - 1)) / a.step for a in self.axes]
        return reduce(np.add.outer, faces).ravel()[self.kept]

    def moments(self, values: Array, variances: Array | float = 0.0) -> tuple[Array, Array]:
        """Means and sds from the conditional ones at `points`: NaN and inf where they diverge."""
        on_edge = self.weights * self.edge
        mean = self.weights @ values
        offsets = values - mean
        squares = offsets**2 + variances
        spread = np.abs(offsets) + np.sqrt(variances)
        no_mean = on_edge @ spread > DIVERGENT_SHARE * (self.weights @ spread)
        no_sd = on_edge @ squares > DIVERGENT_SHARE * (self.weights @ squares)
        sd = np.sqrt(self.weights @ squares)
        return np.where(no_mean, np.nan, mean), np.where(no_mean | no_sd, np.inf, sd)


def integrate(
    log_density: Function,
    starts: Array,
    *,
    watch: Function = lambda points: points,
    units: Array | None = None,
    budget: int = MOST_NODES,
    whiten: bool = False,
    aim: float | None = None,
) -> Grid:
    """Integrate exp(log_density) over the whole space, or raise `Unavailable`.

    `log_density` takes (points, coordinates), and is called at `budget` points at most. The grid
    covers each peak that is reached from a row of `starts`, and the error is checked on the mean
    and sd of each column of `watch(points)`. `units` guesses the coordinates' sds. With `whiten`
    the axes follow the main peak's correlations.
    """
    starts = np.unique(np.array(starts, dtype=float), axis=0)
    size = starts.shape[1]
    require_budget(size, budget)
    density = _Metered(log_density, min(budget, MOST_NODES))
    with np.errstate(all="ignore"):
        peaks = find_peaks(density, starts, np.full(size, 0.3) if units is None else units)
        if not peaks:
            raise Unavailable("Quadrature found no point at which the density is finite.")
        frame = np.linalg.qr(peaks[0].frame.T, mode="r").T if whiten else np.eye(size)
        grid = _refine(_first_grid(density, peaks, frame, watch), density, aim or AIMS[size])
    if not grid.error <= LARGEST_ERROR:
        raise Unavailable(
            f"Quadrature failed its error check: within its budget the error may be "
            f"{grid.error:.2g} sd, and {LARGEST_ERROR:g} is allowed."
        )
    if _ends_at_a_cliff(grid):
        raise Unavailable("The posterior's tails reach beyond the range of floating point.")
    return grid


def require_budget(size: int, budget: int) -> None:
    if budget < FEWEST_NODES[size]:
        raise Unavailable(
            f"The model is too large for quadrature in {size} dimension{'s' * (size > 1)}: that "
            f"takes at least {FEWEST_NODES[size]:,} nodes, and the budget allows {budget:,}."
        )


class _OverBudgetError(Unavailable):
    pass


@dataclass
class _Metered:
    """A log density that counts its calls, and is -inf wherever it is not finite."""

    function: Function
    left: int
    revisits_left: int = MOST_NODES_REVISITED

    def __call__(self, points: Array) -> Array:
        if len(points) > self.left or self.revisits_left < 0:
            raise _OverBudgetError(
                "Quadrature spent its budget before it had covered the posterior."
            )
        self.left -= len(points)
        heights = np.reshape(self.function(points), len(points))
        return np.where(np.isfinite(heights), heights, -np.inf)


def _first_grid(density: _Metered, peaks: list[Peak], frame: Array, watch: Function) -> Grid:
    origin = peaks[0].point
    centres = np.linalg.solve(frame, np.array([peak.point - origin for peak in peaks]).T)
    frames = np.linalg.solve(frame, np.array([peak.frame for peak in peaks]))
    sds = np.linalg.norm(frames, axis=2).T
    widths = 1 / np.linalg.norm(np.linalg.inv(frames), axis=1).T
    axes = tuple(map(Axis.covering, centres, sds, widths))
    return _filled(Grid(origin, frame, axes, np.full([*map(len, axes)], np.nan), watch), density)


def _filled(grid: Grid, density: _Metered) -> Grid:
    missing = np.isnan(grid.log_density)
    grid.log_density[missing] = density(grid.all_points[missing.ravel()])
    density.revisits_left -= missing.size
    return grid


def _with_axis(grid: Grid, at: int, axis: Axis, density: _Metered) -> Grid:
    """Replace an axis by a wider or a halved one. Known nodes are not evaluated again."""
    old = grid.axes[at]
    axes = (*grid.axes[:at], axis, *grid.axes[at + 1 :])
    places = np.arange(old.first, old.last + 1) * round(old.step / axis.step) - axis.first
    heights = np.full([*map(len, axes)], np.nan)
    np.moveaxis(heights, at, 0)[places] = np.moveaxis(grid.log_density, at, 0)
    return _filled(replace(grid, axes=axes, log_density=heights), density)


def _widen(grid: Grid, density: _Metered, negligible: float) -> Grid:
    while True:
        before = grid
        for at, axis in enumerate(grid.axes):
            profile = grid.profile(at)
            ends = profile[:, [0, -1]]
            is_open = (ends.max(axis=0) > negligible) & (ends[0] > FARTHEST_SHARE)
            # However little lies on an edge, there is more beyond it if the mass is still rising.
            fall = np.log(profile[0, [1, -2]] / ends[0]) / axis.step
            is_open |= fall < 0
            if is_open.any():
                length = np.where(fall > 0, WIDENING_NATS / fall, 0).clip(*WIDENING)
                more = is_open * np.ceil(length / axis.step).astype(int)
                grid = _with_axis(grid, at, axis.widened(*more.tolist()), density)
        if grid is before:
            return grid


def _refine(grid: Grid, density: _Metered, aim: float) -> Grid:
    negligible = aim * 1e-4
    grid = _widen(grid, density, negligible)
    while (errors := grid.axis_errors).max() > max(aim, grid.edge_error):
        # Where a diagonal ridge puts the same error on several axes, the coarsest is halved.
        worst = np.flatnonzero(errors >= errors.max() * 0.99)
        at = int(max(worst, key=lambda axis: grid.axes[axis].step))
        too_long = 2 * len(grid.axes[at]) > MOST_NODES_ON_AN_AXIS
        if too_long or (grid.mass.size > LARGE_GRID and errors.max() < LARGEST_ERROR / 2):
            break
        try:
            grid = _widen(
                _with_axis(grid, at, grid.axes[at].halved(), density), density, negligible
            )
        except _OverBudgetError:
            break
    return grid


def _ends_at_a_cliff(grid: Grid) -> bool:
    """Whether overflow cut the density off where it still added to the mass or a moment."""
    lost, shares = np.isinf(grid.log_density), np.abs(grid.integrands).max(axis=0)
    for at, axis in enumerate(grid.axes):
        mass, gone = np.moveaxis(shares, at, 0), np.moveaxis(lost, at, 0)
        if (mass[1:][gone[:-1]].sum() + mass[:-1][gone[1:]].sum()) / axis.step > 1e-6:
            return True
    return False
