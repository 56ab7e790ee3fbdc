"""The declarations `Regression`, `Ridge` and `Lasso`."""

from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from bayescheck.builders.regression.defaults import (
    Scales,
    Shrinkage,
    column_scales,
    group_sd_labels,
    settle_priors,
)
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.prior import LinearPrior
from bayescheck.builders.regression.propriety import require_proper
from bayescheck.builders.regression.target import RegressionTarget
from bayescheck.builders.response import FormulaModel, Response, find_classes
from bayescheck.core.arrays import Array, Json
from bayescheck.core.families import FAMILIES
from bayescheck.data import Design, Table, TableLike, parse_formula, stream_regression
from bayescheck.errors import InputError


class _LinearModel(FormulaModel):
    @property
    def shrinkage(self) -> Shrinkage:
        raise NotImplementedError

    def bind(self, data: TableLike | None = None) -> RegressionTarget:
        source = self.source(data)
        formula = parse_formula(self.formula_for(source))
        factor = None
        if source.is_large and self.family == "normal" and not (self.offset or "|" in formula.text):
            options = self.table_options(*formula.categorical_columns)
            streamed = stream_regression(source, formula, options)
            design, table, factor = streamed.design, streamed.table, streamed.factor
        else:
            table = self.load(source)
            design = Design.fit(formula, table, categories=self.categories)
        rows, name = table.frame, design.outcome_name
        outcome = design.outcome(rows)
        response = Response.of(
            self, name, find_classes(outcome, name, FAMILIES[self.family], self.success)
        )
        y, predictors = response.encode(outcome, rows), design.matrix(rows)
        scales = _measure(design, response, table, predictors, y, factor)
        prior = settle_priors(self.priors, self.shrinkage, design, response, scales)
        linear = Linear(design, response, prior, rows, predictors, y, factor, table.rows.used)
        require_proper(linear)
        return RegressionTarget(self, table, design, response, linear)

    def restore(self, state: Json, table: Table) -> RegressionTarget:
        design, rows = Design.from_json(state["design"]), table.frame
        response = Response.of(self, design.outcome_name, tuple(state["classes"]))
        linear = Linear(
            design,
            response,
            LinearPrior.from_json(state["prior"]),
            rows,
            design.matrix(rows),
            response.encode(design.outcome(rows), rows),
            None if state["factor"] is None else np.array(state["factor"], dtype=float),
            table.rows.used,
        )
        return RegressionTarget(self, table, design, response, linear)


class Regression(_LinearModel):
    """A regression by formula, such as `Regression("y ~ dose + (1 | site)", family="poisson")`.

    With `conjugate=True`, the sds of normal priors are multiples of sigma.
    """

    kind: ClassVar[str] = "regression"
    conjugate: bool = False

    @property
    def shrinkage(self) -> Shrinkage:
        return Shrinkage(conjugate=self.conjugate)


class Ridge(_LinearModel):
    """Normal priors on the coefficients: stated, of sd σ/√penalty, or with a learned scale."""

    kind: ClassVar[str] = "ridge"
    penalty: PositiveFloat | None = None

    @property
    def shrinkage(self) -> Shrinkage:
        return Shrinkage("Normal", self.penalty)


class Lasso(_LinearModel):
    """Laplace priors on the coefficients: stated, of scale 2σ²/penalty, or with a learned scale."""

    kind: ClassVar[str] = "lasso"
    penalty: PositiveFloat | None = None

    @property
    def shrinkage(self) -> Shrinkage:
        return Shrinkage("Laplace", self.penalty)


def _measure(
    design: Design,
    response: Response,
    table: Table,
    predictors: Array,
    y: Array,
    factor: Array | None,
) -> Scales:
    rows, count = table.frame, table.rows.used
    if factor is None:
        factor = np.column_stack([np.ones(count), predictors, y - response.offsets(rows)])
    means, spreads = column_scales(factor, count, design.has_intercept)
    centre, unit = float(means[-1]), float(spreads[-1])
    means, spreads = means[:-1], spreads[:-1]
    if response.family.link != "identity":
        centre, unit = response.centre(y, rows), 1.0
        # A rare indicator has a tiny sd, which would allow it absurd odds or rate ratios.
        low, high = predictors.min(axis=0), predictors.max(axis=0)
        indicator = ((predictors == low) | (predictors == high)).all(axis=0) & (low < high)
        spreads = np.where(indicator, high - low, spreads)
    return Scales(count, means, spreads, centre, unit, _slope_spreads(design, rows))


def _slope_spreads(design: Design, rows: pd.DataFrame) -> dict[str, float]:
    spreads = {}
    for group in design.groups:
        for label, column in zip(group_sd_labels(group), group.matrix(rows).T, strict=True):
            spread = float(column.std() if np.ptp(column) else abs(column[0]))
            if spread == 0:
                raise InputError(f"The group effect {label!r} is zero in every row. Remove it.")
            spreads[f"group_sd[{label}]"] = spread
    return spreads
