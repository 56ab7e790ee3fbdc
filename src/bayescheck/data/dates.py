"""Dates as people write them. Functions here take stripped text, indexed by row position."""

from datetime import date

import numpy as np
import pandas as pd

from bayescheck.data.cells import bad_cell

# POSIX reads two-digit years from here up as 19xx.
LAST_CENTURY = 69

_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_TIME = (
    r"(?:(?:T|,? +)[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: ?[AaPp][Mm])?"
    r"(?: ?(?:Z|UTC|GMT|[+-][0-9]{2}(?::?[0-9]{2})?))?)?"
)
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_CENTURY = "(?:1[6-9]|2[01])[0-9]{2}"
_DAY = "[0-9]{1,2}(?:st|nd|rd|th)?"
_WEEKDAY = "(?:[A-Z][a-z]+,? )?"
_YEAR_FIRST = (
    rf"[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}{_TIME}|[12][0-9]{{3}}-(?:0[1-9]|1[0-2])"
    rf"|[0-9]{{4}}[- ]{_MONTH}(?:[- ][0-9]{{1,2}}{_TIME})?"
)
_DAY_AND_MONTH = "[0-9]{1,2}[-/.][0-9]{1,2}[-/.]"
_YEAR_LAST = f"{_DAY_AND_MONTH}{_YEAR}{_TIME}"
_DAY_AND_NAME = rf"{_WEEKDAY}{_DAY}\.?[- /]?{_MONTH}[- /,]*"
_NAMED_MONTH = (
    rf"(?:{_DAY_AND_NAME}{_YEAR}|{_WEEKDAY}{_MONTH} {_DAY},? [0-9]{{4}}){_TIME}"
    rf"|{_MONTH}[- ][0-9]{{4}}"
)
_DATE = f"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH})"


def is_date(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_DATE)


def starts_with_date(text: pd.Series) -> pd.Series:
    """A date and time, and then something else, such as the zone EST."""
    return text.str.match(_DATE) & text.str.contains("[0-9]:[0-5][0-9]")


def resembles_time(text: pd.Series) -> pd.Series:
    """Forms that we do not read: 10:30, 2024Q1, 2024-W05, 01/2024, Jan-24, 3. März 2024."""
    return text.str.fullmatch(
        rf"(?:.*[0-9]:[0-5][0-9].*|{_DATE}\D.*|{_CENTURY}[- ]?[QWMH年년] ?[0-9].{{0,8}}"
        rf"|(?:[QH]?[0-9]{{1,2}}[-/ ]|[0-9]{{1,2}}\.? [^0-9]{{3,16}}){_CENTURY}"
        rf"|{_MONTH}[- ][0-9]{{1,2}}|[0-9]{{1,2}}[- ]{_MONTH})"
    )


def year_last(text: pd.Series) -> pd.Series:
    """The dates whose value depends on whether the day or the month is first."""
    return text[text.str.fullmatch(_YEAR_LAST)]


def puts_day_first(dates: pd.Series) -> bool | None:
    """Whether dates like 01/02/2024 start with the day, if some cell shows it."""
    # 24-01-15 may as well start with its year.
    if dates.str.match("(?:1[3-9]|2[0-9])-[01][0-9]-[0-3][0-9](?:$|[^0-9])").all():
        return None
    dates = dates[~dates.str[:5].duplicated()]
    first, second = dates.str.extract(r"^([0-9]+).([0-9]+)").astype(int).to_numpy().T
    if first.max() > 12 or second.max() > 12:
        return bool((first > 12).sum() >= (second > 12).sum())
    # Nobody writes the month first between full stops.
    return True if dates.str.match(r"[0-9]+\.").all() else None


def _with_centuries(text: pd.Series) -> pd.Series:
    """A two-digit year up to next year's is in this century, and one from 69 in the last."""
    short = text[text.str.match(_short_year("[0-9]{2}"))]
    if short.empty:
        return text
    years = short.str.extract(_short_year("[0-9]{2}"))[1].astype(int)
    if (doubtful := years.between(date.today().year % 100 + 2, LAST_CENTURY - 1)).any():
        raise bad_cell(
            short[doubtful], "whose century is ambiguous. Write the year with four digits."
        )
    for digits, century in (("69|[7-9][0-9]", 19), ("[0-9]{2}", 20)):
        text = text.str.replace(_short_year(digits), rf"\g<1>{century}\2\3", regex=True)
    return text


def _short_year(digits: str) -> str:
    return f"^({_DAY_AND_MONTH}|{_DAY_AND_NAME})({digits})($|[^0-9])"


def read_dates(cells: pd.Series, day_first: bool | None) -> np.ndarray:
    """Dates and times, in UTC if they name a zone."""
    order = r"\3-\2-\1" if day_first else r"\3-\1-\2"

    def year_first(text: pd.Series) -> pd.Series:
        return text.str.replace(r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})", order, regex=True)

    # Most can be rewritten in ISO order, which pandas reads far faster than any other.
    shaped, dates = is_date(cells).to_numpy(), _parse(year_first(cells), "ISO8601")
    if (rest := shaped & np.isnat(dates)).any():
        text = year_first(_with_centuries(cells[rest]))
        # pandas would quietly swap a month over 12 with the day.
        if (swapped := text.str.match("[0-9]{4}[-/.](?:1[3-9]|[2-9][0-9])")).any():
            first = "year" if day_first is None else "day" if day_first else "month"
            raise bad_cell(
                cells[rest][swapped],
                f"but other cells put the {first} first. Day first or month first must hold "
                "throughout: write dates as 2024-01-31.",
            )
        dates[rest] = _parse(text, "mixed")
    if (bad := np.isnat(dates) | ~shaped).any():
        raise bad_cell(
            cells[bad], "which is not a date. Write it as 2024-01-31, or list it under `missing`."
        )
    return dates


def _parse(text: pd.Series, form: str) -> np.ndarray:
    return naive(pd.to_datetime(text, format=form, utc=True, errors="coerce"))


def naive(dates: pd.Series) -> np.ndarray:
    """Dates in one unit and with no zone, whatever they came with."""
    if dates.dt.tz is not None:
        dates = dates.dt.tz_convert(None)
    return dates.to_numpy(dtype="datetime64[us]", copy=True)
