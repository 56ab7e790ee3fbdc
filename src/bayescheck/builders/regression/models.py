"""The declarations `Regression`, `Ridge` and `Lasso`."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from bayescheck.builders.regression.centring import ROUNDING, centre_columns
from bayescheck.builders.regression.defaults import (
    Scales,
    Shrinkage,
    group_sd_labels,
    settle_priors,
)
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.prior import LinearPrior
from bayescheck.builders.regression.propriety import require_proper
from bayescheck.builders.regression.target import RegressionTarget
from bayescheck.builders.response import FormulaModel, Response, find_classes
from bayescheck.core.arrays import Array, Json
from bayescheck.core.priors import HORSESHOE
from bayescheck.data import Design, Table, TableLike, parse_formula, stream_regression
from bayescheck.errors import InputError
from bayescheck.families import FAMILIES


class _LinearModel(FormulaModel):
    @property
    def shrinkage(self) -> Shrinkage:
        raise NotImplementedError

    def bind(self, data: TableLike | None = None) -> RegressionTarget:
        source = self.source(data)
        formula = parse_formula(self.formula_for(source))
        factor = None
        if source.is_large and self.family == "normal" and not (self.offset or formula.groups):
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
        is_horseshoe = "coef" in self.priors and self.priors["coef"].name == HORSESHOE
        shrinks = is_horseshoe or self.shrinkage.distribution is not None
        scales = _measure(design, response, table, predictors, y, factor, shrinks)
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
    shrinks: bool,
) -> Scales:
    rows, count = table.frame, table.rows.used
    if factor is None:
        factor = np.column_stack([np.ones(count), predictors, y - response.offsets(rows)])
    linked = response.family.link.name != "identity"
    columns = centre_columns(design, factor[:, :-1], rows, linked=linked)
    if shrinks and len(columns.anchors) == len(design.labels):
        # With nothing else in the formula, the levels themselves are what is to be shrunk.
        columns = replace(columns, anchors=columns.anchors[:0])
    slopes = _slope_spreads(design, rows)
    if linked:
        centres = response.centres(y, rows)
        centre, noise = float(centres.mean()), response.noise(centres, rows[:: count // 1000 + 1])
        return Scales(
            count, columns, centre, 1.0, float(np.abs(centres - centre).max()), noise, slopes
        )
    ones, outcome = factor[:, 0], factor[:, -1]
    centre = float(ones @ outcome / count) if design.has_intercept or len(columns.anchors) else 0.0
    unit = float(np.linalg.norm(outcome - centre * ones)) / count**0.5
    unit = unit if unit > ROUNDING * abs(centre) else 0.0
    return Scales(count, columns, centre, unit, 0.0, unit, slopes)


def _slope_spreads(design: Design, rows: pd.DataFrame) -> dict[str, float]:
    spreads = {}
    for group in design.groups:
        for label, column in zip(group_sd_labels(group), group.matrix(rows).T, strict=True):
            spread = float(column.std() if np.ptp(column) else abs(column[0]))
            if spread == 0:
                raise InputError(f"The group effect {label!r} is zero in every row. Remove it.")
            spreads[f"group_sd[{label}]"] = spread
    return spreads
