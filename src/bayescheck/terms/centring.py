"""The centred columns on which default priors are placed.

Moving a variable's origin adds to each product or power that holds it some multiple of the lower
terms: (x + c)·z = x·z + c·z. So a column is centred by taking out its least-squares fit on those
terms, which for a plain term is its mean. What is left is the same from any origin, and only
changes by a factor with any unit.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from graphlib import TopologicalSorter
from itertools import groupby, product

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array, Json
from bayescheck.data import Expression
from bayescheck.data.algebra import column_degrees, constant, factors_of
from bayescheck.data.coding import Block, Coding, Factor
from bayescheck.data.evaluation import Learn, Node, evaluate
from bayescheck.errors import InputError

# A spread this small beside a column's size is rounding error.
ROUNDING = 1e-13
# A column must vary by this much of its size for its centred form to have three good digits.
LEAST_VARIATION = 1e-12
# Beside the product of its factors' spreads, a smaller remainder means that lower terms span it.
SPANNED = 1e-7


@dataclass(frozen=True)
class Centring:
    """The centred columns' weights are (I + shear) · coef."""

    means: Array
    """Zero without an intercept."""
    shear: sparse.csr_array
    spreads: Array
    """Of the centred columns; zero for one that has the same value in every row."""
    anchors: Array
    """Without an intercept, the columns of a term that stands in for it, as in `0 + site`."""


@dataclass(frozen=True)
class Centres:
    """What is taken out of the columns of [1, X], and so how their weights mix."""

    means: tuple[float, ...]
    shear: tuple[tuple[int, int, float], ...] = ()
    """Entries by row and column: what a product or a power adds to a lower term's weight."""

    @classmethod
    def none(cls, size: int) -> "Centres":
        return cls((0.0,) * size)

    @classmethod
    def of(cls, columns: Centring, is_default: Sequence[bool], *, has_means: bool) -> "Centres":
        """A weight whose prior is not a default stays the coefficient itself."""
        shear = columns.shear.tocoo()
        entries = zip(shear.row.tolist(), shear.col.tolist(), shear.data.tolist(), strict=True)
        means = (columns.means if has_means else np.zeros_like(columns.means)).tolist()
        return cls(tuple(means), tuple(entry for entry in entries if is_default[entry[0]]))

    @cached_property
    def from_raw(self) -> sparse.csr_array:
        """From the intercept and the coefficients to the weights."""
        size = len(self.means) + 1
        centring = ((-1, column, mean) for column, mean in enumerate(self.means))
        rows, columns, values = np.reshape([*centring, *self.shear], (-1, 3)).T
        places = rows.astype(int) + 1, columns.astype(int) + 1
        return sparse.eye_array(size, format="csr") + sparse.csr_array(
            (values, places), (size, size)
        )

    @cached_property
    def to_raw(self) -> sparse.csr_array:
        """Its inverse. The series ends, since each term shifts only those of lower degree."""
        inverse = power = sparse.eye_array(len(self.means) + 1, format="csr")
        step = inverse - self.from_raw
        while (power := power @ step).count_nonzero():
            inverse = inverse + power
        return inverse

    def applied(self, raw: Array) -> Array:
        """With zeros where lower terms span a column, or rounding would pass for information."""
        whole = np.subtract(raw, raw[:, :1] * np.array([0.0, *self.means]), order="F")
        if self.shear:
            whole[:, 1:] = whole[:, 1:] @ self.to_raw[1:, 1:]
            whole[:, np.linalg.norm(whole, axis=0) <= ROUNDING * np.linalg.norm(raw, axis=0)] = 0
        return whole

    def state(self) -> Json:
        return {"means": self.means, "shear": self.shear}

    @classmethod
    def restore(cls, state: Json) -> "Centres":
        shear = tuple(
            (int(row), int(column), float(value)) for row, column, value in state["shear"]
        )
        order: TopologicalSorter[int] = TopologicalSorter()
        for row, column, _ in shear:
            order.add(column, row)
        # A damaged file with a cycle, which raises here, would make the inverse's series endless.
        order.prepare()
        return cls(tuple(state["means"]), shear)


def centre_columns(
    coding: Coding, matrix: Array, rows: pd.DataFrame, *, has_intercept: bool, linked: bool
) -> Centring:
    """`matrix` is [1, X] or its triangular factor, and `rows` are all the rows or a sample.

    With `linked`, a two-valued factor counts by its range: a rare indicator has a tiny sd, which
    would allow it absurd odds or rate ratios.
    """
    ones, raw = matrix[:, 0], matrix[:, 1:]
    count, size = float(ones @ ones), raw.shape[1]
    means = ones @ raw / count if has_intercept else np.zeros(size)
    centred = raw - np.outer(ones, means)
    sizes = _root_mean_squares(raw, count)
    anchors = np.array([], int) if has_intercept else _anchors(coding, ones, raw)
    spreads = _root_mean_squares(centred, count)
    is_constant = spreads <= ROUNDING * sizes
    spreads[is_constant], centred[:, is_constant] = 0, 0
    factors_by_column = [parts for block in coding.blocks for parts in _parts(coding, block)]
    measure = cache(lambda expression: _measure(coding.factors[expression], rows))

    def nominal(column: int) -> Array:
        """The product of the factors' sds, then of their steps, and whether all have just two."""
        return np.prod([measure(factor)[at] for factor, at in factors_by_column[column]], axis=0)

    entries: list[tuple[Array, Array, Array]] = []
    for columns, lower in _with_lower_terms(coding, factors_by_column, anchors):
        lower = lower[centred[:, lower].any(axis=0)]
        lengths = np.linalg.norm(centred[:, lower], axis=0)
        fitted = np.linalg.lstsq(centred[:, lower] / lengths, centred[:, columns], rcond=SPANNED)[0]
        fitted /= lengths[:, None]
        centred[:, columns] -= centred[:, lower] @ fitted
        entries.append(
            (np.repeat(lower, len(columns)), np.tile(columns, len(lower)), fitted.ravel())
        )
        for column, left in zip(
            columns, _root_mean_squares(centred[:, columns], count), strict=True
        ):
            usual = nominal(column)[0]
            _require_variation(coding.labels[column], usual, sizes[column])
            spanned = left <= SPANNED * usual + ROUNDING * sizes[column]
            spreads[column] = usual if spanned else left
            centred[:, column] *= not spanned
    for column in np.flatnonzero(spreads).tolist() if linked else ():
        usual, step, two_valued = nominal(column)
        if usual > 0:
            spreads[column] = step if two_valued else spreads[column] * step / usual
    lowers, uppers, weights = (
        map(np.concatenate, zip(*entries, strict=True)) if entries else [[]] * 3
    )
    shear = sparse.csr_array((weights, (lowers, uppers)), shape=(size, size), dtype=float)
    return Centring(means, shear, spreads, anchors)


def _root_mean_squares(columns: Array, count: float) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns) / count)


def _anchors(coding: Coding, ones: Array, raw: Array) -> Array:
    for _, run in groupby(range(raw.shape[1]), coding.term_of.__getitem__):
        columns = np.array(list(run))
        if np.linalg.norm(raw[:, columns].sum(axis=1) - ones) < 1e-9 * np.linalg.norm(ones):
            return columns
    return np.array([], int)


type Parts = tuple[tuple[Expression, int], ...]
"""A column as a product: each factor's expression, and which of its columns."""


def _parts(coding: Coding, block: Block) -> Iterator[Parts]:
    return product(
        *(
            [(factor, at) for at in range(reduced, coding.factors[factor].width(False))]
            for factor, reduced in block
        )
    )


def _with_lower_terms(
    coding: Coding, factors_by_column: list[Parts], anchors: Array
) -> Iterator[tuple[Array, Array]]:
    """Columns of one degree in every variable, with those of the degrees below. Lowest first."""

    @cache
    def by_column(expression: Expression) -> list[Counter[Node]]:
        factor = coding.factors[expression]
        if factor.levels is None:
            return column_degrees(factor)
        return [Counter([factor.expression.node])] * len(factor.levels)

    alike: dict[frozenset[tuple[Node, int]], list[int]] = {}
    for column in np.setdiff1d(np.arange(len(factors_by_column)), anchors).tolist():
        own: Counter[Node] = sum(
            (by_column(f)[at] for f, at in factors_by_column[column]), Counter()
        )
        alike.setdefault(frozenset(own.items()), []).append(column)
    holding: dict[Node | None, list[dict[Node, int]]] = {}
    for degrees in sorted(map(dict, alike), key=lambda degrees: sum(degrees.values())):
        lower = [
            column
            for variable in degrees
            for other in holding.get(variable, ())
            if all(degrees.get(name, 0) >= power for name, power in other.items())
            for column in alike[frozenset(other.items())]
        ]
        # Listing a term under one of its variables is enough to find it.
        holding.setdefault(next(iter(degrees), None), []).append(degrees)
        if lower or len(anchors):
            yield np.array(alike[frozenset(degrees.items())]), np.r_[anchors, lower].astype(int)


def _measure(factor: Factor, rows: pd.DataFrame) -> Array:
    """For each of a factor's columns: its sd, its step, and whether it has just two values.

    A power is measured by its base, since the sd of x² grows with the distance of x from zero.
    """

    def of_product(node: Node) -> Array:
        return np.prod([of_part(part) for part in factors_of(node)], axis=0)

    @cache
    def of_part(node: Node) -> Array:
        if (number := constant(node)) is not None:
            return np.array([abs(number), abs(number), 1.0])
        return _spread(evaluate(node, rows, factor.states, factor.expression.label))

    node = factor.expression.node
    if factor.levels is None and factor.basis_size is None:
        return of_product(node)[None]
    if isinstance(node, Learn) and dict(node.options).get("raw"):
        return of_product(node.input) ** np.arange(1, factor.width(False) + 1)[:, None]
    return np.array([_spread(column) for column in factor.columns(rows)])


def _spread(values: Array) -> Array:
    values = np.asarray(values, float)
    low, high = values.min(), values.max()
    two_valued = low < high and ((values == low) | (values == high)).all()
    sd = values.std() if low < high else 0.0
    return np.array([sd, high - low if two_valued else sd, two_valued])


def _require_variation(label: str, usual: float, size: float) -> None:
    if 0 < usual < LEAST_VARIATION * size:
        raise InputError(
            f"The values of {label} are so far from zero, beside their spread, that rounding hides "
            "what it adds to the lower terms. Write it with center() or poly(), as in "
            "I(center(x)**2)."
        )
