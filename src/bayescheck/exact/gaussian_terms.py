"""Normal noise and independent normal or flat weights, given their scales."""

from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.gaussian import as_dense
from bayescheck.core.posterior import ExactPosterior
from bayescheck.exact.conditional import Conditional, ConditionalGaussian, Scalars
from bayescheck.exact.conjugate import NormalInverseGamma
from bayescheck.exact.linear_gaussian import COSTLY_NODE, LinearGaussian
from bayescheck.exact.mixed import MixedPosterior
from bayescheck.exact.quadrature import FEWEST_NODES, MOST_DIMENSIONS
from bayescheck.terms.additive import Additive
from bayescheck.terms.laplace import MAIN, side_by_side

# Kinds of prior precision. Each that moves with a scalar follows.
FLAT, STATED = range(2)
WORK = 2e9
MOST_GROUPS, MOST_WEIGHTS_BESIDE_GROUPS = 1000, 200
MOST_DENSE_CELLS = 100_000_000
PROBED_ROWS = 8
# Where a row's own outcome explains all but this share of its fit, leaving it out is rounding.
LEAST_UNEXPLAINED = 1e-12


def gaussian_posterior(model: Additive) -> ExactPosterior:
    conditional = GaussianTerms(model) if _suits_a_grid(model) else None
    if conditional is None or conditional.budget < FEWEST_NODES.get(len(model.scalars), 0):
        return MixedPosterior(model)
    shown = model.shown_scalars

    def mixture() -> ExactPosterior:
        places = {s.name: model.layout.labels.index(s.name) for s in shown.free}
        probes = model.rows.iloc[:: len(model.rows) // PROBED_ROWS + 1]
        scalars = [*shown.free, *(scalar for scalar in shown.parameters if scalar.is_fixed)]
        posterior = ConditionalGaussian(conditional, scalars, places, conditional.guesses, probes)
        posterior.reported = len(model.layout.labels)
        return posterior

    linear, sigma, kinds = (
        model.linear,
        shown.parameters[model.noise or 0],
        conditional.solver.kinds,
    )
    in_sigmas = linear.is_shrunk & (linear.shrinkage.power == 1)
    scales_with_sigma = model.is_linear and ((kinds == FLAT) | in_sigmas).all()
    if not (scales_with_sigma and sigma.squared and sigma.prior.name == "InverseGamma"):
        return mixture()
    misfit = conditional.solver.misfit(*conditional.settings({sigma.name: np.ones(1)}))
    alpha, beta = sigma.prior.values
    rows = model.count - int((kinds == FLAT).sum())
    return NormalInverseGamma(
        conditional, (alpha, beta), rows, float(misfit[0]), lambda at: {sigma.name: at}, mixture
    )


class GaussianTerms(Conditional):
    """The solver sees standard weights: weight = prior mean + prior width · standard."""

    def __init__(self, model: Additive) -> None:
        self._model, block, data = model, model.gaussian, model.likelihood
        root, precision = (
            entries.where(np.argsort(entries.rows)) for entries in (block.root, block.precision)
        )
        pairs = np.vstack([[0, 1], np.column_stack([root.which, precision.which])])
        self._pairs, kinds = np.unique(pairs, axis=0, return_inverse=True)
        kinds = np.where(precision.factors == 0, FLAT, STATED + kinds.ravel()[1:])
        design = side_by_side(data.designs[MAIN])
        y = (data.y - data.offset - design @ block.mean) * np.sqrt(data.repeats)
        design = design * np.sqrt(data.repeats)[:, None]
        squares = (design**2).sum(axis=0)
        self._mean = block.mean
        self._width = root.factors / np.sqrt(
            np.where(precision.factors == 0, squares, precision.factors)
        )
        design = design * self._width
        if block.is_sparse.any():
            counts = np.bincount(kinds[block.is_sparse])
            self.solver = LinearGaussian.from_orthogonal(
                design.tocsc(), y, model.count, kinds, int(counts.argmax())
            )
        else:
            self.solver = LinearGaussian.from_dense(as_dense(design), y, model.count, kinds)
        self._spread = float(np.linalg.norm(y)) / model.count**0.5 or model.linear.unit
        self._energies = np.bincount(
            kinds, squares * self._width**2 / model.count, STATED + len(self._pairs)
        )
        self._matrix, self._shift = model.reported_map
        self.size, self.rows = len(kinds), model.rows_in_memory
        self.is_proper = not (kinds == FLAT).any()
        self.budget = int(WORK / self.solver.work)
        if self.solver.work >= COSTLY_NODE and len(model.scalars) == 1:
            self.lattice = (4,)

    @property
    def guesses(self) -> list[dict[str, float]]:
        """The weights explain the outcome; they explain its distance from the prior; noise does."""
        unit, residual = self._model.linear.unit, self.solver.residual_sd
        noise = residual if residual > 1e-12 * self._spread else unit / 10
        names = [scalar.name for scalar in self._model.scalars.parameters]
        # Halving each scale in turn shows which kind it governs.
        precisions = self.settings(dict(zip(names, 1 - np.eye(len(names)) / 2, strict=True)))[1]
        sizes = np.sqrt((precisions > 1) @ self._energies)
        stories = (noise, unit), (noise, self._spread), (self._spread, unit / 30), (unit, unit / 30)
        return [
            {name: effect / (size or 1.0) for name, size in zip(names, sizes, strict=True)}
            | {"sigma": sigma}
            for sigma, effect in stories
        ]

    def _vector(self, scalars: Scalars) -> Array:
        return np.column_stack([scalars[scalar.name] for scalar in self._model.scalars.parameters])

    def settings(self, scalars: Scalars) -> tuple[Array, Array]:
        """Sigma, and each kind's prior precision."""
        values = self._model.values(self._vector(scalars))
        values = np.column_stack([np.ones(len(values)), values])
        precisions = values[:, self._pairs[:, 1]] / values[:, self._pairs[:, 0]] ** 2
        # A width that overflows must not pass for a flat prior.
        precisions[precisions == 0] = np.nan
        return scalars["sigma"], np.column_stack([np.zeros(len(values)), precisions])

    def log_marginal(self, scalars: Scalars) -> Array:
        return self.solver.log_marginal(*self.settings(scalars))

    def _project(self, scalars: Scalars, functionals: Any, shift: Array) -> tuple[Array, Array]:
        scaled = functionals * self._width
        scaled = scaled.tocsr() if sparse.issparse(scaled) else scaled
        means, variances = self.solver.moments(*self.settings(scalars), scaled)
        return means + (functionals @ self._mean + shift), variances

    def moments(self, scalars: Scalars, columns: Array) -> tuple[Array, Array]:
        return self._project(scalars, self._matrix[columns], self._shift[columns])

    def draws(self, scalars: Scalars, rng: np.random.Generator) -> Array:
        latent = self._mean + self._width * self.solver.draws(*self.settings(scalars), rng)
        return latent @ self._matrix.T + self._shift

    def predictive(self, scalars: Scalars, rows: pd.DataFrame) -> tuple[Array, Array]:
        means, variances = self._project(scalars, *self._model.columns_at(rows))
        return means, variances + self._model.left_open(self._vector(scalars), rows)

    @cached_property
    def _training(self) -> tuple[Any, Array]:
        columns, known = self._model.columns_at(self._model.rows)
        return columns, known - self._model.y

    def leave_one_out(self, scalars: Scalars, positions: Array) -> Array:
        """Without row i its residual is eᵢ / (1 - hᵢ), of variance σ² / (1 - hᵢ)."""
        columns, shift = self._training
        residuals, variances = self._project(scalars, columns[positions], shift[positions])
        noise = scalars["sigma"][:, None] ** 2
        unexplained = 1 - variances / noise
        unexplained[unexplained < LEAST_UNEXPLAINED] = np.nan
        return (
            np.log(unexplained / noise) - log(2 * pi) - residuals**2 / (noise * unexplained)
        ) / 2


def _suits_a_grid(model: Additive) -> bool:
    """Whether few scalars govern independent weights. QR and a grid then keep more digits."""
    block = model.gaussian
    others = (
        block.size
        - np.bincount(block.root.which[block.is_sparse[block.root.rows]], minlength=1).max()
    )
    most = min(MOST_WEIGHTS_BESIDE_GROUPS, MOST_DENSE_CELLS // len(model.rows))
    return (
        len(model.scalars) <= MOST_DIMENSIONS
        and all((own.rows == own.columns).all() for own in (block.root, block.precision))
        and not any(placed.term.moves_with_scales for placed in model.placed)
        and not (block.is_sparse.any() and (others > most or block.size > MOST_GROUPS))
    )
