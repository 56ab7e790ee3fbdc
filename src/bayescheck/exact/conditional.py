"""A posterior that is normal given up to three scalars, which a grid integrates out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Parameter
from bayescheck.errors import Unavailable
from bayescheck.exact.leave_one_out import reweighted
from bayescheck.exact.marginal import Marginal, marginal, sample
from bayescheck.exact.mixtures import mixture_quantile
from bayescheck.exact.quadrature import MOST_DIMENSIONS, MOST_NODES, Function, Grid, integrate
from bayescheck.exact.short_rule import shorten

type Scalars = Mapping[str, Array]
"""Every scalar by name, fixed ones too, with one value for each node."""

PROBED_COLUMNS = 16
# Up to this many nodes times columns, quantiles use every node.
CELLS_WITHOUT_THINNING = 200_000


class Conditional(ABC):
    """What is known in closed form once the scalars are given. The noise is named `sigma`."""

    size: int
    """How many columns of the layout are normal."""
    is_proper: bool = True
    budget: int = MOST_NODES
    """How many nodes `log_marginal` may be asked for."""
    aim: float | None = None
    """The error to refine the grid to, where the default would cost too much."""
    lattice: Sequence[int] = ()
    """For the first free scalars, if costly: how many values a step of the grid gives to draws."""
    rows: int = 0
    """How many training rows `leave_one_out` can score; zero if it cannot."""

    @abstractmethod
    def log_marginal(self, scalars: Scalars) -> Array:
        """log p(y | scalars), for each node."""

    @abstractmethod
    def moments(self, scalars: Scalars, columns: Array) -> tuple[Array, Array]:
        """Means and variances of some of the normal columns, (nodes, columns)."""

    @abstractmethod
    def draws(self, scalars: Scalars, rng: np.random.Generator) -> Array:
        """One joint draw of the normal columns at each node."""

    @abstractmethod
    def predictive(self, scalars: Scalars, rows: pd.DataFrame) -> tuple[Array, Array]:
        """Means and variances of η, (nodes, rows)."""

    def leave_one_out(self, scalars: Scalars, positions: Array) -> Array:
        """log p(yᵢ | the other rows, scalars), (nodes, positions). NaN where it is inexact."""
        raise NotImplementedError


class ConditionalGaussian(ExactPosterior):
    """A mixture of normals over a grid. With no free scalar it is one normal, in closed form.

    `places` gives each free scalar's column in the layout, and the normal columns fill the rest
    in order. The search for peaks starts from each of `guesses`, and from the priors' medians.
    `probes` are a few typical rows, at which the shortened rule for prediction is made accurate.
    """

    reported: int | None = None
    """How many columns are summarised, if not all. The rest are only drawn."""

    def __init__(
        self,
        conditional: Conditional,
        scalars: Sequence[Parameter],
        places: Mapping[str, int],
        guesses: Sequence[Mapping[str, float]],
        probes: pd.DataFrame,
    ) -> None:
        self.conditional, self._scalars, self._probes = conditional, scalars, probes
        self._guesses = guesses
        self._free = [scalar for scalar in scalars if not scalar.is_fixed]
        if len(self._free) > MOST_DIMENSIONS:
            raise Unavailable(
                f"{len(self._free)} scales are unknown, and quadrature handles {MOST_DIMENSIONS}."
            )
        self._places = [places[scalar.name] for scalar in self._free]
        self._size = conditional.size + len(self._free)
        self._normal = np.delete(np.arange(self._size), self._places)
        self._quantiles: dict[float, Array] = {}
        self.grid = self._integrate() if self._free else None
        if self.grid is None:
            self.basis, self._points, self._weights = "closed form", np.empty((1, 0)), np.ones(1)
            log_evidence = float(conditional.log_marginal(self.named(self._points))[0])
        else:
            self.basis, self.error = "quadrature", self.grid.error
            self._points, self._weights = self.grid.points, self.grid.weights
            log_evidence = self.grid.log_integral
        is_proper = conditional.is_proper and not any(s.prior.is_flat for s in self._free)
        self.log_evidence = log_evidence if is_proper else None

    def named(self, points: Array) -> dict[str, Array]:
        fixed = {s.name: np.full(len(points), s.fixed_value) for s in self._scalars if s.is_fixed}
        return fixed | {s.name: s.constrain(points[:, at]) for at, s in enumerate(self._free)}

    def moments(self) -> tuple[Array, Array]:
        return self._moments[0, : self.reported].copy(), self._moments[1, : self.reported].copy()

    def quantiles(self, probabilities: Array) -> Array:
        wanted = np.asarray(probabilities, dtype=float).tolist()
        for probability in set(wanted) - self._quantiles.keys():
            row = np.empty(self._size)
            row[self._normal] = mixture_quantile(*self._components, probability)
            for place, scalar, free in zip(self._places, self._free, self._marginals, strict=True):
                row[place] = scalar.constrain(free.quantile(np.array(probability)))
            self._quantiles[probability] = row
        return np.array([self._quantiles[probability][: self.reported] for probability in wanted])

    def density(self, column: int, points: Array) -> Array:
        points = np.asarray(points, dtype=float)
        if column in self._places:
            at = self._places.index(column)
            return constrained_density(self._free[at], self._marginals[at], points)
        weights, means, sds = self._components
        at = int(np.searchsorted(self._normal, column))
        return stats.norm.pdf(points[..., None], means[:, at], sds[:, at]) @ weights

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        points = np.empty((count, 0))
        if self.grid is not None:
            points = sample(self.grid, count, rng, self.conditional.lattice)
        values = np.empty((count, self._size))
        values[:, self._normal] = self.conditional.draws(self.named(points), rng)
        values[:, self._places] = self._constrained(points)
        return values

    def predictive(self, rows: pd.DataFrame) -> Latent:
        points, weights = self._rule
        scalars = self.named(points)
        mean, variance = self.conditional.predictive(scalars, rows)
        return Latent(mean, variance, {"sigma": scalars["sigma"][:, None]}, weights[:, None])

    def mode(self) -> Array | None:
        return None if self._free else self.moments()[0]

    def leave_one_out(self) -> Array | None:
        def scores(points: Array, positions: Array) -> Array:
            return self.conditional.leave_one_out(self.named(points), positions)

        if not (rows := self.conditional.rows):
            return None
        if self.grid is not None:
            return reweighted(self.grid, rows, scores, self._integrate)
        each = scores(self._points, np.arange(rows))[0]
        return each if np.isfinite(each).all() else None

    def _constrained(self, points: Array) -> Array:
        columns = [scalar.constrain(points[:, at]) for at, scalar in enumerate(self._free)]
        return np.reshape(columns, (len(columns), len(points))).T

    def _integrate(self, extra: Function = lambda _: np.zeros(1)) -> Grid:
        def log_density(points: Array) -> Array:
            priors = sum(scalar.log_prior(points[:, at]) for at, scalar in enumerate(self._free))
            return priors + self.conditional.log_marginal(self.named(points)) + extra(points)

        starts = [[s.start(guess[s.name]) for s in self._free] for guess in self._guesses]
        choices = [(at, prior_start(s, at)) for s, at in zip(self._free, starts[0], strict=True)]
        return integrate(
            log_density,
            np.array([*starts, *product(*choices)]),
            watch=self._constrained,
            budget=self.conditional.budget,
            aim=self.conditional.aim,
        )

    @cached_property
    def _marginals(self) -> list[Marginal]:
        if (grid := self.grid) is None:
            return []
        return [marginal(grid, _column(at)) for at in range(len(grid.axes))]

    @cached_property
    def _moments(self) -> Array:
        scalars, columns = self.named(self._points), np.arange(self.conditional.size)
        if self.grid is None:
            mean, variance = self.conditional.moments(scalars, columns)
            return np.concatenate([mean, np.sqrt(variance)])
        moments = np.empty((2, self._size))
        moments[:, self._places] = self.grid.moments(self._constrained(self._points))
        # Each batch of columns repeats the work at every node, so the batches are large.
        for batch in batches(len(columns), len(self._points) // 8):
            conditional = self.conditional.moments(scalars, columns[batch])
            moments[:, self._normal[batch]] = self.grid.moments(*conditional)
        return moments

    @cached_property
    def _components(self) -> tuple[Array, Array, Array]:
        points, weights = self._points, self._weights
        if len(points) * self.conditional.size > CELLS_WITHOUT_THINNING:
            points, weights = self._rule
        columns = np.arange(self.conditional.size)
        means, variances = self.conditional.moments(self.named(points), columns)
        return weights, means, np.sqrt(variances)

    @cached_property
    def _rule(self) -> tuple[Array, Array]:
        """A few nodes that keep the probed quantities' means, variances and distributions."""
        if self.grid is None:
            return self._points, self._weights
        scalars, size = self.named(self._points), self.conditional.size
        columns = np.unique(np.linspace(0, size - 1, min(size, PROBED_COLUMNS)).astype(int))
        own = self.conditional.moments(scalars, columns)
        eta, eta_variance = self.conditional.predictive(scalars, self._probes)
        scales = self._constrained(self._points)
        means = np.hstack([own[0], eta, eta, np.zeros_like(scales)])
        noise = scalars["sigma"][:, None] ** 2
        variances = np.hstack([own[1], eta_variance, eta_variance + noise, scales**2])
        chosen, weights = shorten(self.grid, means, variances)
        return self._points[chosen], weights


def _column(at: int) -> Function:
    return lambda points: points[:, at]


def prior_start(scalar: Parameter, otherwise: float) -> float:
    """The prior's median, unconstrained. Data in conflict with it may leave a peak near there."""
    if scalar.prior.is_flat:
        return otherwise
    with np.errstate(all="ignore"):
        return float(scalar.prior.unconstrain(scalar.prior.quantile(0.5)))


def constrained_density(scalar: Parameter, free: Marginal, points: Array) -> Array:
    """A scalar's density, from the distribution of its unconstrained value."""
    with np.errstate(all="ignore"):
        at = scalar.unconstrain(points)
        density = free.density(at) * np.exp(-scalar.prior.log_jacobian(at))
    return np.nan_to_num(density * 2 * np.maximum(points, 0) if scalar.squared else density)
