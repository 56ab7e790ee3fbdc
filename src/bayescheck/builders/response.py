"""The outcome side of a model with a formula: its family, classes, trials and offset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pydantic import field_validator

from bayescheck.core.arrays import Array
from bayescheck.core.families import FAMILIES, Family
from bayescheck.core.model import Model, as_label
from bayescheck.core.priors import Parameter, Prior, as_prior, make_prior, require_support
from bayescheck.data import (
    Source,
    Table,
    find_level,
    load_table,
    name_rows,
    parse_expression,
    parse_formula,
)
from bayescheck.errors import InputError, listing, unknown

MOST_CLASSES = 50
FAMILY_SYNONYMS = {
    "gaussian": "normal",
    "linear": "normal",
    "t": "student_t",
    "robust": "student_t",
    "logistic": "bernoulli",
    "binary": "bernoulli",
    "multinomial": "categorical",
    "softmax": "categorical",
    "negbin": "negative_binomial",
}
# Each label that counts as a success by default, with the failure that usually goes with it.
USUAL_SUCCESSES = {
    "1": "0",
    "true": "false",
    "yes": "no",
    "y": "n",
    "heads": "tails",
    "h": "t",
    "success": "failure",
}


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
        support = FAMILIES[self.family].support
        if support == "successes" and self.trials is None:
            raise InputError(
                'The binomial family needs trials = "column" in the model. For one yes or no '
                "a row, use the family bernoulli."
            )
        if support != "successes" and self.trials is not None:
            raise InputError(f"`trials` is for the binomial family, not {self.family}.")
        if self.success is not None and support != "binary":
            raise InputError(f"`success` is for the bernoulli family, not {self.family}.")
        if self.offset is not None and support == "classes":
            raise InputError("The categorical family takes no offset.")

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
        if family not in FAMILIES:
            raise unknown("family", family, FAMILIES, FAMILY_SYNONYMS)
        return family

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
        return self.family.support == "classes"

    @property
    def width(self) -> int:
        """How many linear predictors a row has."""
        return len(self.classes) - 1 if self.has_classes else 1

    @property
    def notes(self) -> tuple[str, ...]:
        if self.family.support == "binary":
            failure, success = self.classes
            return (f"A success is {self.name} = {success}, against {failure}.",)
        if self.family.support == "classes":
            return (f"The reference class is {self.name} = {self.classes[0]}.",)
        return ()

    @property
    def facts(self) -> dict[str, str]:
        if self.family.support == "binary":
            return {"success": self.classes[1]}
        return {"reference_class": self.classes[0]} if self.classes else {}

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
        if self.classes:
            labels = _as_labels(outcome).cat
            return pd.Index(self.classes).get_indexer(labels.categories)[labels.codes].astype(float)
        if not pd.api.types.is_float_dtype(outcome):
            raise InputError(
                f"The outcome {self.name!r} holds {listing(outcome.unique()[:4])}, but the "
                f"{self.family.name} family needs numbers. For labels, use the family bernoulli "
                "or categorical."
            )
        if self.family.support == "real":
            return outcome.to_numpy()
        y = require_counts(outcome, self.name)
        if self.trials is not None and (excess := y > self.given(rows)["trials"]).any():
            where = name_rows(outcome.index[excess])
            raise InputError(f"{self.name!r} is above {self.trials!r} in {where}.")
        return y

    def centre(self, y: Array, rows: pd.DataFrame) -> float:
        return float(self.centres(y, rows).mean())

    def centres(self, y: Array, rows: pd.DataFrame) -> Array:
        """Where each linear predictor lies, less any offset, for a family with a link.

        Half an event is added to each side, so that the centre is finite when there is none.
        """
        offsets = self.offsets(rows)
        if self.family.link == "log":
            return np.log([y.sum() + 0.5]) - np.logaddexp.reduce(offsets)
        trials = self.given(rows).get("trials", np.ones(len(y)))
        counts = np.array([(trials - y).sum(), y.sum()])
        if self.family.support == "classes":
            counts = np.bincount(y.astype(int), minlength=len(self.classes))
        return np.log((counts[1:] + 0.5) / (counts[0] + 0.5)) - np.average(offsets, weights=trials)

    def noise(self, centres: Array, rows: pd.DataFrame) -> float:
        """The sd of normal noise on η that would tell as much as an average row, at the centres."""
        eta = np.squeeze(centres + self.offsets(rows)[:, None], axis=() if self.has_classes else 1)
        typical = {
            name: as_prior(prior).quantile(0.5)
            for name, prior in self.family.default_priors.items()
        }
        information = self.family.information(eta, **typical, **self.given(rows))
        own = np.diagonal(information, axis1=1, axis2=2) if self.has_classes else information
        return float(np.mean(own)) ** -0.5

    def auxiliary(self, stated: Mapping[str, Prior], unit: float) -> tuple[Parameter, ...]:
        """The family's own parameters, under stated or default priors.

        `unit` is the outcome's spread. It is read only if sigma needs a default.
        """
        parameters = []
        for name in self.family.auxiliary:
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
        names = self.family.auxiliary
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
        return as_prior(self.family.default_priors[name])


def require_counts(column: pd.Series, name: str, least: int = 0) -> Array:
    if not pd.api.types.is_float_dtype(column):
        raise InputError(f"{name!r} must hold counts, but holds {listing(column.unique()[:4])}.")
    wrong = column[(column < least) | (column != column.round())]
    if len(wrong):
        raise InputError(
            f"{name!r} must hold whole numbers from {least} up, but has "
            f"{wrong.iloc[0]:g} in {name_rows(wrong.index[:1])}."
        )
    return column.to_numpy()


def find_classes(
    outcome: pd.Series, name: str, family: Family, success: str | None
) -> tuple[str, ...]:
    """The labels of a binary outcome, failure first, or of classes, the reference first."""
    if family.support not in ("binary", "classes"):
        return ()
    labels = tuple(_as_labels(outcome).cat.remove_unused_categories().cat.categories)
    if family.support == "classes":
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise InputError(
                f"The categorical family takes 2 to {MOST_CLASSES} classes, but {name!r} has "
                f"{len(labels)}: {listing(labels)}."
            )
        return labels
    if len(labels) > 2:
        raise InputError(
            f"{name!r} must hold two values at most, a success and a failure, but holds "
            f"{listing(labels)}. For more, use the family categorical, binomial or poisson."
        )
    return _failure_and_success(labels, name, success)


def _failure_and_success(
    labels: tuple[str, ...], name: str, success: str | None
) -> tuple[str, str]:
    folded = {label.casefold(): label for label in labels}
    if success is None:
        usual = [folded[key] for key in USUAL_SUCCESSES if key in folded]
        if len(labels) == 1:
            usual += [key for key, failure in USUAL_SUCCESSES.items() if failure in folded]
            if not usual:
                raise InputError(
                    f"{name!r} holds only {labels[0]!r}. Say which label is a success, "
                    'with success = "label".'
                )
        success = usual[0] if usual else labels[1]
    elif success not in labels:
        success = find_level(success, labels) or folded.get(success.casefold(), success)
    failures = [label for label in labels if label != success]
    if len(failures) == 2:
        raise unknown(f"success level of {name}", success, labels)
    other = USUAL_SUCCESSES.get(success.casefold(), f"not {success}")
    return (failures[0] if failures else other), success


def _as_labels(outcome: pd.Series) -> pd.Series:
    return outcome.astype("category").cat.rename_categories(as_label)
