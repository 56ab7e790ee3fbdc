"""The outcome side of a model with a formula: its family, classes, trials and offset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import field_validator

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.core.model import Model, as_label
from bayescheck.core.priors import Parameter, Prior, as_prior, make_prior, require_support
from bayescheck.data import (
    Source,
    Table,
    load_table,
    parse_expression,
    parse_formula,
)
from bayescheck.errors import InputError
from bayescheck.families import FAMILIES, family_named
from bayescheck.families.counts import require_counts


class FormulaModel(Model):
    """A declaration whose outcome follows a family, given a linear predictor."""

    formula: str
    family: str = "normal"
    trials: str | None = None
    offset: str | None = None
    success: str | None = None

    def __init__(self, formula: str | None = None, **keywords: Any) -> None:
        if formula is not None:
            keywords["formula"] = formula
        super().__init__(**keywords)
        FAMILIES[self.family].check_keys(
            trials=self.trials, success=self.success, offset=self.offset
        )

    def load(self, source: Source) -> Table:
        """The columns that the formula, the trials and the offset use."""
        formula = parse_formula(self.formula_for(source))
        columns = (*formula.columns(source.columns), *self.side_columns)
        options = self.table_options(*formula.categorical_columns)
        return load_table(source, tuple(dict.fromkeys(columns)), options)

    def formula_for(self, source: Source) -> str:
        """The formula with `.` spelt out. Trials and exposures are not predictors."""
        formula = parse_formula(self.formula)
        available = [column for column in source.columns if column not in self.side_columns]
        return formula.expand_dot(available).text

    @property
    def side_columns(self) -> tuple[str, ...]:
        return *self.trials_columns, *self.offset_columns

    @property
    def trials_columns(self) -> tuple[str, ...]:
        return parse_expression(self.trials).columns if self.trials else ()

    @property
    def offset_columns(self) -> tuple[str, ...]:
        return parse_expression(self.offset).columns if self.offset else ()

    @field_validator("formula")
    @classmethod
    def _check_formula(cls, formula: str) -> str:
        parse_formula(formula)
        return formula

    @field_validator("family")
    @classmethod
    def _check_family(cls, family: str) -> str:
        return family_named(family).name

    @field_validator("trials", "success", mode="before")
    @classmethod
    def _read_label(cls, stated: object) -> object:
        return as_label(stated) if isinstance(stated, int | float) else stated


@dataclass(frozen=True)
class Response:
    family: Family
    name: str
    classes: tuple[str, ...] = ()
    trials: str | None = None
    offset: str | None = None

    @classmethod
    def of(cls, model: FormulaModel, name: str, classes: tuple[str, ...]) -> "Response":
        return cls(FAMILIES[model.family], name, classes, model.trials, model.offset)

    @property
    def has_classes(self) -> bool:
        return self.family.has_classes

    @property
    def width(self) -> int:
        """How many linear predictors a row has."""
        return len(self.classes) - 1 if self.has_classes else 1

    @property
    def notes(self) -> tuple[str, ...]:
        return self.family.notes(self.name, self.classes)

    @property
    def facts(self) -> dict[str, str]:
        return self.family.facts(self.classes)

    def offsets(self, rows: pd.DataFrame) -> Array:
        return parse_expression(self.offset).evaluate(rows) if self.offset else np.zeros(len(rows))

    def given(self, rows: pd.DataFrame) -> dict[str, Array]:
        """The family's keywords that come from the table. With no such column, one trial each."""
        if self.trials is None:
            return {}
        expression = parse_expression(self.trials)
        if not set(expression.columns) <= set(rows.columns):
            return {"trials": np.ones(len(rows))}
        trials = pd.Series(expression.evaluate(rows), rows.index).fillna(1)
        return {"trials": require_counts(trials, self.trials, least=1)}

    def encode(self, outcome: pd.Series, rows: pd.DataFrame) -> Array:
        """The outcome as the family takes it."""
        named = {"trials_name": self.trials} if self.trials else {}
        return self.family.encode(outcome, self.name, self.classes, **self.given(rows), **named)

    def centre(self, y: Array, rows: pd.DataFrame) -> float:
        return float(self.centres(y, rows).mean())

    def centres(self, y: Array, rows: pd.DataFrame) -> Array:
        return self.family.centres(y, self.offsets(rows), self.classes, **self.given(rows))

    def noise(self, centres: Array, rows: pd.DataFrame) -> float:
        """The sd of normal noise on η that would tell as much as an average row, at the centres."""
        eta = np.squeeze(centres + self.offsets(rows)[:, None], axis=() if self.has_classes else 1)
        typical = {
            p.name: as_prior(p.prior).quantile(0.5) for p in self.family.parameters if p.prior
        }
        information = self.family.information(eta, **typical, **self.given(rows))
        own = np.diagonal(information, axis1=1, axis2=2) if self.has_classes else information
        return float(np.mean(own)) ** -0.5

    def auxiliary(self, stated: Mapping[str, Prior], unit: float) -> tuple[Parameter, ...]:
        """The family's own parameters, under stated or default priors.

        `unit` is the outcome's spread. It is read only if sigma needs a default.
        """
        parameters = []
        for name in self.family.parameter_names:
            squared = f"{name}^2" in stated
            if squared and name in stated:
                raise InputError(f"State a prior for {name} or for {name}^2, not for both.")
            key = f"{name}^2" if squared else name
            prior = stated.get(key) or self._default(name, unit)
            if prior.is_flat and name != "sigma":
                raise InputError(
                    f"A flat prior on {name} makes the posterior improper, since the likelihood "
                    f"levels off as {name} grows. Use a proper prior, or leave the default."
                )
            parameters.append(Parameter(name, require_support(key, prior, 0), squared))
        return tuple(parameters)

    @property
    def prior_keys(self) -> tuple[str, ...]:
        names = self.family.parameter_names
        return (*names, "sigma^2") if "sigma" in names else names

    def require_spread(self, unit: float) -> float:
        if not unit > 0:
            raise InputError(
                f"The outcome {self.name!r} has the same value in every row, so default priors "
                "cannot be scaled to it. Add rows, or state every prior."
            )
        return unit

    def _default(self, name: str, unit: float) -> Prior:
        if name == "sigma":
            return make_prior("Exponential", 1 / self.require_spread(unit))
        return as_prior(str(self.family.parameters[self.family.parameter_names.index(name)].prior))


def find_classes(
    outcome: pd.Series, name: str, family: Family, success: str | None
) -> tuple[str, ...]:
    return family.classes_of(outcome, name, success)
