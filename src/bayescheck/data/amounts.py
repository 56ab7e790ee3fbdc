"""Numbers as people write them. Functions here take stripped text, indexed by row position."""

import re

import numpy as np
import pandas as pd

from bayescheck.data.cells import bad_cell, holds

_GAP = "[ '’\u00a0\u202f\u2009]"
_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|KRW|kr|zł|Kč|Rs"
_SIGN = r"[A-Z]{0,2}\$|[€£¥₹₩]"
# A code needs a space beside it: CAD1 and Rs123 are names.
_CURRENCY = rf"{_SIGN}|(?:{_CODES})\.?{_GAP}|{_GAP}(?:{_CODES})\.?"
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_NUMBER = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{other}]|{_GAP})[0-9]{{3}})+{lakhs})"
    rf"(?:[{mark}][0-9]*)?{_EXPONENT}|[{mark}][0-9]+{_EXPONENT}|(?i:inf|infinity))"
    for mark, other, lakhs in ((".", ",", "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"), (",", ".", ""))
}
_EITHER = f"(?:{_NUMBER['.']}|{_NUMBER[',']})"
_SHOWS = {mark: re.compile(rf"-?[0-9]+[{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})") for mark in ".,"}
_DIGITS = rf"[<>~≈≤≥(]? ?[-+−]?\.?[0-9](?:[0-9.,]|{_GAP})*"


def plain_numbers(text: pd.Series, decimal: str | None = ".") -> np.ndarray | None:
    """The quick way, for a column written as a program would write it."""
    if decimal == ",":
        if holds(text, "."):
            return None
        text = text.str.replace(",", ".")
    try:
        # Arrow's parser rounds correctly, and is stricter and quicker than Python's.
        return text.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
    except ValueError:
        return None


def _bare(text: pd.Series) -> pd.Series:
    """With an ordinary minus, and without the currency of the first cell that names one."""
    if len(priced := text[text.str.contains(_CURRENCY)]):
        currency = re.findall(_CURRENCY, priced.iloc[0])[0].replace("$", r"\$")
        text = text.str.replace(rf"^([-+−(]?){currency}{_GAP}*", r"\1", regex=True)
        text = text.str.replace(rf"{_GAP}?{currency}(\)?)$", r"\1", regex=True)
    return text.str.replace(r"^(?:\(([0-9.,][^)]*)\)$|[−–])", r"-\1", regex=True)


def is_number(text: pd.Series) -> pd.Series:
    return _bare(text).str.fullmatch(_EITHER)


def is_money_or_percent(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(rf"[-−(]?(?:{_CURRENCY}) ?{_DIGITS}\D?|{_DIGITS}(?:%|{_CURRENCY})\)?")


def has_unit(text: pd.Series) -> pd.Series:
    """As in 12 kg, 3 m2, <5, 120/80, 5'11" and XAF 1.50."""
    return text.str.fullmatch(
        rf"(?:{_DIGITS}(?:[^0-9]{{0,12}}|[^0-9]{{0,11}}m[23])|[0-9]{{1,3}}/[0-9]{{1,3}}"
        r"|[^0-9]{1,8} -?[0-9][0-9.,]*[.,][0-9]{2})"
    )


def marked_numbers(text: pd.Series) -> pd.Series:
    """The numbers whose value depends on which mark is the decimal one."""
    if not holds(text, ".,"):
        return text.iloc[:0]
    marked = text[text.str.contains("[.,]")]
    return marked[is_number(marked)]


def mark_at_a_glance(text: pd.Series) -> str | None:
    """The decimal mark of the first few cells, which is enough for most columns."""
    cells = [str(cell) for cell in np.asarray(text.array[:8])]
    return next((mark for mark in ".," if any(map(_SHOWS[mark].fullmatch, cells))), None)


def decimal_mark(text: pd.Series) -> str | None:
    """The mark under which most of these cells are numbers. 1,234 and 1.234 fit both."""
    bare = _bare(text)
    point, comma = (bare.str.fullmatch(_NUMBER[mark]).sum() for mark in ".,")
    return None if point == comma == is_number(text).sum() else "." if point >= comma else ","


def suggests_thousands(text: pd.Series) -> bool:
    """Whether 1,200 stands beside 950, or is in a currency that is written with a point."""
    in_dollars = text.str.contains("^[-(]?[$£¥₹].*,").any()
    return bool(in_dollars or _bare(text).str.fullmatch("-?[1-9][0-9]{2}").any())


def numbers_among(text: pd.Series, decimal: str) -> np.ndarray:
    """The cells as numbers, with NaN for any that is none."""
    bare = _bare(text)
    digits = bare.where(bare.str.fullmatch(_NUMBER[decimal]))
    digits = digits.str.replace(f"{_GAP}|[{',' if decimal == '.' else '.'}]", "", regex=True)
    return digits.str.replace(",", ".").to_numpy(dtype=object).astype(float)


def read_numbers(text: pd.Series, decimal: str | None) -> np.ndarray:
    """Cells that must all be numbers, with this decimal mark if they have any."""
    if (plain := plain_numbers(text, decimal)) is not None:
        return plain
    values = numbers_among(text, decimal or ".")
    if (bad := np.isnan(values)).any():
        if (words := bad & ~is_number(text)).any():
            raise bad_cell(
                text[words],
                "which is not a number. Correct it, or list it under `missing`; if the column "
                "holds labels, list the column under `categories`.",
            )
        raise bad_cell(text[bad], f"but other cells use {decimal!r} for decimals. Use one mark.")
    return values
