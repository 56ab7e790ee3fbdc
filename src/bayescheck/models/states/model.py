"""The declarations `Mixture` and `HMM`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from bayescheck.core.arrays import Json
from bayescheck.core.priors import DIRICHLET, Parameter, Prior, make_prior
from bayescheck.data import Table, TableLike, load_table
from bayescheck.data.schema import Column
from bayescheck.errors import InputError
from bayescheck.models.additive.declaration import FormulaModel
from bayescheck.models.additive.presets import Regression
from bayescheck.models.additive.target import AdditiveTarget
from bayescheck.models.states.starts import Lines
from bayescheck.models.states.target import MarkovTarget, MixtureTarget
from bayescheck.models.states.timeline import Timeline
from bayescheck.terms.constant import Constant

MOST_STATES = 10
# The default prior of a state's noise is InverseGamma(shape, scale × a rough fit's noise).
NOISE_SHAPE, NOISE_SCALE = 3.0, 1.5
STEP = "step"
ROW_KEYS = ("weights", "se", "left_censored", "right_censored", "truncated")


class _Within(Regression):
    """The model of one state, which also reads the columns that place a row in its sequence."""

    streams: ClassVar[bool] = False
    placing: tuple[str, ...] = ()

    @property
    def side_columns(self) -> tuple[str, ...]:
        return *super().side_columns, *self.placing


class Mixture(FormulaModel):
    """Each row comes from one of several hidden states, as in `Mixture("y ~ 1", states=2)`.

    Every state has the formula's parameters and the family's, under the same priors. States count
    from 1, by rising intercept.
    """

    kind: ClassVar[str] = "mixture"
    concentrations: ClassVar[Mapping[str, float]] = {"share": 2.0}
    """The default of each Dirichlet prior."""
    states: int = Field(default=2, ge=1, le=MOST_STATES)

    def _within(self, *placing: str, **changes: Any) -> _Within:
        keywords = {
            key: own for key, own in self.stated().items() if key in FormulaModel.model_fields
        }
        priors = {key: own for key, own in self.priors.items() if key not in self.concentrations}
        keywords.update(priors=priors, placing=placing, **changes)
        return _Within(**keywords)

    def _chance_priors(self) -> dict[str, Prior]:
        priors = {
            key: self.priors.get(key, make_prior(DIRICHLET, default))
            for key, default in self.concentrations.items()
        }
        for key in (key for key, prior in priors.items() if prior.name != DIRICHLET):
            raise InputError(f"{key} takes a prior such as Dirichlet(1), and not {priors[key]}.")
        return priors

    def _bound(self, declared: _Within, data: TableLike | None) -> AdditiveTarget:
        for key in (key for key in self.priors if "state=" in key):
            raise InputError(
                f"States are told apart only by their order, so they share their priors, and {key} "
                "cannot have its own."
            )
        for key in (key for key in ROW_KEYS if getattr(self, key)):
            raise InputError(f"Hidden states do not take `{key}`. Leave it out, or use Regression.")
        if self.outcome_family.is_ordered:
            raise InputError(
                "States are told apart by an intercept, which ordinal lacks. Use categorical."
            )
        within = declared.bind(data)
        model = within.additive
        if (
            len(model.placed) > len(model.predictors) + len(model.constants)
            or model.has_learned_scale
        ):
            raise InputError(
                "A state takes a formula of plain terms, with no groups, curves or learned "
                "shrinkage. Use poly() or bs() for a bend."
            )
        if not within.description.proper:
            raise InputError(
                "A state may hold no rows, so a flat prior leaves no posterior. Use proper priors."
            )
        if not within.layout.size:
            raise InputError("With every parameter fixed, the states would all be alike.")
        if model.count < self.states:
            raise InputError(f"{self.states} states need as many rows, not {model.count}.")
        constants = tuple(self._kept_open(own, within) for own in model.constants)
        return replace(within, additive=replace(model, constants=constants))

    def _kept_open(self, constant: Constant, within: AdditiveTarget) -> Constant:
        """A state that shrank onto one row would have any likelihood, so small noise is barred."""
        name, model = constant.stack, within.additive
        if (
            name not in (model.family.noise, "sigma")
            or name not in within.description.default_priors
        ):
            return constant
        if constant.parameters[0].is_fixed:
            return constant
        lines, noise = Lines.of(model, self.states), constant.start
        if lines is not None and (spare := len(lines.z) - self.states * model.linear.size) > 0:
            fitted = lines.best()[1] * np.sqrt(len(lines.z) / spare)
            noise = fitted if fitted > 1e-9 * noise else noise / self.states
        prior = make_prior("InverseGamma", NOISE_SHAPE, NOISE_SCALE * noise)
        return Constant((Parameter(name, prior),), noise)

    def bind(self, data: TableLike | None = None) -> MixtureTarget:
        priors, within = self._chance_priors(), self._bound(self._within(), data)
        return MixtureTarget(self, within.table, within, priors)

    def restore(self, state: Json, table: Table) -> MixtureTarget:
        within = self._within().restore(state["within"], table)
        return MixtureTarget(self, table, within, self._chance_priors())


class HMM(Mixture):
    """A mixture whose state moves as a Markov chain, as in `HMM("y ~ x", states=2, time="day")`.

    `by` names a column of separate sequences. Without `time`, the rows are steps in their order.
    """

    kind: ClassVar[str] = "hmm"
    concentrations: ClassVar[Mapping[str, float]] = {"initial": 1.0, "transition": 1.0}
    time: str | None = None
    by: str | None = None

    @property
    def _placing(self) -> _Within:
        by = [self.by] if self.by else []
        return self._within(*filter(None, [self.time]), *by, categories=(*self.categories, *by))

    def bind(self, data: TableLike | None = None) -> MarkovTarget:
        priors, source, declared = self._chance_priors(), self.source(data), self._placing
        if self.weights:
            raise InputError("Each row of an HMM is one step, so it takes no `weights`.")
        if self.time is not None and self.time == self.by:
            raise InputError(f"{self.time!r} cannot be both `time` and `by`.")
        within = self._bound(declared, source)
        table, time = within.table, self.time or STEP
        # Rows that lack an outcome still have a place, as gaps.
        columns = declared.placing or tuple(table.frame)[:1]
        keep = () if declared.placing else columns
        rows = load_table(source, columns, declared.table_options(), keep_missing=keep).frame
        if self.time is None:
            while time in table.frame:
                time += "_"
            counted = rows.groupby(self.by).cumcount() if self.by else np.arange(len(rows))
            rows = rows.assign(**{time: 1.0 + counted})
            schema = replace(table.schema, columns={**table.schema.columns, time: Column("number")})
            table = replace(table, frame=table.frame.join(rows[time]), schema=schema)
            within = replace(within, table=table)
        timeline = Timeline.of(rows, time, self.by, is_count=self.time is None)
        return MarkovTarget(self, table, within, priors, timeline, within)

    def restore(self, state: Json, table: Table) -> MarkovTarget:
        within, timeline = self._placing.restore(state["within"], table), state["timeline"]
        priors = self._chance_priors()
        return MarkovTarget(self, table, within, priors, Timeline.from_json(timeline), within)
