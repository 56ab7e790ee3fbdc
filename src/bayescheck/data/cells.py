"""Numbers and dates as people write them.

Functions here take stripped text, indexed by row position, with missing cells already removed.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayescheck.errors import InputError

ROWS_NAMED = 5

_GAP = "[ '’\u00a0\u202f\u2009]"
_CURRENCY = "[$€£¥₹]"
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_NUMBER = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{other}]|{_GAP})[0-9]{{3}})+)"
    rf"(?:[{mark}][0-9]*)?{_EXPONENT}|[{mark}][0-9]+{_EXPONENT}|(?i:inf|infinity))"
    for mark, other in (".,", ",.")
}
_WITH_UNIT = r"[<>~≈≤≥]? ?[+-]?[0-9][0-9.,]* ?[^0-9]{0,12}"

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_TIME = (
    r"(?:(?:T|,? +)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?))?)?"
)
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_DAY = "[0-9]{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = (
    rf"[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}{_TIME}|[12][0-9]{{3}}-(?:0[1-9]|1[0-2])"
)
_YEAR_LAST = rf"[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.]{_YEAR}{_TIME}"
_NAMED_MONTH = (
    rf"(?:[A-Z][a-z]+,? )?(?:{_DAY}\.?[- /]?{_MONTH}[- /,]*{_YEAR}|{_MONTH} {_DAY},? [0-9]{{4}})"
    rf"{_TIME}|{_MONTH}[- ][0-9]{{4}}"
)


def name_rows(positions: Iterable[int]) -> str:
    """Name rows, given by position from 0, as a person would count them in a file."""
    numbers = [str(position + 1) for position in positions]
    hidden = len(numbers) - ROWS_NAMED
    listed = ", ".join(numbers[:ROWS_NAMED]) + (f" and {hidden:,} more" if hidden > 0 else "")
    return f"row{'s' * (len(numbers) > 1)} {listed} (counting from 1, below the header)"


def bad_cell(cells: pd.Series, problem: str) -> InputError:
    """The error for the first of these cells."""
    others = f" ({len(cells):,} such cells)" if len(cells) > 1 else ""
    return InputError(
        f"Column {cells.name!r} has {str(cells.iloc[0])[:60]!r} in "
        f"{name_rows(cells.index[:1])}{others}, {problem}"
    )


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one mark that these cells are seen to use for decimals."""
    point, comma = (re.compile(_NUMBER[mark]).fullmatch for mark in ".,")
    marked = (cell.strip() for cell in cells if "." in cell or "," in cell)
    readings = {(bool(point(cell)), bool(comma(cell))) for cell in marked}
    by_point, by_comma = (True, False) in readings, (False, True) in readings
    return None if by_point == by_comma else "." if by_point else ","


def plain_numbers(text: pd.Series) -> np.ndarray | None:
    """The quick way, for a column written as a program would write it."""
    try:
        # Arrow's parser rounds correctly, and is stricter and quicker than Python's.
        return text.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
    except ValueError:
        return None


def _bare(text: pd.Series) -> pd.Series:
    """Without a currency sign, if there is only one, and with an ordinary minus."""
    signs = [sign for sign in _CURRENCY[1:-1] if text.str.contains(sign, regex=False).any()]
    if len(signs) == 1:
        text = text.str.replace(rf"{_GAP}?[{signs[0]}]{_GAP}?", "", regex=True)
    text = text.str.replace(r"^\(([0-9.,]*[.,][0-9]+)\)$", r"-\1", regex=True)
    return text.str.replace("^[−–]", "-", regex=True)


def is_number(text: pd.Series) -> pd.Series:
    return _bare(text).str.fullmatch(f"(?:{_NUMBER['.']}|{_NUMBER[',']})")


def has_unit(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(f"{_CURRENCY}?{_WITH_UNIT}")


def read_numbers(text: pd.Series, decimal: str | None) -> np.ndarray:
    """Numbers with either decimal mark. `decimal` settles cells like 1,234 that fit both."""
    if decimal != "," and (plain := plain_numbers(text)) is not None:
        return plain
    bare = _bare(text)
    fits = {mark: bare.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
    if (neither := ~(fits["."] | fits[","])).any():
        raise bad_cell(
            text[neither],
            "which is not a number. Correct it, or list it under `missing`; if the column holds "
            "labels, list the column under `categories`.",
        )
    marks = [mark for mark in fits if fits[mark].all()]
    if not marks:
        usual = max(fits, key=lambda mark: fits[mark].sum())
        raise bad_cell(
            text[~fits[usual]], f"but its other cells use {usual!r} for decimals. Use one mark."
        )
    if len(marks) == 2 and not decimal and (commas := bare.str.contains(",")).any():
        raise bad_cell(
            text[commas],
            "where the comma could mark decimals or thousands. Save the numbers with a decimal "
            "point and no thousands separator.",
        )
    mark = decimal if decimal in marks else marks[0]
    digits = bare.str.replace(f"{_GAP}|[{',' if mark == '.' else '.'}]", "", regex=True)
    return digits.str.replace(",", ".").to_numpy(dtype=object).astype(float)


def is_date(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH})")


def puts_day_first(text: pd.Series) -> bool | None:
    """Whether dates like 01/02/2024 start with the day, if some cell shows it."""
    dates = text[text.str.fullmatch(_YEAR_LAST)]
    dates = dates[~dates.str[:5].duplicated()]
    if dates.empty:
        return None
    first, second = dates.str.extract(r"^([0-9]+).([0-9]+)").astype(int).to_numpy().T
    if first.max() > 12 and second.max() > 12:
        raise bad_cell(
            dates[second > 12],
            f"with the month first, but also {dates[first > 12].iloc[0]!r}, with the day first. "
            "Write dates as 2024-01-31.",
        )
    if second.max() > 12:
        return False
    # Nobody writes the month first between full stops.
    return True if first.max() > 12 or dates.str.match(r"[0-9]+\.").all() else None


def read_dates(text: pd.Series, day_first: bool | None) -> np.ndarray:
    """Dates and times, in UTC if they name a zone. `day_first` settles what the cells do not."""
    if (shown := puts_day_first(text)) is not None:
        day_first = shown
    year_last = text.str.fullmatch(_YEAR_LAST)
    if day_first is None and year_last.any():
        raise bad_cell(
            text[year_last],
            "where either the day or the month could be first. Write dates as 2024-01-31.",
        )
    # Most can be rewritten in ISO order, which pandas reads far faster than any other.
    order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    iso = text.str.replace(r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})", order, regex=True)
    dates = naive(pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce"))
    shaped = is_date(text).to_numpy()
    # pandas would apply `dayfirst` to 2024/01/02 as well.
    for rows, swap in ((year_last, bool(day_first)), (~year_last, False)):
        if (rows := rows.to_numpy() & shaped & np.isnat(dates)).any():
            read = pd.to_datetime(
                text[rows], format="mixed", dayfirst=swap, utc=True, errors="coerce"
            )
            dates[rows] = naive(read)
    if (bad := np.isnat(dates) | ~shaped).any():
        raise bad_cell(
            text[bad], "which is not a date. Write it as 2024-01-31, or list it under `missing`."
        )
    return dates


def naive(dates: pd.Series) -> np.ndarray:
    """Dates in one unit and with no zone, whatever they came with."""
    if dates.dt.tz is not None:
        dates = dates.dt.tz_convert(None)
    return dates.to_numpy(dtype="datetime64[us]", copy=True)
