"""The centred columns on which default priors are placed.

Moving a variable's origin adds to each product or power that holds it some multiple of the lower
terms: (x + c)·z = x·z + c·z. So a column is centred by taking out its least-squares fit on those
terms, which for a plain term is its mean. What is left is the same from any origin, and only
changes by a factor with any unit.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby, product

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.data import Design, Expression
from bayescheck.data.algebra import column_degrees, constant, factors_of
from bayescheck.data.coding import Block, Factor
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


def centre_columns(design: Design, matrix: Array, rows: pd.DataFrame, *, linked: bool) -> Centring:
    """`matrix` is [1, X] or its triangular factor, and `rows` are all the rows or a sample.

    With `linked`, a two-valued factor counts by its range: a rare indicator has a tiny sd, which
    would allow it absurd odds or rate ratios.
    """
    ones, raw = matrix[:, 0], matrix[:, 1:]
    count, size = float(ones @ ones), raw.shape[1]
    means = ones @ raw / count if design.has_intercept else np.zeros(size)
    centred = raw - np.outer(ones, means)
    sizes = _root_mean_squares(raw, count)
    anchors = np.array([], int) if design.has_intercept else _anchors(design, ones, raw)
    spreads = _root_mean_squares(centred, count)
    is_constant = spreads <= ROUNDING * sizes
    spreads[is_constant], centred[:, is_constant] = 0, 0
    factors_by_column = [parts for block in design.coding.blocks for parts in _parts(design, block)]
    measure = cache(lambda expression: _measure(design.coding.factors[expression], rows))

    def nominal(column: int) -> Array:
        """The product of the factors' sds, then of their steps, and whether all have just two."""
        return np.prod([measure(factor)[at] for factor, at in factors_by_column[column]], axis=0)

    entries: list[tuple[Array, Array, Array]] = []
    for columns, lower in _with_lower_terms(design, factors_by_column, anchors):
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
            _require_variation(design.labels[column], usual, sizes[column])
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


def _anchors(design: Design, ones: Array, raw: Array) -> Array:
    for _, run in groupby(range(raw.shape[1]), design.term_of.__getitem__):
        columns = np.array(list(run))
        if np.linalg.norm(raw[:, columns].sum(axis=1) - ones) < 1e-9 * np.linalg.norm(ones):
            return columns
    return np.array([], int)


type Parts = tuple[tuple[Expression, int], ...]
"""A column as a product: each factor's expression, and which of its columns."""


def _parts(design: Design, block: Block) -> Iterator[Parts]:
    return product(
        *(
            [(factor, at) for at in range(reduced, design.coding.factors[factor].width(False))]
            for factor, reduced in block
        )
    )


def _with_lower_terms(
    design: Design, factors_by_column: list[Parts], anchors: Array
) -> Iterator[tuple[Array, Array]]:
    """Columns of one degree in every variable, with those of the degrees below. Lowest first."""

    @cache
    def by_column(expression: Expression) -> list[Counter[Node]]:
        factor = design.coding.factors[expression]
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
