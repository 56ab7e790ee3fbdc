"""A regression bound to its table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayescheck.builders.regression import describe, modes, prior_draws
from bayescheck.builders.regression.coordinates import fast_blueprint, plain_blueprint
from bayescheck.builders.regression.exact import exact_posterior
from bayescheck.builders.regression.gaps import Gaps
from bayescheck.builders.regression.likelihood import maximum_likelihood
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.penalties import equivalent_penalty
from bayescheck.builders.regression.pilot import fit_pilot
from bayescheck.builders.regression.plain import free_variables, plain_model
from bayescheck.builders.regression.propriety import require_proper
from bayescheck.builders.regression.rows import latent_at
from bayescheck.builders.response import FormulaModel, Response
from bayescheck.builders.response_target import FormulaTarget
from bayescheck.core.arrays import Array, Json
from bayescheck.core.blueprint import Blueprint, JointMode, MarginalMode
from bayescheck.core.capabilities import Gap
from bayescheck.core.layout import Layout
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.predictive import Latent
from bayescheck.core.target import Description
from bayescheck.data import Design, Table

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False)
class RegressionTarget(FormulaTarget):
    model: FormulaModel
    table: Table
    design: Design
    response: Response
    linear: Linear

    @property
    def y(self) -> Array:
        return self.linear.y

    @property
    def layout(self) -> Layout:
        return self.linear.layout

    @cached_property
    def description(self) -> Description:
        return describe.description(self.model, self.linear, self.table.rows)

    @property
    def open_inputs(self) -> tuple[str, ...]:
        return tuple(column for group in self.design.groups for column in group.columns)

    def to_pymc(self) -> "pm.Model":
        return plain_model(self.linear)

    def free_variables(self, values: Array) -> dict[str, Array]:
        return free_variables(self.linear, values)

    def plain(self) -> Blueprint:
        return plain_blueprint(self.linear)

    def fast(self) -> Blueprint:
        return fast_blueprint(self.linear, fit_pilot(self.linear))

    def mode_problem(self) -> JointMode | MarginalMode:
        return modes.mode_problem(self.linear)

    def exact(self) -> ExactPosterior:
        return exact_posterior(self.linear)

    def require_proper(self) -> None:
        require_proper(self.linear)

    def maximum_likelihood(self) -> tuple[float, int]:
        return maximum_likelihood(self.linear)

    def findings(self, values: Array) -> tuple[Mapping[str, float], tuple[str, ...]]:
        if self.model.kind == "regression":
            return {}, ()
        return equivalent_penalty(self.linear, values)

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return latent_at(self.linear, values, rows)

    def latent_draws(self, values: Array, rows: pd.DataFrame, rng: np.random.Generator) -> Latent:
        return latent_at(self.linear, values, rows, rng)

    def without_own_effects(self, values: Array, positions: Array) -> Latent:
        """The only row of a group is, once left out, a row of a new group."""
        indexes = [index[positions] for index in self._shared_levels]
        return latent_at(self.linear, values, self.table.frame.iloc[positions], indexes=indexes)

    @cached_property
    def _shared_levels(self) -> list[Array]:
        indexes = [
            (len(group.levels), group.index(self.table.frame)) for group in self.design.groups
        ]
        return [np.where(np.bincount(index)[index] > 1, index, new) for new, index in indexes]

    def gaps(self) -> tuple[Gap, ...]:
        return self._gaps.all()

    def rests_on_gaps(self, rows: pd.DataFrame) -> Array:
        return self._gaps.reach(rows)

    @cached_property
    def _gaps(self) -> Gaps:
        return Gaps(self.linear)

    def centre(self, values: Array) -> Array:
        return self.linear.with_weights(values, self.linear.prior.to_weights)

    def uncentre(self, values: Array) -> Array:
        return self.linear.with_weights(values, self.linear.prior.from_weights)

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        return prior_draws.draw(self.linear, count, rng)

    def log_priors(self, values: Array) -> dict[str, Array]:
        return prior_draws.log_priors(self.linear, values)

    def refit(self, positions: Array | None = None, y: Array | None = None) -> "RegressionTarget":
        chosen = slice(None) if positions is None else positions
        table = self.table_at(chosen)
        linear = replace(
            self.linear,
            rows=table.frame,
            predictors=self.linear.predictors[chosen],
            y=np.asarray(self.y if y is None else y, dtype=float)[chosen],
            streamed_factor=None,
            count=table.rows.used,
        )
        return replace(self, table=table, linear=linear)

    def state(self) -> Json:
        factor = self.linear.streamed_factor
        return {
            "design": self.design.to_json(),
            "classes": self.classes,
            "prior": self.linear.prior.to_json(),
            "factor": None if factor is None else factor.tolist(),
        }
