"""The features as arrays, and all that the rows say about them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.core.layout import Layout, Variable


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sufficient statistics. Classes run along the last axis."""

    counts: Array
    """(1 + levels, classes): the class's rows, then those with each level of each feature."""
    seen: Array
    """(numbers, classes): how many values there are."""
    means: Array
    squares: Array
    """The sum of squared deviations from `means`."""


@dataclass(frozen=True, eq=False)
class Features:
    """A *cell* is one entry of a (1 + levels, classes) table of probabilities, flattened.

    The table's first row is p(y), and the rest are p(level | y), as in the layout.
    """

    classes: tuple[str, ...]
    levels: Mapping[str, tuple[str, ...]]
    """Of each categorical feature."""
    numbers: tuple[str, ...]

    @cached_property
    def layout(self) -> Layout:
        classes = {"class": self.classes}
        levels = tuple(f"{name}={level}" for name, own in self.levels.items() for level in own)
        variables = (
            Variable("share", classes),
            Variable("chance", {"level": levels} | classes),
            Variable("mu", {"feature": self.numbers} | classes),
            Variable("sigma", {"feature": self.numbers} | classes),
        )
        return Layout(tuple(variable for variable in variables if variable.size))

    @cached_property
    def starts(self) -> Array:
        """Each categorical feature's first row in the table, and then the table's length."""
        return np.cumsum([1, *map(len, self.levels.values())])

    @cached_property
    def simplexes(self) -> list[Array]:
        """Cells that sum to one: the shares, then each feature's chances within each class."""
        cells = np.arange(self.starts[-1] * len(self.classes)).reshape(self.starts[-1], -1)
        blocks = np.split(cells, self.starts[:-1])[1:]
        return [cells[0], *(column for block in blocks for column in block.T)]

    @cached_property
    def simplex_of(self) -> Array:
        """Of each cell."""
        owners = np.repeat(np.arange(len(self.simplexes)), list(map(len, self.simplexes)))
        return owners[np.argsort(np.concatenate(self.simplexes))]

    def totals(self, table: Array) -> Array:
        """In each cell, the sum over its simplex."""
        return np.bincount(self.simplex_of, table.ravel())[self.simplex_of].reshape(table.shape)

    def split(self, values: Array) -> tuple[Array, Array, Array]:
        """The table of probabilities, mu and sigma, each with draws first and classes last."""
        rows = values.reshape(len(values), -1, len(self.classes))
        table, mu, sigma = np.split(rows, self.starts[-1] + np.array([0, len(self.numbers)]), 1)
        return table, mu, sigma

    def codes(self, rows: pd.DataFrame, name: str) -> Array:
        """The place of each row's level; -1 where it is missing."""
        if name not in rows:
            return np.full(len(rows), -1)
        labels = rows[name].astype("category").cat
        places = pd.Index(self.levels[name]).get_indexer(labels.categories)
        return np.append(places, -1)[labels.codes]

    def indicators(self, rows: pd.DataFrame) -> sparse.csr_array:
        """(rows, 1 + levels). A missing feature has no entry, which marginalises it."""
        columns = [np.zeros(len(rows), dtype=int)]
        for name, start in zip(self.levels, self.starts, strict=False):
            codes = self.codes(rows, name)
            columns.append(np.where(codes < 0, -1, start + codes))
        places = np.column_stack(columns)
        present = places >= 0
        ends = np.append(0, present.sum(axis=1).cumsum())
        shape = len(rows), int(self.starts[-1])
        return sparse.csr_array((np.ones(ends[-1]), places[present], ends), shape)

    def measurements(self, rows: pd.DataFrame) -> Array:
        """(rows, numbers), with NaN where one is missing."""
        return rows.reindex(columns=list(self.numbers)).to_numpy(float)

    def statistics(self, rows: pd.DataFrame, y: Array) -> Statistics:
        count, y = len(rows), y.astype(int)
        shape = len(self.classes), count
        members = sparse.csr_array((np.ones(count), (y, np.arange(count))), shape)
        x = self.measurements(rows)
        seen = members @ (~np.isnan(x)).astype(float)
        means = members @ np.nan_to_num(x) / np.maximum(seen, 1)
        squares = members @ np.nan_to_num(x - means[y]) ** 2
        counts = (members @ self.indicators(rows)).toarray()
        return Statistics(counts.T, seen.T, means.T, squares.T)


def logits(log_joint: Array) -> Array:
    """From log p(y, x), with classes last, to each class's log odds against the first."""
    return log_joint[..., 1:] - log_joint[..., :1]
