"""Continuing a series past its last row."""

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.model import DeclaredTarget
from bayescheck.data.steps import DAY, by_working_days, day_of_month, even_step, last_day
from bayescheck.errors import InputError, listing

LONGEST_HORIZON, MOST_ROWS = 100_000, 1_000_000


def future_rows(target: DeclaredTarget, count: int) -> pd.DataFrame:
    """The next `count` values of the model's one input, at the step that its rows keep.

    Rows may be missing. Dates follow the calendar: months, quarters, years and working days. With
    groups or several series, there is a block of rows for each.
    """
    if not isinstance(count, int | np.integer) or not 1 <= count <= LONGEST_HORIZON:
        raise InputError(
            f"The horizon must be a whole number from 1 to {LONGEST_HORIZON:,}, not {count!r}."
        )
    needed = [name for name in target.inputs if name not in target.optional_inputs]
    groups = [name for name in needed if name in target.open_inputs and len(needed) > 1]
    needed = [name for name in needed if name not in groups] or needed
    if len(needed) != 1:
        raise InputError(
            f"A horizon continues one input, but the model reads {listing(needed) or 'none'}. "
            "Give the future rows as a table."
        )
    [name] = needed
    column = target.table.frame[name].dropna()
    if target.table.rows.used > len(target.table.frame):
        raise InputError("The table was streamed, so its last row is not kept. Give future rows.")
    future = None
    if column.dtype.kind in "Mf" and len(seen := np.unique(column.to_numpy())) > 1:
        continued = _dates if column.dtype.kind == "M" else _numbers
        future = continued(seen, np.arange(1, count + 1))
    if future is None:
        raise InputError(
            f"The input {name!r} does not move in even steps, so it has no next value. Give the "
            "future rows as a table."
        )
    if not groups:
        return pd.DataFrame({name: future})
    series = target.table.frame[groups].drop_duplicates().sort_values(groups)
    if len(series) * count > MOST_ROWS:
        raise InputError(
            f"{count:,} steps for each of {len(series):,} groups pass the limit of {MOST_ROWS:,} "
            "rows. Shorten the horizon, or give the future rows as a table."
        )
    return series.merge(pd.DataFrame({name: future}), "cross")


def _numbers(seen: Array, ahead: Array) -> Array | None:
    step = even_step(seen)
    return None if step is None else seen[-1] + step * ahead


def _dates(seen: Array, ahead: Array) -> Array | None:
    days, months = seen.astype("datetime64[D]"), seen.astype("datetime64[M]")
    clock = seen - days
    if (clock == clock[0]).all():
        if (day := day_of_month(days)) is not None:
            if (step := even_step(months.astype(float))) is None:
                return None
            future = months[-1] + (round(step) * ahead).astype("timedelta64[M]")
            return np.minimum(future.astype(days.dtype) + day, last_day(future)) + clock[0]
        if by_working_days(days):
            return np.busday_offset(days[-1], ahead) + clock[0]
    unit = np.diff(seen).min()
    if (step := even_step((seen - seen[0]) / unit)) is None:
        return None
    if step * ahead[-1] * (unit / DAY) > 1e6:
        raise InputError("The horizon reaches past any date that can be written. Shorten it.")
    return seen[-1] + unit * (step * ahead)
