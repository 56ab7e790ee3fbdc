"""Where an experiment may be run: the unit cube, laid over the inputs as the model sees them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Transformed
from bayescheck.core.model import DeclaredTarget
from bayescheck.data.evaluation import as_numbers
from bayescheck.data.steps import EPOCH
from bayescheck.errors import InputError
from bayescheck.predict.band import typical_row
from bayescheck.predict.settings import has_levels, input_column, levels_of, typed, with_each

# Shares of a range at which a transform is tabulated: even ones, and ever nearer to each end.
_NEAR = np.geomspace(1e-18, 1, 1000)
TABULATED = np.unique(np.r_[np.linspace(0, 1, 200), _NEAR, 1 - _NEAR])


class Side(ABC):
    """One input, against a share from 0 to 1."""

    is_discrete: bool

    @abstractmethod
    def values(self, shares: Array) -> pd.Series: ...

    @abstractmethod
    def places(self, values: pd.Series) -> Array:
        """Their shares; or if it is discrete, numbers that differ by 1 or more."""


@dataclass(frozen=True, eq=False)
class Labels(Side):
    choices: pd.Series
    is_discrete = True

    def values(self, shares: Array) -> pd.Series:
        count = len(self.choices)
        return self.choices.iloc[np.minimum(shares * count, count - 1).astype(int)]

    def places(self, values: pd.Series) -> Array:
        return pd.Index(self.choices.unique().astype(str)).get_indexer(values.astype(str))


@dataclass(frozen=True, eq=False)
class Range(Side):
    """Numbers, or dates as their days."""

    numbers: Array
    shares: Array
    is_discrete: bool
    is_date: bool

    @classmethod
    def of(cls, target: DeclaredTarget, ends: pd.Series, *, is_whole: bool) -> Self:
        (low, high), is_date = as_numbers(ends), ends.dtype.kind == "M"
        if is_whole := is_whole and bool(np.ceil(low) <= np.floor(high)):
            low, high = np.ceil(low), np.floor(high)
        numbers = np.unique(np.r_[np.minimum(low + (high - low) * TABULATED, high), high])
        plain = cls(numbers, (numbers - low) / ((high - low) or 1), False, is_date)
        rows = with_each(typical_row(target), plain.values(plain.shares).rename(ends.name))
        for name, seen in target.variables_at(rows) if isinstance(target, Transformed) else ():
            with np.errstate(all="ignore"):
                shares = (seen - seen[0]) / (seen[-1] - seen[0])
            is_monotone = (np.diff(shares) >= 0).all() and 2 * len(np.unique(shares)) > len(shares)
            if name == ends.name and is_monotone and not np.allclose(shares, plain.shares):
                return cls(numbers, shares, is_whole, is_date)
        return cls(numbers, plain.shares, is_whole, is_date)

    def values(self, shares: Array) -> pd.Series:
        numbers = np.interp(shares, self.shares, self.numbers)
        numbers = numbers.round() if self.is_discrete else numbers
        return pd.Series(EPOCH + pd.to_timedelta(numbers, "D") if self.is_date else numbers)

    def places(self, values: pd.Series) -> Array:
        numbers = as_numbers(values)
        return numbers if self.is_discrete else np.interp(numbers, self.numbers, self.shares, -1, 2)


@dataclass(frozen=True, eq=False)
class Box:
    sides: Mapping[str, Side]
    held: Mapping[str, pd.Series]
    """Inputs, such as an exposure, that are no part of the choice."""

    @classmethod
    def of(
        cls,
        target: DeclaredTarget,
        bounds: Mapping[str, Sequence[object]],
        continuous: Collection[str],
    ) -> Self:
        aside = getattr(target.model, "side_columns", ())
        names = [name for name in target.inputs if name not in aside or name in bounds]
        if not names:
            raise InputError("The model has no predictors, so there is no experiment to choose.")
        sides: dict[str, Side] = {}
        for name in dict.fromkeys([*names, *bounds, *continuous]):
            column = input_column(target, name)
            ends = _ends(target, column, bounds)
            if has_levels(column):
                sides[name] = Labels(ends)
            else:
                is_whole = name not in continuous and not (as_numbers(column) % 1).any()
                sides[name] = Range.of(target, ends, is_whole=is_whole)
        others = {name: input_column(target, name) for name in target.inputs if name not in sides}
        return cls(sides, {name: c.sort_values().iloc[[len(c) // 2]] for name, c in others.items()})

    def rows(self, unit: Array) -> pd.DataFrame:
        pairs = zip(self.sides.items(), unit.T, strict=True)
        chosen = {name: side.values(shares).array for (name, side), shares in pairs}
        return self.completed(pd.DataFrame(chosen))

    def completed(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{name: one.repeat(len(rows)).array for name, one in self.held.items()})

    def places(self, rows: pd.DataFrame, nearest: float) -> Array:
        """Coordinates in which two rows are the same experiment if each differs by less than 1."""
        return np.column_stack(
            [
                side.places(rows[name]) / (0.5 if side.is_discrete else nearest)
                for name, side in self.sides.items()
            ]
        )

    def shown(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The chosen inputs, with whole numbers as integers."""
        ranges = ((name, side) for name, side in self.sides.items() if isinstance(side, Range))
        whole = [
            n for n, s in ranges if s.is_discrete and not s.is_date and abs(s.numbers).max() < 2**53
        ]
        return rows[list(self.sides)].astype(dict.fromkeys(whole, "int64"))


def _ends(
    target: DeclaredTarget, column: pd.Series, bounds: Mapping[str, Sequence[object]]
) -> pd.Series:
    """An input's lower and upper bound, or its labels."""
    if (name := str(column.name)) not in bounds:
        return levels_of(column) if has_levels(column) else column.agg(["min", "max"])
    stated = bounds[name]
    listed = [stated] if isinstance(stated, str) or not np.iterable(stated) else list(stated)
    given = typed(target, name, listed)
    if has_levels(column):
        return given
    if len(given) > 2 or given.iloc[0] > given.iloc[-1]:
        raise InputError(
            f"The bounds of {name!r} are a lower and then an upper one, or one value to hold it "
            f"at, not {stated!r}."
        )
    return given.iloc[[0, -1]]
