"""A Gaussian process bound to its table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayescheck.builders.gp import approximation, coordinates, describe, paths
from bayescheck.builders.gp.approximation import Plan
from bayescheck.builders.gp.basis import Basis, Envelope
from bayescheck.builders.gp.conditional import Conditional
from bayescheck.builders.gp.exact import exact_posterior
from bayescheck.builders.gp.observations import Observations, evenly, far_apart
from bayescheck.builders.gp.plain import free_variables, plain_model
from bayescheck.builders.gp.process import Process
from bayescheck.builders.response import FormulaModel, Response
from bayescheck.builders.response_target import FormulaTarget
from bayescheck.core.arrays import Array, Json
from bayescheck.core.blueprint import Blueprint, MarginalMode
from bayescheck.core.capabilities import Simulation, with_outcomes
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent, Predictive
from bayescheck.core.target import Description
from bayescheck.core.verdict import Verdict
from bayescheck.data import Design, Table
from bayescheck.exact.batches import batches

if TYPE_CHECKING:
    import pymc as pm

MOST_REPORTED_ROWS = 500
MOST_SIMULATED_POINTS = 2000
LANDMARKS = 4


def observe(design: Design, response: Response, rows: pd.DataFrame, y: Array) -> Observations:
    inputs, offsets = design.matrix(rows), response.offsets(rows)
    return Observations.of(response.family, inputs, y, offsets, response.given(rows))


@dataclass(frozen=True, eq=False)
class GPTarget(FormulaTarget):
    model: FormulaModel
    table: Table
    design: Design
    response: Response
    plan: Plan

    @property
    def process(self) -> Process:
        return self.plan.marginal.process

    @property
    def seen(self) -> Observations:
        return self.plan.marginal.seen

    @property
    def basis(self) -> Basis:
        return self.plan.marginal.basis

    @cached_property
    def reported_rows(self) -> Array:
        return evenly(len(self.y), MOST_REPORTED_ROWS)

    @cached_property
    def layout(self) -> Layout:
        rows = tuple(self.table.frame.index[self.reported_rows].tolist())
        inducing = Variable("f_inducing", {"inducing": tuple(range(self.basis.size))}, False)
        landmarks = far_apart(self.seen.points[self._places], LANDMARKS)
        function = Variable("f", {"row": rows}, landmarks=landmarks)
        return Layout((*self.process.variables, function, inducing))

    @cached_property
    def description(self) -> Description:
        shown = len(self.reported_rows)
        return describe.description(
            self.model, self.plan.marginal, self.response, self.table.rows, shown
        )

    @property
    def y(self) -> Array:
        return self.seen.y

    def to_pymc(self) -> "pm.Model":
        return plain_model(self.plan.marginal, self.layout, self._shown)

    def plain(self) -> Blueprint:
        return coordinates.plain_blueprint(self.plan, self._report)

    def fast(self) -> Blueprint | None:
        return coordinates.fast_blueprint(self.plan, self._report)

    def mode_problem(self) -> MarginalMode:
        return coordinates.mode_problem(self.plan, self._places)

    def exact(self) -> ExactPosterior:
        probes = self.table.frame.iloc[evenly(len(self.y), 6)]
        return exact_posterior(self.plan, self._places, self._read, probes)

    def fidelity(self, values: Array) -> Verdict:
        ratio = approximation.error_ratio(self.plan.marginal, values)
        return describe.fidelity(ratio, self.basis.size)

    def refined(self, values: Array) -> "GPTarget | None":
        if self.fidelity(values) == "trusted":
            return None
        larger = approximation.enlarged(self.plan, values)
        return None if larger is None else replace(self, plan=larger)

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return self._latent(values, rows, None)

    def latent_draws(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator) -> Latent:
        return self._latent(values, rows, rng)

    def predictive_at_mode(self, mode: Array) -> Predictive:
        """The hyperparameters are held at their mode; f and the intercept keep their spread."""
        conditional = self._given_mode(mode)
        scalars = conditional.scalars[None]

        def at(rows: pd.DataFrame) -> Latent:
            inputs, offsets = self._read(rows)
            pieces = [conditional.at(inputs[b]) for b in batches(len(rows), conditional.basis.size)]
            mean, variance = np.hstack(pieces)
            return Latent((mean + offsets)[None], variance[None], self._given(scalars, rows))

        return at

    def draws_at_mode(
        self, mode: Array, rows: pd.DataFrame, count: int, rng: np.random.Generator
    ) -> Latent:
        conditional, (inputs, offsets) = self._given_mode(mode), self._read(rows)
        scalars = np.tile(conditional.scalars, (count, 1))
        scalars[:, 0], inducing = conditional.draws(count, rng)
        points, at = np.unique(inputs, axis=0, return_inverse=True)
        drawn = paths.drawn(self.process, conditional.basis, scalars, inducing, points, rng)
        return Latent(drawn[:, at.ravel()] + offsets, given=self._given(scalars, rows))

    def _given_mode(self, mode: Array) -> Conditional:
        scalars = self.process.scalars_of(mode[None])[0]
        if self.process.gaussian_intercept:
            scalars[0] = self.process.resting[0]
        return self.plan.marginal.closest.conditional(scalars)

    def without_own_effects(self, values: Array, positions: Array) -> Latent:
        """Where every input has its own value of f, one that a single row sees is integrated out.

        With fewer inducing points than inputs, f is smooth enough that no value is one row's own.
        """
        latent = self.latent(values, self.table.frame.iloc[positions])
        places = self.seen.index[positions]
        alone = np.flatnonzero(self.seen.counts[places] == 1)
        if self.basis.envelope is not None or not len(alone):
            return latent
        scalars, inducing = (
            self.process.scalars_of(values),
            self.layout.unpack(values)["f_inducing"],
        )
        mean, variance = latent.mean, np.zeros_like(latent.mean)
        shift, variance[:, alone] = paths.given_the_rest(
            self.process, self.basis, scalars, inducing, places[alone]
        )
        mean[:, alone] += shift
        return Latent(mean, variance, latent.given)

    def free_variables(self, values: Array) -> dict[str, Array]:
        return free_variables(self.process, values, self.layout.unpack(values)["f_inducing"])

    def simulate(self, rng: np.random.Generator) -> Simulation:
        """On inducing points chosen for the drawn kernel, which may be rougher than the data's."""
        process, seen = self.process, self.seen
        scalars = np.column_stack([scalar.draw(1, rng) for scalar in process.scalars])
        drawn = Envelope(scalars[:, process.theta], np.ones(1))
        basis = Basis.complete(process.kernel, seen.points)
        if len(seen.points) > MOST_SIMULATED_POINTS:
            basis = Basis.choose(process.kernel, seen.points, drawn, 0.0, MOST_SIMULATED_POINTS)
        source = replace(
            self, plan=replace(self.plan, marginal=replace(self.plan.marginal, basis=basis))
        )
        values = source._report(scalars, paths.from_prior(process, basis, scalars, rng))
        return with_outcomes(source, values, rng)

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        """Under the true kernel, since Z was chosen for the posterior's length scales."""
        process, basis = self.process, self.basis
        scalars = np.column_stack([scalar.draw(count, rng) for scalar in process.scalars])
        values = self._report(scalars, inducing := paths.from_prior(process, basis, scalars, rng))
        if len(between := np.flatnonzero(~np.isin(self._places, basis.chosen))):
            places, at = np.unique(self._places[between], return_inverse=True)
            drawn = paths.drawn(process, basis, scalars, inducing, basis.points[places], rng)
            values[:, self.layout.slices["f"].start + between] = drawn[:, at]
        return values

    def log_priors(self, values: Array) -> dict[str, Array]:
        free = [self.process.scalars[at] for at in self.process.unknown]
        return {
            scalar.stated_name: scalar.prior.log_density(scalar.to_stated(values[:, column]))
            for column, scalar in enumerate(free)
        }

    def refit(self, positions: Array | None = None, y: Array | None = None) -> "GPTarget":
        """The inducing points are chosen anew, since they follow the outcome."""
        chosen = slice(None) if positions is None else positions
        table, outcome = self.table_at(chosen), np.asarray(self.y if y is None else y, dtype=float)
        seen = observe(self.design, self.response, table.frame, outcome[chosen])
        return replace(self, table=table, plan=approximation.plan(self.process, seen))

    def state(self) -> Json:
        return {
            "design": self.design.to_json(),
            "classes": self.classes,
            "process": self.process.to_json(),
            "basis": self.basis.to_json(),
            "modes": [mode.to_json() for mode in self.plan.modes],
        }

    @cached_property
    def _places(self) -> Array:
        """Where the reported rows are among the points."""
        return self.seen.index[self.reported_rows]

    @cached_property
    def _shown(self) -> Array:
        return self.basis.matrix(self._places)

    def _report(self, scalars: Array, inducing: Array) -> Array:
        return np.hstack([scalars[:, self.process.unknown], inducing @ self._shown.T, inducing])

    def _read(self, rows: pd.DataFrame) -> tuple[Array, Array]:
        return self.design.matrix(rows), self.response.offsets(rows)

    def _given(self, scalars: Array, rows: pd.DataFrame) -> dict[str, Array]:
        return self.process.given(scalars[:, None]) | self.response.given(rows)

    def _latent(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator | None) -> Latent:
        """At a training input, f is what the likelihood saw. Elsewhere it continues from f(Z)."""
        process, basis, parts = self.process, self.basis, self.layout.unpack(values)
        scalars, inducing = process.scalars_of(values), parts["f_inducing"]
        inputs, offsets = self._read(rows)
        places = self.seen.locate(inputs)
        column_of = np.full(len(basis.points) + 1, -1)
        column_of[self._places] = np.arange(len(self._places))
        mean, variance = parts["f"][:, column_of[places]], None
        unreported = np.flatnonzero((places >= 0) & (column_of[places] < 0))
        for batch in batches(len(unreported), basis.size) if len(unreported) else ():
            mean[:, unreported[batch]] = inducing @ basis.matrix(places[unreported[batch]]).T
        if (new := places < 0).any():
            points, at = np.unique(inputs[new], axis=0, return_inverse=True)
            if rng is None:
                found, left = paths.continued(process, basis, scalars, inducing, points)
                variance = np.zeros_like(mean)
                variance[:, new] = left[:, at.ravel()]
            else:
                found = paths.drawn(process, basis, scalars, inducing, points, rng)
            mean[:, new] = found[:, at.ravel()]
        return Latent(mean + offsets, variance, self._given(scalars, rows))
