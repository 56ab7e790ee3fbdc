"""The exact posterior of a user's small model. It shares no search with any method."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np
from scipy import sparse
from scipy.stats import qmc

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.layout import Layout
from bayescheck.errors import Unavailable, listing
from bayescheck.exact.marginal import Marginal, marginal, transport
from bayescheck.exact.quadrature import LARGEST_ERROR, MOST_DIMENSIONS, Grid, integrate
from bayescheck.exact.scanning import peaks_by_scanning, scan_cost
from bayescheck.exact.tabulated import Steps, Tabulated, marginal_of_draws
from bayescheck.models.user.joint import Joint
from bayescheck.models.user.program import Program

PRIOR_DRAWS = 600
# Array elements over all nodes: about ten seconds.
MOST_WORK, MOST_NODES = 10_000_000_000, 400_000
MOST_NUMBERS = 40_000_000
# The grid is refined for this many quantities, and then checked on the others.
MOST_WATCHED = 6
EVEN_DRAWS = 2**15
NEGLIGIBLE_MASS = 1e-12
ROUNDING = 4e-15


@dataclass(frozen=True, eq=False)
class Referee:
    joint: Joint
    layout: Layout
    kept: Mapping[str, Tensor]
    prior: Callable[[int, np.random.Generator], Array]
    is_flat: Array
    """For each coordinate, whether its prior is."""
    _columns: dict[int, Program] = field(default_factory=dict)

    def posterior(self) -> Tabulated:
        joint = self.joint
        if joint.size and joint.count > MOST_DIMENSIONS:
            raise Unavailable(
                f"Quadrature takes up to {MOST_DIMENSIONS} free parameters, and this model has "
                f"{joint.count:,}."
            )
        if joint.drawn:
            names = listing(rv.name for rv in joint.drawn)
            raise Unavailable(f"The discrete {names} has no bounds, so it cannot be summed.")
        with np.errstate(all="ignore"):
            return self._tabulated(self._grid() if joint.size else None)

    def _grid(self) -> Grid:
        size, draws = self.joint.size, self.prior(PRIOR_DRAWS, np.random.default_rng(0))
        self._log_density(self.joint.variables.start[None])
        budget = min(MOST_NODES, MOST_WORK // self._density.elements, MOST_NUMBERS // self._width)
        if budget < scan_cost(size):
            raise Unavailable(
                f"This model has too many rows or reported values for quadrature, which takes "
                f"{scan_cost(size):,} nodes where the budget allows {budget:,}."
            )
        starts, units = peaks_by_scanning(self._log_density, draws, self.is_flat)
        nearby = self._values(starts[0] + units * np.random.default_rng(0).normal(size=(99, size)))
        varies = np.ptp(nearby, axis=0) > ROUNDING * np.abs(nearby).max(axis=0)
        # A quantity that is constant but for rounding would never pass the error check.
        smooth = np.flatnonzero(~self._discrete & (varies | (np.ptp(nearby, axis=0) == 0)))
        watched = smooth[:MOST_WATCHED]
        for _ in range(2):
            watch = partial(self._watched, watched)
            grid = integrate(
                self._log_density, starts, watch=watch, units=units, budget=budget, whiten=True
            )
            if not len(doubtful := self._doubtful(grid, np.setdiff1d(smooth, watched))):
                return grid
            watched = np.union1d(watched, doubtful[:: -(-len(doubtful) // MOST_WATCHED)])
        raise Unavailable(
            f"Quadrature failed its error check on {self.layout.labels[doubtful[0]]}; leave it out "
            "with var_names."
        )

    def _doubtful(self, grid: Grid, columns: Array) -> Array:
        """Those whose moments the grid does not settle."""
        values = self._values(grid.all_points) if len(columns) else np.empty(0)
        found: list[int] = []
        for some in batched(columns.tolist(), MOST_WATCHED):
            check_time()
            part = values[:, some]
            error = replace(grid, watch=partial(lambda known, _: known, part)).error
            if not (error <= LARGEST_ERROR and np.isfinite(grid.moments(part[grid.kept])).all()):
                found += some
        return np.array(found, dtype=int)

    def _tabulated(self, grid: Grid | None) -> Tabulated:
        points, weights = (grid.points, grid.weights) if grid else (np.empty((1, 0)), np.ones(1))
        nodes, rows, chances = self._joint_values(points, weights)
        values = self.joint.values(np.hstack([points[nodes], rows]))[:, : self._width]
        average = sparse.csr_array((chances, (nodes, np.arange(len(nodes)))))
        means = average @ values
        variances = average @ (values - means[nodes]) ** 2
        mean, sd = grid.moments(means, variances) if grid else (means[0], np.sqrt(variances[0]))
        constant = np.ptp(values, axis=0) <= ROUNDING * np.abs(values).min(axis=0)
        mean, sd = np.where(constant, values[0], mean), np.where(constant, 0.0, sd)

        def drawn(uniform: Array) -> Array:
            at = transport(grid, uniform[:, : points.shape[1]]) if grid else uniform[:, :0]
            return self._drawn(at, uniform[:, points.shape[1] :])

        width = self.joint.size + self.joint.blocks
        is_stepped = constant | (values == values.round()).all(axis=0) | (grid is None)
        by_grid = np.flatnonzero(~is_stepped & ~self._discrete)[:MOST_WATCHED]
        if (~is_stepped).sum() > len(by_grid):
            even = drawn(qmc.Sobol(width, rng=0).random(EVEN_DRAWS))

        def distribution(column: int) -> Marginal:
            if is_stepped[column]:
                return Steps.of(values[:, column], weights[nodes] * chances)
            if grid and column in by_grid:
                return marginal(grid, self._column(column))
            return marginal_of_draws(even[:, column])

        log_evidence = grid.log_integral if grid else float(self._log_density(points)[0])
        return Tabulated(
            mean,
            sd,
            [distribution(column) for column in range(self._width)],
            lambda count, rng: drawn(rng.uniform(size=(count, width))),
            None if self.is_flat.any() else log_evidence,
            grid.error if grid else 0.0,
        )

    def _joint_values(self, points: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Each likely pairing of a point with a row for every block, and its chance there."""
        nodes, chances = np.arange(len(points)), np.ones(len(points))
        rows = np.empty((len(points), 0), dtype=int)
        for block in self._chances(points).transpose(2, 0, 1):
            spread = chances[:, None] * block[nodes]
            likeliest = spread == spread.max(axis=1, keepdims=True)
            old, new = np.nonzero(likeliest | (weights[nodes, None] * spread > NEGLIGIBLE_MASS))
            if len(old) * self.layout.size > MOST_NUMBERS:
                raise Unavailable("The discrete parameters have too many joint values to list.")
            nodes, rows, chances = nodes[old], np.column_stack([rows[old], new]), spread[old, new]
        return nodes, rows, chances / np.bincount(nodes, chances)[nodes]

    def _drawn(self, points: Array, uniform: Array) -> Array:
        below = self._chances(points).cumsum(axis=1)
        rows = (below < uniform[:, None] * below[:, -1:]).sum(axis=1)
        return self.joint.values(np.hstack([points, rows]))

    @cached_property
    def _programs(self) -> list[Program]:
        tensors = self.joint.log_density(self.joint.variables.terms)
        return [self.joint.variables.program([t]) for t in tensors if t is not None]

    @property
    def _density(self) -> Program:
        return self._programs[0]

    def _log_density(self, points: Array) -> Array:
        heights = self._density(points)[:, 0]
        return np.where(np.isfinite(heights), heights, -np.inf)

    def _chances(self, points: Array) -> Array:
        """(points, rows, blocks)."""
        if not self.joint.blocks:
            return np.ones((len(points), 1, 0))
        return self._programs[1](points).reshape(len(points), -1, self.joint.blocks)

    def _values(self, points: Array) -> Array:
        """Right only in the columns that no discrete variable touches."""
        return self.joint.values(np.pad(points, ((0, 0), (0, self.joint.blocks))))[:, : self._width]

    def _column(self, column: int) -> Callable[[Array], Array]:
        """One that no discrete variable touches, without working out the others."""
        name, places = next((n, at) for n, at in self.layout.slices.items() if column < at.stop)
        if column not in self._columns:
            self._columns[column] = self.joint.variables.program(
                [self.kept[name].ravel()[column - places.start]]
            )
        return lambda points: self._columns[column](points)[:, 0]

    def _watched(self, columns: Array, points: Array) -> Array:
        values = [self._column(column)(points) for column in columns]
        return np.column_stack(values) if values else points

    @property
    def _width(self) -> int:
        return len(self.layout.labels)

    @cached_property
    def _discrete(self) -> Array:
        shown = [variable for variable in self.layout.variables if variable.reported]
        return np.repeat([v.discrete for v in shown], [v.size for v in shown])
