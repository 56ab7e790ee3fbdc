"""The conjugate law of one node's parameters, which both its prior and its posterior follow.

Each works on arrays of (settings, width), as `Dag.places` has them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.dag import Cells, Vertex

# A mode, or a draw under a sparse prior, can give a label no chance at all.
LEAST_CHANCE = 1e-300


def tally(vertex: Vertex, cells: Cells) -> Array:
    """How many of the complete rows fall in each cell of a labelled node's table."""
    _, own = vertex.complete(cells)
    flat = vertex.setting(own) * vertex.width + own[vertex.name]
    return np.bincount(flat, minlength=vertex.settings * vertex.width).reshape(-1, vertex.width)


@dataclass(frozen=True, eq=False)
class Spread:
    """All that the complete rows say of a numeric node. Columns: numeric parents, then it."""

    seen: Array
    """(settings,)."""
    means: Array
    scatter: Array
    """(settings, columns, columns): sums of products of deviations from `means`."""

    @classmethod
    def of(cls, vertex: Vertex, cells: Cells) -> "Spread":
        _, own = vertex.complete(cells)
        columns, size = [own[name] for name in (*vertex.numeric, vertex.name)], vertex.settings
        setting = np.broadcast_to(vertex.setting(own), columns[0].shape)
        seen = np.bincount(setting, minlength=size)
        means = np.array([np.bincount(setting, x, size) / np.maximum(seen, 1) for x in columns])
        gaps = [x - mean[setting] for x, mean in zip(columns, means, strict=True)]
        scatter = np.array([[np.bincount(setting, a * b, size) for a in gaps] for b in gaps], float)
        return cls(seen, means.T, scatter.T)

    def rows(self, centres: Array) -> Array:
        """A few rows of [1, parents - centres, node] with the same sums of squares and products."""
        sds = np.sqrt(np.einsum("sii->si", self.scatter))[:, None]
        sds = np.where(sds > 0, sds, 1)
        sizes, axes = np.linalg.eigh(self.scatter / sds / sds.mT)
        within = np.sqrt(sizes.clip(0))[..., None] * axes.mT * sds
        middle = np.insert(self.means - np.append(centres, 0), 0, 1, axis=1)
        middle = np.sqrt(self.seen)[:, None] * middle
        return np.concatenate([middle[:, None], np.insert(within, 0, 0, axis=2)], axis=1)


@dataclass(frozen=True, eq=False)
class TableLaw:
    """A Dirichlet for each setting. Marginally, each chance is beta."""

    vertex: Vertex
    concentration: Array

    def updated(self, cells: Cells) -> "TableLaw":
        return replace(self, concentration=self.concentration + tally(self.vertex, cells))

    @cached_property
    def totals(self) -> Array:
        return self.concentration.sum(axis=1, keepdims=True)

    @property
    def log_normaliser(self) -> float:
        """A posterior's, less its prior's, is the log evidence."""
        return float(special.gammaln(self.concentration).sum() - special.gammaln(self.totals).sum())

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return np.stack([rng.dirichlet(row, count) for row in self.concentration], axis=1)

    def moments(self) -> tuple[Array, Array]:
        chance = self.concentration / self.totals
        return chance, np.sqrt(chance * (1 - chance) / (self.totals + 1))

    def marginals(self) -> list[tuple[Any, slice, tuple[Array, ...]]]:
        """A SciPy distribution, the columns that follow it, and its arguments."""
        return [(stats.beta, slice(None), (self.concentration, self.totals - self.concentration))]

    def mode(self) -> Array | None:
        excess = self.concentration - 1
        totals = excess.sum(axis=1, keepdims=True)
        return None if (excess < 0).any() or not totals.all() else excess / totals

    def log_density(self, own: Array) -> Array:
        """At (draws, settings, width), with one column."""
        terms = (self.concentration - 1) * np.log(np.maximum(own, LEAST_CHANCE))
        return terms.sum(axis=(1, 2))[:, None] - self.log_normaliser

    def log_predictive(self, cells: Cells, *, left_out: bool = False) -> Array:
        """Of a new row's label; or of one that was counted, had it not been."""
        setting = self.vertex.setting(cells)
        count = self.concentration[setting, cells[self.vertex.name]]
        return np.log((count - left_out) / (self.totals[setting, 0] - left_out))


@dataclass(frozen=True, eq=False)
class LinearLaw:
    """σ² ~ InverseGamma(shape, rate), and weights ~ Normal(mean, σ² precision⁻¹), by setting.

    The weights are those of [1, parents - centres]. Marginally each is Student's t.
    """

    vertex: Vertex
    centres: Array
    mean: Array
    precision: Array
    shape: Array
    rate: Array

    def updated(self, cells: Cells) -> "LinearLaw":
        spread = Spread.of(self.vertex, cells)
        rows = spread.rows(self.centres)
        design, y = rows[..., :-1], rows[..., -1]
        precision, gap = self.precision + design.mT @ design, y - np.matvec(design, self.mean)
        step = np.linalg.solve(precision, np.vecmat(gap, design)[..., None])[..., 0]
        squares = np.square(gap - np.matvec(design, step)).sum(axis=1)
        squares += np.vecdot(step, np.matvec(self.precision, step))
        shape, rate = self.shape + spread.seen / 2, self.rate + squares / 2
        return replace(self, mean=self.mean + step, precision=precision, shape=shape, rate=rate)

    @cached_property
    def covariance(self) -> Array:
        return np.linalg.inv(self.precision)

    @property
    def log_normaliser(self) -> float:
        """A posterior's, less its prior's, is the log evidence. Each row adds ½ to the shape."""
        variances = special.gammaln(self.shape) - self.shape * np.log(2 * pi * self.rate)
        return float(np.sum(variances - np.linalg.slogdet(self.precision)[1] / 2))

    def reported(self, weights: Array, sigma: Array) -> Array:
        """With the intercept at parents of zero."""
        own = np.concatenate([weights, sigma[..., None]], axis=-1)
        own[..., 0] -= weights[..., 1:] @ self.centres
        return own

    def weights(self, own: Array) -> Array:
        weights = own[..., :-1].copy()
        weights[..., 0] += own[..., 1:-1] @ self.centres
        return weights

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        gammas = np.maximum(rng.standard_gamma(self.shape, (count, len(self.shape))), 1e-200)
        sigma, z = np.sqrt(self.rate / gammas), rng.standard_normal((count, *self.mean.shape))
        noise = np.matvec(np.linalg.cholesky(self.covariance), z)
        return self.reported(self.mean + sigma[..., None] * noise, sigma)

    @cached_property
    def _student(self) -> tuple[Array, Array]:
        """The location of each reported weight, and its variance in units of σ²."""
        matrix = np.eye(self.mean.shape[1])
        matrix[0, 1:] = -self.centres
        return self.mean @ matrix.T, np.einsum("ij,sjk,ik->si", matrix, self.covariance, matrix)

    @np.errstate(all="ignore")
    def moments(self) -> tuple[Array, Array]:
        (mean, spread), shape, rate = self._student, self.shape[:, None], self.rate[:, None]
        variance = np.where(shape > 1, rate / (shape - 1), np.inf)
        sigma = np.where(shape > 0.5, np.sqrt(rate) * special.poch(shape, -0.5), np.inf)
        variances = variance * spread, np.where(shape > 1, variance - sigma**2, np.inf)
        return np.hstack([np.where(shape > 0.5, mean, np.nan), sigma]), np.hstack(variances) ** 0.5

    def marginals(self) -> list[tuple[Any, slice, tuple[Array, ...]]]:
        (mean, spread), shape, rate = self._student, self.shape[:, None], self.rate[:, None]
        return [
            (stats.t, slice(-1), (2 * shape, mean, np.sqrt(spread * rate / shape))),
            (stats.gengamma, slice(-1, None), (shape, np.array(-2.0), np.array(0.0), rate**0.5)),
        ]

    def mode(self) -> Array:
        power = self.shape + 1 + self.mean.shape[1] / 2
        return self.reported(self.mean, np.sqrt(self.rate / power))

    def log_density(self, own: Array) -> Array:
        """Of a prior, whose weights are independent given σ: a column for each, and one for σ²."""
        sigma = own[..., -1:]
        sds = sigma / np.sqrt(np.einsum("sii->si", self.precision))
        variances = stats.invgamma.logpdf(sigma**2, self.shape[:, None], scale=self.rate[:, None])
        weights = stats.norm.logpdf(self.weights(own), self.mean, sds)
        return np.concatenate([weights, variances], axis=2).sum(axis=1)

    def log_predictive(self, cells: Cells, *, left_out: bool = False) -> Array:
        """Of a new row's number; or of one that was counted, had it not been."""
        setting, y = self.vertex.setting(cells), cells[self.vertex.name]
        parents = (
            cells[name] - at for name, at in zip(self.vertex.numeric, self.centres, strict=True)
        )
        x = np.stack(np.broadcast_arrays(np.ones((1,) * y.ndim), *parents), axis=-1)
        gap = y - np.vecdot(x, self.mean[setting])
        leverage = np.vecdot(x, np.matvec(self.covariance[setting], x))
        shape, rate, stretch = self.shape[setting], self.rate[setting], 1 + leverage
        if left_out:
            stretch = 1 / (1 - leverage)
            # Rounding must not take away more than all of it.
            rate = np.maximum(rate - stretch * gap**2 / 2, np.finfo(float).eps * rate)
            shape, gap = shape - 0.5, gap * stretch
        width = 2 * rate * stretch
        constant = np.log(special.poch(shape, 0.5)) - (np.log(width) + log(pi)) / 2
        return constant - (shape + 0.5) * np.log1p(gap**2 / width)


type Law = TableLaw | LinearLaw
