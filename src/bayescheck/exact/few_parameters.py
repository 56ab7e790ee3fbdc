"""Any regression with at most three free parameters, as a density for quadrature."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.batches import in_batches
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Parameter
from bayescheck.exact.conditional import prior_start
from bayescheck.exact.joint import Components, JointModel, JointQuadrature
from bayescheck.exact.quadrature import require_budget
from bayescheck.terms.additive import Additive

# Nodes times distinct rows.
BUDGET = 30_000_000
SUBSETS_TRIED, SUBSETS_CLIMBED = 100, 8


def joint_posterior(model: Additive) -> ExactPosterior:
    joint, free, family = _Joint(model), model.searched.free, model.family
    links = model.constant_links
    # Normal components could not carry how η varies with another class's, or with a parameter.
    is_plain = model.is_linear and not family.predicts_classes
    matrix, shift = model.reported_map

    def linked(points: Array) -> Array:
        weights, scalars = joint.values(points)
        return np.column_stack(
            [weights, *(own.forward(scalars[:, at]) for at, own in links.items())]
        )

    described = JointModel(
        linked=linked,
        report=lambda points: model.report(*joint.values(points)[::-1]),
        log_density=joint.log_density,
        is_proper=all(placed.term.is_proper for placed in model.placed),
        size=len(joint.weights),
        reported=(matrix.toarray(), shift) if is_plain else None,
        auxiliary={model.scalars.parameters[at].name: link for at, link in links.items()},
        latent=joint.latent,
        rows=model.rows_in_memory,
        log_likelihoods=joint.log_likelihoods,
        noise=next(
            ((s.name, model.layout.labels.index(s.name)) for s in free if s.name == family.noise),
            None,
        ),
    )
    budget = BUDGET // (len(model.likelihood.y) * model.linear.width)
    require_budget(model.layout.size, budget)
    with np.errstate(all="ignore"):
        starts = joint.starts()
    return JointQuadrature(described, starts, joint.units(), budget)


@dataclass(frozen=True, eq=False)
class _Joint:
    model: Additive

    @cached_property
    def weights(self) -> list[Parameter]:
        """Those of η, and then those of any parameter's own formula."""
        priors = (prior for linear in self.model.linears for prior in linear.priors_by_weight)
        return [Parameter("weight", prior) for prior in priors]

    def _padded(self, of_eta: Array, value: float) -> Array:
        widths = [(0, 0)] * (of_eta.ndim - 1) + [(0, len(self.weights) - of_eta.shape[-1])]
        return np.pad(of_eta, widths, constant_values=value)

    def values(self, points: Array) -> tuple[Array, Array]:
        weights = np.empty((len(points), len(self.weights)))
        for at, weight in enumerate(self.weights):
            weights[:, at] = weight.constrain(points[:, at])
        scalars = self.model.searched.constrain(points[:, len(self.weights) :])
        return weights * self._narrowing(scalars), scalars

    @cached_property
    def _precisions(self) -> tuple[Array, Array]:
        """Roughly, what the data and what the prior give each weight."""
        data, linears = self.model.likelihood, self.model.linears
        from_data = [
            np.repeat(data.repeats @ design**2 / linear.unit**2, linear.width)
            for linear, (design, *_) in zip(linears, data.designs.values(), strict=True)
        ]
        return np.concatenate(from_data), np.concatenate([own.stand_in[1] for own in linears])

    def _stretch(self, scalars: Array) -> Array:
        model = self.model
        return self._padded(model.linear.stretch(model.scales(model.placed[0], scalars)), 1)

    def _narrowing(self, scalars: Array) -> Array:
        """A weight over its coordinate. It narrows with a learned scale, which opens the funnel."""
        if not self.model.has_learned_scale:
            return np.ones((1, len(self.weights)))
        from_data, from_prior = self._precisions
        ratio = np.sqrt(from_prior / from_data) / self._stretch(scalars)
        return np.where(
            self._padded(self.model.linear.is_shrunk, False), 1 / np.hypot(1, ratio), 1.0
        )

    def _eta(self, weights: Array, columns: Array, known: Array) -> Array:
        return self.model.linear.through(columns, weights) + (
            known[:, None] if self.model.family.has_classes else known
        )

    def log_density(self, points: Array) -> Array:
        model, (weights, scalars) = self.model, self.values(points)
        total = in_batches(self._log_likelihood, points, 8 * len(model.likelihood.y))
        total += np.log(self._narrowing(scalars)).sum(axis=1) + model.log_normaliser
        centres, stretch = model.linear.stand_in[0], self._stretch(scalars)
        for at, weight in enumerate(self.weights):
            if at < model.linear.size and model.linear.is_shrunk[at]:
                unstretched = centres[at] + (weights[:, at] - centres[at]) / stretch[:, at]
                total += weight.prior.log_density(unstretched) - np.log(stretch[:, at])
            else:
                total += weight.log_prior(points[:, at])
        return total + model.searched.log_prior(points[:, len(self.weights) :])

    def _log_likelihood(self, points: Array) -> Array:
        data, (weights, scalars) = self.model.likelihood, self.values(points)
        model, given = self.model, self.model.given(scalars)
        eta = self._eta(weights[:, : model.linear.size], data.design, data.offset)
        for own in (own for own in model.family.parameters if own.name in model.predictors):
            part = weights[:, model.place_of(model.predictors[own.name][0]).weights]
            linked = part @ data.designs[own.name][0].T + data.offsets[own.name]
            given[own.name] = own.link.inverse(linked)
        terms = data.family.log_density(data.y, eta, **given, **data.given)
        return terms @ data.repeats + np.ravel(data.of_other_rows(given))

    def log_likelihoods(self, points: Array, positions: Array) -> Array:
        model, (weights, scalars) = self.model, self.values(points)
        latent = model.latent(scalars, weights, model.rows.iloc[positions])
        return model.family.log_density(model.y[positions], latent.mean, **latent.given)

    def latent(self, components: Components, rows: pd.DataFrame) -> Latent:
        model, (columns, known) = self.model, self.model.columns_at(rows)
        variance = None
        if components.covariances is not None:
            variance = np.vecdot(columns @ components.covariances, columns).clip(0)
        scalars = np.tile(model.scalars.resting, (len(components.means), 1))
        for at, scalar in enumerate(model.scalars.parameters):
            scalars[:, at] = components.auxiliary.get(scalar.name, scalars[:, at])
        if not model.is_linear:
            return model.latent(scalars, components.means, rows)
        given = model.given(scalars) | model.response.given(rows)
        shares = None if components.shares is None else components.shares[:, None]
        return Latent(self._eta(components.means, columns, known), variance, given, shares)

    def units(self) -> Array:
        """Guesses at the sds that err on the small side, so that no first step skips a peak."""
        is_real = [np.isinf(weight.prior.support).all() for weight in self.weights]
        sds = np.where(is_real, np.add(*self._precisions) ** -0.5, 0.3)
        return np.r_[sds, np.full(len(self.model.scalars), 0.3)]

    def starts(self) -> Array:
        """Every choice, for each parameter, between following the data and following its prior."""
        model, size = self.model, len(self.weights)
        fitted = self._start(self._least_squares(np.full(model.linear.size, np.nan)))
        concave = (
            all(weight.prior.row.log_concave for weight in self.weights)
            and not model.gaussian.confined
        )
        if concave and model.family.log_concave and model.is_linear and not len(model.scalars):
            return np.array([fitted, np.zeros(len(fitted))])
        medians = np.array(list(map(prior_start, [*self.weights, *model.searched.free], fitted)))
        priors = model.linear.priors_by_weight
        typical = [np.nan if prior.is_flat else prior.quantile(0.5) for prior in priors]
        starts: list[Any] = []
        for pinned in np.array(list(product(*((np.nan, at) for at in typical)))):
            start = self._start(self._least_squares(pinned))
            starts += product(*([at] for at in start[:size]), *np.c_[start, medians][size:])
            if not model.family.log_concave and model.family.is_scaled and np.isnan(pinned).any():
                starts += self._subset_starts(pinned)
        return np.array(starts)

    @cached_property
    def _working_outcome(self) -> Array:
        """The outcome on the scale of η, roughly, less the known part."""
        data = self.model.likelihood
        return data.family.linearised(data.y, **data.given) - data.offset

    def _least_squares(self, pinned: Array, rows: Array | slice = slice(None)) -> Array:
        """`pinned`, with its NaNs fitted to the rows."""
        data, fitted, weights = self.model.likelihood, np.isnan(pinned), np.nan_to_num(pinned)
        if self.model.family.has_classes:
            return weights
        root = np.sqrt(data.repeats[rows])
        outcome = (self._working_outcome[rows] - data.design[rows] @ weights) * root
        design = data.design[rows][:, fitted] * root[:, None]
        lengths = np.maximum(np.linalg.norm(design, axis=0), 1e-150)
        weights[fitted] = np.linalg.lstsq(design / lengths, outcome)[0] / lengths
        return weights

    def _start(self, weights: Array, noise: float | None = None) -> Array:
        """Coordinates near these weights, with scalars that suit them."""
        model, data, scalars = self.model, self.model.likelihood, self.model.scalars.resting.copy()
        residuals = self._working_outcome - data.design @ weights[:: model.linear.width]
        if model.noise is not None:
            scalars[model.noise] = (
                noise or np.sqrt(data.repeats @ residuals**2 / model.count) or model.linear.unit
            )
        weights = np.concatenate([weights, *(own.stand_in[0] for own in model.linears[1:])])
        return np.r_[
            list(map(Parameter.start, self.weights, weights)),
            model.searched.unconstrain(scalars),
        ]

    def _subset_starts(self, pinned: Array) -> list[Any]:
        """Under heavy-tailed noise any cluster of rows can hold a peak: fit a few rows exactly."""
        data, outcome = self.model.likelihood, self._working_outcome
        rng = np.random.default_rng(0)
        subsets = rng.integers(len(outcome), size=(SUBSETS_TRIED, np.isnan(pinned).sum()))
        fits = np.array([self._least_squares(pinned, rows) for rows in np.unique(subsets, axis=0)])
        etas = fits @ data.design[:: len(outcome) // 500 + 1].T
        near = np.quantile(np.abs(outcome[:: len(outcome) // 500 + 1] - etas), 0.25, axis=1)
        near = np.maximum(near, 1e-6 * self.model.linear.unit)
        candidates = np.array(list(map(self._start, fits, near)))
        noises = self.model.noise_of(self.values(candidates)[1])[:, 0]
        order = np.argsort(-self.log_density(candidates))
        chosen: list[Array] = []
        while len(order) and len(chosen) < SUBSETS_CLIMBED:
            best, order = order[0], order[1:]
            chosen.append(candidates[best])
            order = order[np.abs(etas[order] - etas[best]).max(axis=1) > 2 * noises[best]]
        return chosen
