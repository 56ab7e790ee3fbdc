"""Setting an input to chosen values: which inputs there are, and what values suit them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayescheck.core.model import DeclaredTarget
from bayescheck.data import new_rows
from bayescheck.errors import InputError, unknown


def input_column(target: DeclaredTarget, name: str) -> pd.Series:
    """The training values of an input."""
    if all(counts_trials(target, each) for each in target.inputs):
        raise InputError(f"The model has no predictors, so nothing varies with {name!r}.")
    if name not in target.inputs:
        raise unknown("predictor", str(name), target.inputs)
    return target.table.frame[name].dropna()


def counts_trials(target: DeclaredTarget, name: str) -> bool:
    """Whether an input only gives a row's trials, or its standard error or a limit."""
    return name in target.optional_inputs and (target.family.has_trials or bool(target.keywords))


def has_levels(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def levels_of(column: pd.Series) -> pd.Series:
    return pd.Series(column.cat.categories, dtype=column.dtype, name=column.name)


def evenly(column: pd.Series, count: int) -> pd.Series:
    """Numbers or dates at equal steps over the column's range."""
    low, high = column.min(), column.max()
    if column.dtype.kind == "M":
        return pd.Series(pd.date_range(low, high, periods=count), name=column.name)
    return pd.Series(np.linspace(low, high, count), name=column.name)


def typed(target: DeclaredTarget, name: str, values: Sequence[object]) -> pd.Series:
    """A user's values for an input, read as a column of new rows would be."""
    if not len(values):
        raise InputError(f"Give at least one value for {name!r}.")
    chunks = new_rows({name: list(values)}, target.table.schema, [name])
    column = pd.concat(list(chunks))[name]
    if column.isna().any():
        raise InputError(f"A value given for {name!r} is blank or missing.")
    return column


def with_each(rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """All the rows with the first value in its column, then all with the second, and so on."""
    stacked = rows.iloc[np.tile(np.arange(len(rows)), len(values))].copy()
    stacked[values.name] = values.repeat(len(rows)).array
    return stacked


def spelled(value: object, digits: int = 10) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
