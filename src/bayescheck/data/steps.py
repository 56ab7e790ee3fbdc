"""The step that a column of times keeps. Dates follow the calendar."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

# A value may be this share of a step off the grid, as 1958.08 is for a month.
ROUNDING = 0.1
# With fewer of the steps filled than this, an even grid is a coincidence of rounding.
LEAST_FILLED = 0.3
DAY = np.timedelta64(1, "D")
WANDER = 4 * DAY
MONTH, WORKING_DAY, PLAIN_DAY = "month", "working day", "day"
EPOCH = np.datetime64("1970-01-01")
# pandas has no duration for these, since the calendar's vary. A period is their average.
DAYS_IN = {"year": 365.25, "quarter": 365.25 / 4, "month": 365.25 / 12, "week": 7.0}


def duration_days(duration: str) -> float:
    """Zero if the text is no duration."""
    count, _, unit = duration.strip().rpartition(" ")
    try:
        if (days := DAYS_IN.get(unit.lower().removesuffix("s"))) is not None:
            return float(count or 1) * days
        # pandas would take a bare number for nanoseconds.
        return pd.Timedelta(duration) / pd.Timedelta(days=1) if unit[-1:].isalpha() else 0.0
    except (ValueError, OverflowError):
        return 0.0


def even_step(values: np.ndarray) -> float | None:
    """The step of the even grid that the sorted values lie on, if there is one."""
    gaps = np.diff(values)
    steps = np.round(gaps / np.median(gaps[gaps < 1.5 * gaps.min()]))
    places = np.append(0, np.cumsum(steps))
    step = float((values[-1] - values[0]) / places[-1])
    on_grid = np.abs(values - values[0] - step * places).max() <= ROUNDING * step
    return step if on_grid and np.mean(steps == 1) >= LEAST_FILLED else None


def day_of_month(days: np.ndarray) -> np.timedelta64 | None:
    """How far into its month each of the distinct dates lies, if the series goes by months."""
    months = days.astype("datetime64[M]")
    day, short_of_end = days - months.astype(days.dtype), last_day(months) - days
    if len(np.unique(months)) < len(months):
        return None
    if short_of_end.any() and ((day == day.max()) | (short_of_end == 0 * DAY)).all():
        return day.max()
    # Mid-month dates and first or last working days wander a little. Every fourth week drifts.
    is_even = len(np.unique(np.diff(days))) == 1
    if not short_of_end.any() or (short_of_end.max() <= WANDER and not is_even):
        return 30 * DAY
    return np.sort(day)[len(day) // 2] if np.ptp(day) <= WANDER and not is_even else None


def last_day(months: np.ndarray) -> np.ndarray:
    return (months + np.timedelta64(1, "M")).astype("datetime64[D]") - DAY


def by_working_days(days: np.ndarray) -> bool:
    skips_weekends = np.is_busday(days).all() and days[-1] - days[0] > 7 * DAY
    return bool(skips_weekends and even_step(np.busday_count(days[0], days).astype(float)) == 1)


@dataclass(frozen=True)
class Clock:
    """From times to steps. A date comes as its days since 1970."""

    unit: str
    """Of the calendar, and empty for numbers."""
    origin: float
    step: float
    is_even: bool
    """Whether the lags within each series are whole steps. If not, a step is the median gap."""

    @classmethod
    def of(cls, times: np.ndarray, series: np.ndarray, *, is_date: bool) -> Self | None:
        """None if no series has two times."""
        unit = _calendar_unit(np.unique(times)) if is_date else ""
        counted = _counted(times, unit)
        points = np.unique(series + 1j * counted)
        gaps = np.diff(points.imag)[np.diff(points.real) == 0]
        # Times that differ only by rounding, as 0.1 + 0.2 and 0.3 do, are one.
        if not len(gaps := gaps[gaps > 1e-12 * np.abs(counted).max()]):
            return None
        # Laid end to end, the series need not share a grid.
        step = even_step(np.append(0, np.cumsum(gaps)))
        if len(distinct := np.unique(counted)) > 1 and step is None:
            shared = even_step(distinct)
            step = shared if shared and np.mean(gaps < 1.5 * shared) >= LEAST_FILLED else None
        return cls(unit, float(counted.min()), step or float(np.median(gaps)), step is not None)

    def steps(self, times: np.ndarray) -> np.ndarray:
        return ((_counted(times, self.unit) - self.origin) / self.step).round(9)

    @property
    def step_text(self) -> str:
        count = f"{self.step:.4g}"
        return f"{count} {self.unit}{'s' * (count != '1')}" if self.unit else count


def _as_days(times: np.ndarray) -> np.ndarray:
    return EPOCH + np.floor(times).astype("timedelta64[D]")


def _calendar_unit(times: np.ndarray) -> str:
    if len(times) < 2 or np.ptp(times % 1) > 1e-6:
        return PLAIN_DAY
    days = _as_days(times)
    if day_of_month(days) is not None:
        return MONTH
    return WORKING_DAY if by_working_days(days) else PLAIN_DAY


def _counted(times: np.ndarray, unit: str) -> np.ndarray:
    if unit == MONTH:
        return _as_days(times).astype("datetime64[M]").astype(float)
    return np.busday_count(EPOCH, _as_days(times)).astype(float) if unit == WORKING_DAY else times
