"""What a Gaussian process reads of a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.data.coding import Coding, Factor, level_codes
from bayescheck.data.formula import Term


@dataclass(frozen=True, eq=False)
class Inputs:
    """The numeric columns, and then one number for each column of labels.

    A kernel asks only whether two such numbers are equal. They count the labels in the order that
    the rows first show them, so that not even the choice of inducing points depends on a name.
    """

    numbers: Coding
    orders: Mapping[str, Sequence[str]]

    @classmethod
    def settle(cls, coding: Coding, rows: pd.DataFrame) -> Self:
        factors = (coding.factors[factor] for block in coding.blocks for factor, _ in block)
        orders = {
            f.expression.label: list(dict.fromkeys([*rows[f.expression.label].unique(), *f.levels]))
            for f in factors
            if f.levels is not None
        }
        return cls.of(coding, orders)

    @classmethod
    def of(cls, coding: Coding, orders: Mapping[str, Sequence[str]]) -> Self:
        """A kernel already multiplies its inputs, so a product with labels gives its factors."""
        if not orders:
            return cls(coding, orders)
        terms: list[Term] = []
        for block in coding.blocks:
            numeric = tuple(factor for factor, _ in block if coding.factors[factor].levels is None)
            terms += [numeric] if len(numeric) == len(block) else [(own,) for own in numeric]
        return cls(Coding.of(terms, coding.factors), orders)

    @cached_property
    def _labelled(self) -> list[Factor]:
        factors = (f for f in self.numbers.factors.values() if f.levels is not None)
        by_name = {factor.expression.label: factor for factor in factors}
        return [by_name[name] for name in self.orders]

    @property
    def labels(self) -> tuple[str, ...]:
        return *self.numbers.labels, *self.orders

    @property
    def term_of(self) -> tuple[str, ...]:
        return *self.numbers.term_of, *self.orders

    @property
    def input_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.numbers.input_columns, *self.orders)))

    @property
    def of_labels(self) -> tuple[int, ...]:
        return tuple(range(len(self.numbers.labels), len(self.labels)))

    def matrix(self, rows: pd.DataFrame) -> Array:
        columns = [self.numbers.matrix(rows)]
        for factor, (name, order) in zip(self._labelled, self.orders.items(), strict=True):
            codes = level_codes(rows[name], order)
            # This refuses any label that the model does not know.
            factor.columns(rows[codes >= len(order)][:1])
            columns.append(np.where(codes < 0, np.nan, codes)[:, None])
        return np.hstack(columns)
