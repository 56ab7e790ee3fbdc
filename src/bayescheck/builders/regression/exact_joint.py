"""Any regression with at most three free parameters, as a density for quadrature."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import log, pi
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.builders.regression.exact_columns import columns_at, reported_map, rows_in_memory
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Parameter
from bayescheck.exact.batches import in_batches
from bayescheck.exact.conditional import prior_start
from bayescheck.exact.joint import Components, JointModel, JointQuadrature
from bayescheck.exact.quadrature import require_budget

# Nodes times distinct rows.
BUDGET = 30_000_000
SUBSETS_TRIED, SUBSETS_CLIMBED = 100, 8
LOG_CONCAVE_PRIORS = {"Flat", "Normal", "Laplace", "Logistic"}


def joint_posterior(linear: Linear) -> ExactPosterior:
    joint, prior = _Joint(linear), linear.prior
    matrix, shift = reported_map(linear)
    free = [*joint.weights, *prior.free_scalars]
    model = JointModel(
        constrain=joint.constrain,
        scalars=[scalar.name for scalar in prior.free_scalars],
        log_density=joint.log_density,
        is_proper=not any(parameter.prior.is_flat for parameter in free),
        reported=(matrix.toarray(), shift),
        auxiliary=[
            s.name for s in prior.free_scalars if s.name in linear.response.family.parameter_names
        ],
        latent=joint.latent,
        rows=rows_in_memory(linear),
        log_likelihoods=joint.log_likelihoods,
        has_classes=linear.has_classes,
        noise=linear.response.family.noise,
    )
    budget = BUDGET // (len(linear.fixed_part.y) * linear.width)
    require_budget(len(free), budget)
    with np.errstate(all="ignore"):
        starts = joint.starts()
    return JointQuadrature(model, starts, joint.units(), budget)


@dataclass(frozen=True, eq=False)
class _Joint:
    linear: Linear

    @cached_property
    def weights(self) -> list[Parameter]:
        prior = self.linear.prior
        columns = np.repeat(prior.free, self.linear.width)
        return [Parameter("weight", prior.columns[column]) for column in columns]

    def _values(self, points: Array) -> tuple[Array, dict[str, Any]]:
        weights = np.empty((len(points), len(self.weights)))
        for at, weight in enumerate(self.weights):
            weights[:, at] = weight.constrain(points[:, at])
        scalars = self.linear.prior.scalar_values(points[:, len(self.weights) :])
        return weights * self._shrinkage(scalars), scalars

    def constrain(self, points: Array) -> Array:
        weights, scalars = self._values(points)
        return np.column_stack(
            [weights, *(scalars[s.name] for s in self.linear.prior.free_scalars)]
        )

    @cached_property
    def _tied(self) -> Array:
        prior = self.linear.prior
        return np.repeat(np.array(prior.tied)[prior.free], self.linear.width)

    @cached_property
    def _precisions(self) -> tuple[Array, Array]:
        """Roughly, what the data and what the prior give each weight."""
        data, prior, width = self.linear.fixed_part, self.linear.prior, self.linear.width
        from_data = data.repeats @ data.design**2 / prior.unit**2
        return np.repeat(from_data, width), np.repeat(prior.normal_stand_in[1], width)

    def _shrinkage(self, scalars: Mapping[str, Any]) -> Array:
        """A weight over its coordinate. It narrows with a learned scale, which opens the funnel."""
        if not any(scalar.name == "scale" for scalar in self.linear.prior.free_scalars):
            return np.ones((1, len(self.weights)))
        from_data, from_prior = self._precisions
        ratio = np.sqrt(from_prior / from_data) / scalars["scale"][:, None]
        return np.where(self._tied, 1 / np.hypot(1, ratio), 1.0)

    def _eta(self, weights: Array, columns: Array, known: Array) -> Array:
        if not self.linear.has_classes:
            return weights @ columns.T + known
        return columns @ weights.reshape(len(weights), -1, self.linear.width) + known[:, None]

    def _auxiliary(self, scalars: Mapping[str, Any]) -> dict[str, Array]:
        names = self.linear.response.family.parameter_names
        return {name: np.reshape(scalars[name], (-1, 1)) for name in names}

    def log_density(self, points: Array) -> Array:
        prior, width = self.linear.prior, self.linear.width
        weights, scalars = self._values(points)
        total = in_batches(self._log_likelihood, points, 8 * len(self.linear.fixed_part.y))
        total += np.log(self._shrinkage(scalars)).sum(axis=1)
        centres = np.repeat(prior.normal_stand_in[0], width)
        for at, weight in enumerate(self.weights):
            if self._tied[at]:
                stretch = multiplier(prior.tie, scalars)
                unstretched = centres[at] + (weights[:, at] - centres[at]) / stretch
                total += weight.prior.log_density(unstretched) - np.log(stretch)
            else:
                total += weight.log_prior(points[:, at])
        for at, scalar in enumerate(prior.free_scalars, len(self.weights)):
            total += scalar.log_prior(points[:, at])
        return total

    def _log_likelihood(self, points: Array) -> Array:
        data, (weights, scalars) = self.linear.fixed_part, self._values(points)
        eta = self._eta(weights, data.design, data.offset)
        terms = data.family.log_density(data.y, eta, **self._auxiliary(scalars), **data.given)
        total = terms @ data.repeats
        if data.rows_without_residual:
            total -= data.rows_without_residual * (np.log(scalars["sigma"]) + log(2 * pi) / 2)
        return total

    def log_likelihoods(self, points: Array, positions: Array) -> Array:
        linear, (weights, scalars) = self.linear, self._values(points)
        rows, response = linear.rows.iloc[positions], linear.response
        columns, fixed = linear.columns(linear.predictors[positions])
        eta = self._eta(weights, columns, fixed + response.offsets(rows))
        given = self._auxiliary(scalars) | response.given(rows)
        return response.family.log_density(linear.y[positions], eta, **given)

    def latent(self, components: Components, rows: pd.DataFrame) -> Latent:
        linear, count = self.linear, len(components.means)
        columns, known = columns_at(linear, rows)
        variance = None
        if components.covariances is not None:
            variance = np.vecdot(columns @ components.covariances, columns).clip(0)
        fixed = {s.name: np.full(count, s.fixed_value) for s in linear.prior.scalars if s.is_fixed}
        given = self._auxiliary({**fixed, **components.auxiliary}) | linear.response.given(rows)
        shares = None if components.shares is None else components.shares[:, None]
        return Latent(self._eta(components.means, columns, known), variance, given, shares)

    def units(self) -> Array:
        """Guesses at the sds that err on the small side, so that no first step skips a peak."""
        is_real = [np.isinf(weight.prior.support).all() for weight in self.weights]
        sds = np.where(is_real, np.add(*self._precisions) ** -0.5, 0.3)
        return np.r_[sds, np.full(len(self.linear.prior.free_scalars), 0.3)]

    def starts(self) -> Array:
        """Every choice, for each parameter, between following the data and following its prior."""
        linear, data, size = self.linear, self.linear.fixed_part, len(self.weights)
        fitted = self._start(self._least_squares(np.full(size, np.nan)))
        concave = all(weight.prior.name in LOG_CONCAVE_PRIORS for weight in self.weights)
        if concave and data.family.log_concave and not linear.prior.free_scalars:
            return np.array([fitted, np.zeros(len(fitted))])
        free = [*self.weights, *linear.prior.free_scalars]
        medians = np.array(list(map(prior_start, free, fitted)))
        typical = [np.nan if w.prior.is_flat else w.prior.quantile(0.5) for w in self.weights]
        starts: list[Any] = []
        for pinned in np.array(list(product(*((np.nan, at) for at in typical)))):
            start = self._start(self._least_squares(pinned))
            starts += product(*([at] for at in start[:size]), *np.c_[start, medians][size:])
            if not data.family.log_concave and np.isnan(pinned).any():
                starts += self._subset_starts(pinned)
        return np.array(starts)

    @cached_property
    def _working_outcome(self) -> Array:
        """The outcome on the scale of η, roughly, less the known part."""
        data = self.linear.fixed_part
        return data.family.linearised(data.y, **data.given) - data.offset

    def _least_squares(self, pinned: Array, rows: Array | slice = slice(None)) -> Array:
        """`pinned`, with its NaNs fitted to the rows."""
        data, fitted, weights = self.linear.fixed_part, np.isnan(pinned), np.nan_to_num(pinned)
        if self.linear.has_classes:
            return weights
        root = np.sqrt(data.repeats[rows])
        outcome = (self._working_outcome[rows] - data.design[rows] @ weights) * root
        design = data.design[rows][:, fitted] * root[:, None]
        lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-150)
        weights[fitted] = np.linalg.lstsq(design / lengths, outcome)[0] / lengths
        return weights

    def _start(self, weights: Array, sigma: float | None = None) -> Array:
        """Coordinates near these weights, with scalars that suit them."""
        linear, data = self.linear, self.linear.fixed_part
        residuals = self._working_outcome - data.design @ weights[:: linear.width]
        spread = sigma or np.sqrt(data.repeats @ residuals**2 / linear.count) or linear.prior.unit
        guesses = {own.name: own.guess for own in linear.response.family.parameters}
        guesses |= {"sigma": spread, "scale": linear.prior.unit, "nu": 5.0, "dispersion": 2.0}
        return np.array(
            [
                *map(Parameter.start, self.weights, weights),
                *(scalar.start(guesses[scalar.name]) for scalar in linear.prior.free_scalars),
            ]
        )

    def _subset_starts(self, pinned: Array) -> list[Any]:
        """Under heavy-tailed noise any cluster of rows can hold a peak: fit a few rows exactly."""
        data, outcome = self.linear.fixed_part, self._working_outcome
        rng = np.random.default_rng(0)
        subsets = rng.integers(len(outcome), size=(SUBSETS_TRIED, np.isnan(pinned).sum()))
        fits = np.array([self._least_squares(pinned, rows) for rows in np.unique(subsets, axis=0)])
        etas = fits @ data.design[:: len(outcome) // 500 + 1].T
        near = np.quantile(np.abs(outcome[:: len(outcome) // 500 + 1] - etas), 0.25, axis=1)
        near = np.maximum(near, 1e-6 * self.linear.prior.unit)
        candidates = np.array(list(map(self._start, fits, near)))
        sigmas = np.broadcast_to(self._values(candidates)[1].get("sigma", 1.0), len(fits))
        order = np.argsort(-self.log_density(candidates))
        chosen: list[Array] = []
        while len(order) and len(chosen) < SUBSETS_CLIMBED:
            best, order = order[0], order[1:]
            chosen.append(candidates[best])
            order = order[np.abs(etas[order] - etas[best]).max(axis=1) > 2 * sigmas[best]]
        return chosen
