"""Continuing a series past its last row."""

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.model import DeclaredTarget
from bayescheck.errors import InputError, listing

LONGEST_HORIZON = 100_000
# A value may be this share of a step off the grid, as 1958.08 is for a month.
ROUNDING = 0.1
# With fewer of the steps filled than this, an even grid is a coincidence of rounding.
LEAST_FILLED = 0.3
DAY = np.timedelta64(1, "D")
WANDER = 4 * DAY


def future_rows(target: DeclaredTarget, count: int) -> pd.DataFrame:
    """The next `count` values of the model's one input, at the step that its rows keep.

    Rows may be missing. Dates follow the calendar: months, quarters, years and working days.
    """
    if not isinstance(count, int | np.integer) or not 1 <= count <= LONGEST_HORIZON:
        raise InputError(
            f"The horizon must be a whole number from 1 to {LONGEST_HORIZON:,}, not {count!r}."
        )
    needed = [name for name in target.inputs if name not in target.optional_inputs]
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
    return pd.DataFrame({name: future})


def _step(values: Array) -> float | None:
    """The step of the even grid that the sorted values lie on, if there is one."""
    gaps = np.diff(values)
    steps = np.round(gaps / np.median(gaps[gaps < 1.5 * gaps.min()]))
    places = np.append(0, np.cumsum(steps))
    step = float((values[-1] - values[0]) / places[-1])
    on_grid = np.abs(values - values[0] - step * places).max() <= ROUNDING * step
    return step if on_grid and np.mean(steps == 1) >= LEAST_FILLED else None


def _numbers(seen: Array, ahead: Array) -> Array | None:
    step = _step(seen)
    return None if step is None else seen[-1] + step * ahead


def _dates(seen: Array, ahead: Array) -> Array | None:
    days, months = seen.astype("datetime64[D]"), seen.astype("datetime64[M]")
    clock = seen - days
    if (clock == clock[0]).all():
        if (day := _day_of_month(days, months)) is not None:
            if (step := _step(months.astype(float))) is None:
                return None
            future = months[-1] + (round(step) * ahead).astype("timedelta64[M]")
            return np.minimum(future.astype(days.dtype) + day, _last_day(future)) + clock[0]
        skips_weekends = np.is_busday(days).all() and days[-1] - days[0] > 7 * DAY
        if skips_weekends and _step(np.busday_count(days[0], days).astype(float)) == 1:
            return np.busday_offset(days[-1], ahead) + clock[0]
    unit = np.diff(seen).min()
    if (step := _step((seen - seen[0]) / unit)) is None:
        return None
    if step * ahead[-1] * (unit / DAY) > 1e6:
        raise InputError("The horizon reaches past any date that can be written. Shorten it.")
    return seen[-1] + unit * (step * ahead)


def _day_of_month(days: Array, months: Array) -> np.timedelta64 | None:
    """How far into its month each date lies, if the series goes by months."""
    day, short_of_end = days - months.astype(days.dtype), _last_day(months) - days
    if len(np.unique(months)) < len(months):
        return None
    if short_of_end.any() and ((day == day.max()) | (short_of_end == 0 * DAY)).all():
        return day.max()
    # Mid-month dates and first or last working days wander a little. Every fourth week drifts.
    is_even = len(np.unique(np.diff(days))) == 1
    if not short_of_end.any() or (short_of_end.max() <= WANDER and not is_even):
        return 30 * DAY
    return np.sort(day)[len(day) // 2] if np.ptp(day) <= WANDER and not is_even else None


def _last_day(months: Array) -> Array:
    return (months + np.timedelta64(1, "M")).astype("datetime64[D]") - DAY
