"""A regression with normal noise and normal or flat weights, given its scales."""

from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.builders.regression.defaults import group_sd_labels
from bayescheck.builders.regression.exact_columns import columns_at, reported_map, rows_in_memory
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Unavailable
from bayescheck.exact.conditional import Conditional, ConditionalGaussian, Scalars
from bayescheck.exact.conjugate import NormalInverseGamma
from bayescheck.exact.linear_gaussian import COSTLY_NODE, LinearGaussian

# Kinds of prior precision. Each group sd follows with a kind of its own.
FLAT, STATED, TIED, FIRST_GROUP = range(4)
WORK = 2e9
MOST_WEIGHTS_BESIDE_GROUPS = 200
MOST_DENSE_CELLS = 100_000_000
PROBED_ROWS = 8
# Where a row's own outcome explains all but this share of its fit, leaving it out is rounding.
LEAST_UNEXPLAINED = 1e-12


def gaussian_posterior(linear: Linear) -> ExactPosterior:
    conditional, prior = GaussianRegression(linear), linear.prior

    def mixture() -> ExactPosterior:
        places = {s.name: linear.layout.labels.index(s.name) for s in prior.free_scalars}
        probes = linear.rows.iloc[:: len(linear.rows) // PROBED_ROWS + 1]
        return ConditionalGaussian(conditional, prior.scalars, places, conditional.guesses, probes)

    sigma, kinds = prior.scalars[0], conditional.solver.kinds
    scales_with_sigma = np.isin(kinds, [FLAT, TIED] if prior.tie == "sigma" else [FLAT]).all()
    if not (scales_with_sigma and sigma.squared and sigma.prior.name == "InverseGamma"):
        return mixture()
    misfit = conditional.solver.misfit(*conditional.settings({"sigma": np.ones(1)}))
    alpha, beta = sigma.prior.values
    rows = linear.count - int((kinds == FLAT).sum())
    return NormalInverseGamma(
        conditional, (alpha, beta), rows, float(misfit[0]), lambda at: {"sigma": at}, mixture
    )


class GaussianRegression(Conditional):
    """The solver sees standard weights: latent = prior mean + prior width · standard."""

    def __init__(self, linear: Linear) -> None:
        self._linear, prior, data = linear, linear.prior, linear.fixed_part
        mean, precision = prior.normal_stand_in
        tied = np.array(prior.tied)[prior.free]
        kinds = np.where(precision == 0, FLAT, np.where(tied, TIED, STATED))
        root = np.sqrt(data.repeats)
        design = data.design * root[:, None]
        width = 1 / np.where(precision == 0, np.linalg.norm(design, axis=0), np.sqrt(precision))
        y = (data.y - data.offset - data.design @ mean) * root
        design *= width
        effects = sum(linear.effect_sizes)
        self._mean = np.pad(mean, (0, effects))
        self._width = np.pad(width, (0, effects), constant_values=1)
        if effects:
            largest = int(np.argmax(linear.effect_sizes))
            _require_few_others(linear, len(self._mean) - linear.effect_sizes[largest], len(y))
            groups = linear.group_design(linear.rows.iloc[linear.kept[0]]) * root[:, None]
            design = sparse.hstack([sparse.csr_array(design), groups], format="csc")
            of_group = np.repeat(np.arange(len(linear.effect_sizes)), linear.effect_sizes)
            kinds = np.r_[kinds, FIRST_GROUP + of_group]
            self.solver = LinearGaussian.from_orthogonal(
                design, y, linear.count, kinds, FIRST_GROUP + largest
            )
        else:
            self.solver = LinearGaussian.from_dense(design, y, linear.count, kinds)
        self._spread = float(np.linalg.norm(y)) / linear.count**0.5 or prior.unit
        self._energies = np.bincount(kinds, (design**2).sum(axis=0) / linear.count)
        self._matrix, self._shift = reported_map(linear)
        self.size, self.rows = len(kinds), rows_in_memory(linear)
        self.is_proper = not (kinds == FLAT).any()
        self.budget = int(WORK / self.solver.work)
        if self.solver.work >= COSTLY_NODE and len(prior.free_scalars) == 1:
            self.lattice = (4,)

    @property
    def guesses(self) -> list[dict[str, float]]:
        """The weights explain the outcome; they explain its distance from the prior; noise does."""
        unit, residual = self._linear.prior.unit, self.solver.residual_sd
        noise = residual if residual > 1e-12 * self._spread else unit / 10
        kinds = {name: FIRST_GROUP + at for at, name in enumerate(self._linear.group_sds)}
        kinds |= {"scale": TIED} if self._linear.prior.tie == "scale" else {}
        sizes = {name: self._energies[kind] ** 0.5 or 1.0 for name, kind in kinds.items()}
        stories = (noise, unit), (noise, self._spread), (self._spread, unit / 30), (unit, unit / 30)
        return [
            {"sigma": sigma} | {name: effect / size for name, size in sizes.items()}
            for sigma, effect in stories
        ]

    def settings(self, scalars: Scalars) -> tuple[Array, Array]:
        """Sigma, and each kind's prior precision."""
        sigma, linear = scalars["sigma"], self._linear
        groups = [scalars[name] for name in linear.group_sds]
        widths = np.broadcast_arrays(
            np.inf, 1.0, multiplier(linear.prior.tie, scalars), *groups, sigma
        )
        precisions = np.column_stack(widths[:-1]) ** -2.0
        # A width that overflows must not pass for a flat prior.
        precisions[:, STATED:][precisions[:, STATED:] == 0] = np.nan
        return sigma, precisions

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
        linear = self._linear
        columns, known = columns_at(linear, rows)
        means, variances = self._project(scalars, self._with_groups(columns, rows), known)
        for group in linear.design.groups:
            unseen = group.index(rows) >= len(group.levels)
            for label, column in zip(group_sd_labels(group), group.matrix(rows).T, strict=True):
                variances += np.outer(scalars[f"group_sd[{label}]"], column * unseen) ** 2
        return means, variances

    def _with_groups(self, columns: Array, rows: pd.DataFrame) -> Any:
        if not self._linear.design.groups:
            return columns
        blocks = [sparse.csr_array(columns), self._linear.group_design(rows)]
        return sparse.hstack(blocks, format="csr")

    @cached_property
    def _training(self) -> tuple[Any, Array]:
        linear = self._linear
        columns, known = columns_at(linear, linear.rows)
        return self._with_groups(columns, linear.rows), known - linear.y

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


def _require_few_others(linear: Linear, others: int, rows: int) -> None:
    most = min(MOST_WEIGHTS_BESIDE_GROUPS, MOST_DENSE_CELLS // rows)
    if others > most:
        raise Unavailable(
            f"Beside its largest group term the model has {others:,} weights, and with "
            f"{linear.count:,} rows the exact posterior handles {most}."
        )
