"""One call to s(): a trend that is not penalised, and the largest ways in which a curve can bend.

The bends are orthogonal to the trend over the rows, and scaled so that standard normal weights on
all of them would give a mean square of 1 there. So the sd of the weights means the same whichever
number of them is kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg

from bayescheck.core.arrays import Array, Json
from bayescheck.core.layout import evenly
from bayescheck.data import limits
from bayescheck.data.coding import allocate
from bayescheck.data.design import Curve
from bayescheck.data.steps import duration_days
from bayescheck.errors import InputError
from bayescheck.terms.basis import Basis
from bayescheck.terms.gp.inducing import covering
from bayescheck.terms.smooth.features import Columns, Cubic, Cyclic, Features, ThinPlate

KINDS = {kind.__name__: kind for kind in (Cubic, Cyclic, ThinPlate)}
MOST_LEVELS, TYPICAL_ROWS = 100, 1000
# Beside the largest, a bend with a smaller mean square is rounding error.
ROUNDING = 1e-14
# Of a trend with a root mean square of 1, less than this is not worth a weight of its own.
SPANNED = 1e-6


@dataclass(frozen=True, eq=False)
class Spline(Basis):
    """Its columns are the trends that no other term holds, and then each level's bends."""

    curve: Curve
    features: Features
    origin: Array
    units: Array
    by_unit: float
    """The root mean square of a numeric `by`."""
    fitted_trend: Array
    """What is taken out of each feature, as weights of the trend."""
    spread: float
    """The features' root mean square, without it."""
    bends: Array
    """(features, bends), orthonormal."""
    trends: Array
    """(levels × the trend's functions, columns)."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.curve.call.label

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.curve.input_columns

    @classmethod
    def settle(cls, curve: Curve, rows: pd.DataFrame, others: Sequence[Array]) -> Self:
        """`others` are columns of the other terms, which its trend must not repeat."""
        raw, label, period = curve.coding.matrix(rows), curve.call.label, _period(curve, rows)
        _require_numbers(curve, raw, has_period=period is not None)
        origin, units = raw.mean(axis=0), raw.std(axis=0) if period is None else np.array([period])
        kind = Cyclic if period else (Cubic, ThinPlate)[raw.shape[1] - 1]
        points = _standardised(raw, origin, units, kind)
        distinct = np.unique(points.round(12), axis=0)
        trend = kind(distinct).trend(distinct)
        if len(distinct) <= trend.shape[1] or np.linalg.matrix_rank(trend, 1e-9) < trend.shape[1]:
            within = " within its period" * bool(period)
            raise InputError(
                f"{label} has too few distinct values{within} to show a curve, or inputs that lie "
                "on a line. Write it as an ordinary term."
            )
        features, typical = kind.over(distinct), _typical(points)
        whole, trend = features.mixed(np.eye(features.size))(typical), features.trend(typical)
        fitted = np.linalg.lstsq(trend, whole)[0].copy()
        spread = float(np.linalg.norm(whole - trend @ fitted)) / len(typical) ** 0.5
        none = np.empty((features.size, 0))
        spline = cls(curve, features, origin, units, 1.0, fitted, spread, none, none)
        shares = spline.shares(rows)
        if shares.shape[1] > MOST_LEVELS or not shares.any():
            raise InputError(
                f"In {label}, `by` takes up to {MOST_LEVELS} labels, or a number that is not zero "
                "in every row. For many subjects, use group terms or ar1()."
            )
        spline = replace(spline, by_unit=float(np.linalg.norm(shares)) / len(rows) ** 0.5)
        spline = replace(spline, trends=_unspanned(spline._all_trends(rows), others))
        count = min(features.first_size, max(len(rows) // (4 * spline.levels), 4))
        return spline.with_bends(spline.all_bends(rows)[:, :count])

    def points(self, rows: pd.DataFrame) -> Array:
        raw = self.curve.coding.matrix(rows)
        return _standardised(raw, self.origin, self.units, type(self.features))

    def shares(self, rows: pd.DataFrame) -> Array:
        """(rows, levels): what multiplies each level's curve."""
        by = self.curve.by
        return np.ones((len(rows), 1)) if by is None else by.columns(rows).T / self.by_unit

    @property
    def levels(self) -> int:
        return 1 if self.curve.by is None else self.curve.by.width(False)

    @property
    def size(self) -> int:
        return self.trends.shape[1] + self.levels * self.bends.shape[1]

    @property
    def most_bends(self) -> int:
        """A third of the features are kept back, to check the others with."""
        return min(2 * self.features.most_knots // 3, limits.DESIGN_COLUMNS // 4 // self.levels)

    def with_bends(self, bends: Array) -> Self:
        return replace(self, bends=bends.copy())

    def cover(self, rows: pd.DataFrame) -> Array:
        """Points that stand for the rows, and also for any gaps between them."""
        return np.vstack([_typical(self.points(rows)), self.features.cover])

    def all_bends(self, rows: pd.DataFrame) -> Array:
        """Every one, the largest first."""
        whole = self.bent(np.eye(self.features.size))(self.cover(rows))
        squares, vectors = np.linalg.eigh(whole.T @ whole)
        return vectors[:, squares > ROUNDING * squares[-1]][:, ::-1]

    def bent(self, bends: Array) -> Columns:
        """The function that gives these bends at standardised points."""
        mixed, fitted = (
            self.features.mixed(bends / self.spread),
            self.fitted_trend @ bends / self.spread,
        )
        return lambda points: mixed(points) - self.features.trend(points) @ fitted

    def kept(self, points: Array) -> Array:
        return self.bent(self.bends)(points)

    def _all_trends(self, rows: pd.DataFrame) -> Array:
        trend = self.features.trend(self.points(rows))
        return (self.shares(rows)[:, :, None] * trend[:, None]).reshape(len(rows), -1)

    def trend_columns(self, rows: pd.DataFrame) -> Array:
        return self._all_trends(rows) @ self.trends

    def columns(self, rows: pd.DataFrame) -> Array:
        columns, start = allocate(len(rows), self.size), self.trends.shape[1]
        columns[:, :start], bends = self.trend_columns(rows), self.kept(self.points(rows))
        for share in self.shares(rows).T:
            columns[:, start : (start := start + bends.shape[1])] = share[:, None] * bends
        return columns

    def to_json(self) -> Json:
        plain = {key: np.asarray(getattr(self, key)).tolist() for key in _STORED}
        return plain | {"kind": type(self.features).__name__, "knots": self.features.knots.tolist()}

    @classmethod
    def from_json(cls, stored: Json, curve: Curve) -> Self:
        features = KINDS[stored["kind"]](np.array(stored["knots"], float))
        numbers: Json = {key: np.array(stored[key], float)[()] for key in _STORED}
        return cls(curve, features, **numbers)


_STORED = ("origin", "units", "by_unit", "fitted_trend", "spread", "bends", "trends")


def _standardised(raw: Array, origin: Array, units: Array, kind: type[Features]) -> Array:
    points = (raw - origin) / units
    return points % 1 if kind is Cyclic else points


def _typical(points: Array) -> Array:
    """All the rows, or else evenly ranked ones and each isolated one, whatever their order."""
    points = points[np.lexsort(points.T[::-1])]
    if len(points) <= 4 * TYPICAL_ROWS:
        return points
    return points[np.union1d(evenly(len(points), 3 * TYPICAL_ROWS), covering(points, 30))]


def _unspanned(trends: Array, others: Sequence[Array]) -> Array:
    """An orthonormal basis of the weights, without those whose trend the other columns can make."""
    left = trends
    if (known := np.hstack([trends[:, :0], *others])).size:
        known = known / np.maximum(np.linalg.norm(known, axis=0), np.finfo(float).tiny)
        left = trends - known @ linalg.lstsq(known, trends, lapack_driver="gelsy")[0]
    squares, vectors = np.linalg.eigh(left.T @ left / len(left))
    # A level with no rows is spanned too, but keeps its trend, which only the prior then sets.
    is_unseen = np.mean((trends @ vectors) ** 2, axis=0) < SPANNED**2
    return vectors[:, (squares > SPANNED**2) | is_unseen].copy()


def _period(curve: Curve, rows: pd.DataFrame) -> float | None:
    if (stated := dict(curve.call.options).get("period")) is None:
        return None
    period = (
        duration_days(stated) if isinstance(stated, str) and curve.is_over_dates(rows) else stated
    )
    if not (isinstance(period, float) and 0 < period < np.inf):
        raise InputError(
            f"The period of {curve.call.label} must be a positive number in the input's unit, or "
            "for dates a duration such as '7 days' or '1 year'."
        )
    return period


def _require_numbers(curve: Curve, raw: Array, *, has_period: bool) -> None:
    label, factors = curve.call.label, [curve.coding.factors[f] for f in curve.call.inputs]
    for factor in factors:
        if factor.levels is not None or factor.basis_size:
            name = factor.expression.label
            raise InputError(
                f"In {label}, {name} must be one number a row. For a curve for each label, write "
                "s(x, by=label)."
            )
    if curve.by is not None and curve.by.basis_size:
        raise InputError(f"In {label}, `by` must be a column of labels or one number a row.")
    if len(factors) > 2 - has_period:
        raise InputError(
            f"s() takes one input or two, and with a period just one, so not {label}. Use gp()."
        )
    for factor, values in zip(factors, raw.T, strict=True):
        if not np.ptp(values):
            raise InputError(
                f"In {label}, {factor.expression.label} has the same value in every row. Remove it."
            )
