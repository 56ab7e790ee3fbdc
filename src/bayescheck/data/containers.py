"""The many dtypes that a column may come in, reduced to three."""

import re
from decimal import Decimal

import pandas as pd

from bayescheck.data import dates
from bayescheck.data.cells import characters
from bayescheck.errors import InputError

# From here up, a float cannot tell neighbouring integers apart.
EXACT_INTEGERS = 2**53

_THREE_DECIMALS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


def is_text(raw: pd.Series) -> bool:
    return pd.api.types.is_string_dtype(raw.dtype)


def is_too_long(numbers: pd.Series | pd.Index) -> bool:
    return bool((abs(numbers) >= EXACT_INTEGERS).any())


def standard(raw: pd.Series) -> pd.Series:
    """Any container's column as one of three: real numbers, dates, or stripped text."""
    if isinstance(raw.dtype, pd.CategoricalDtype):
        categories = standard(pd.Series(raw.cat.categories, name=raw.name))
        categories = categories.convert_dtypes() if categories.dtype.kind in "iu" else categories
        return categories.reindex(raw.array.codes).set_axis(raw.index)
    if raw.dtype == object:
        typed = raw.infer_objects()
        is_lossy = typed.dtype == float and is_too_long(typed) and int in map(type, raw)
        if typed.dtype == object or is_lossy:
            typed = raw.map(_as_text, na_action="ignore")
        raw = typed
    if isinstance(raw.dtype, pd.PeriodDtype):
        raw = raw.dt.to_timestamp()
    kind = raw.dtype.kind
    if kind in "iuf":
        return raw
    if kind == "M":
        return pd.Series(dates.naive(pd.to_datetime(raw)), raw.index, name=raw.name)
    if kind == "m":
        return raw / pd.Timedelta(days=1)
    if kind == "c":
        raise InputError(f"Column {raw.name!r} holds complex numbers. Use their real part.")
    text = raw.astype("str")
    may_have_spaces = any((part <= ord(" ")).any() for part in characters(text))
    return text.str.strip() if may_have_spaces else text


def _as_text(cell: object) -> str:
    """The number 1.234 gets another 0, lest a table with decimal commas take it for 1234."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    if isinstance(cell, float | Decimal):
        return f"{text}0" if _THREE_DECIMALS.fullmatch(text) else text.removesuffix(".0")
    return text
