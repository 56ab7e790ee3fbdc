"""Rows that sum up other rows. Unseen, one would pass for a huge or a perfect observation.

A word alone proves nothing, since Average is a rating and Total a kind of surgery. So the row must
also close the table, or hold the sums or means of the rows beside it.
"""

import re

import numpy as np
import pandas as pd

from bayescheck.data import amounts
from bayescheck.data.cells import name_rows
from bayescheck.errors import InputError

WORDS = (
    "totale?s?|totaal|sum|summe|somme|suma|gesamt|gesamtergebnis|insgesamt|итого|合計|合计"
    "|总计|小計|합계|overall|all|average|avg|mean|median|mittelwert|moyenne|promedio|平均"
)
# Subtotals recur and a total comes last, so a long table shows them at one of its ends.
END_ROWS = 1_000
COLUMNS_SUMMED = 40
FEWEST_ROWS = 5
SURE_SHARE = 0.75

_CERTAIN = re.compile(r"(?:.* )?(?:sub[- ]?|grand )totals?(?:\W.*)?", re.I)
_ALONE = re.compile(rf"\W*(?:{WORDS})\W*", re.I)
_ANY = re.compile(
    rf"\W*(?:{WORDS})(?:\W.{{0,40}})?|.{{0,40}}\W(?:{WORDS})\W*|{_CERTAIN.pattern}", re.I
)


def ends_of(rows: int) -> list[slice]:
    """The stretches of a table to look through."""
    return [slice(rows)] if rows <= 2 * END_ROWS else [slice(END_ROWS), slice(-END_ROWS, None)]


def refuse_totals(rows: pd.DataFrame) -> None:
    """`rows` are raw, with every column: the label is often in one that the model leaves out."""
    labelled = {
        place: rows.iloc[:, place].isin(labels).to_numpy()
        for place, dtype in enumerate(rows.dtypes)
        if dtype.kind in "OU" and (labels := _labels(rows.iloc[:, place]))
    }
    if not labelled:
        return
    numbers = np.column_stack([_numbers(c) for _, c in rows.iloc[:, :COLUMNS_SUMMED].items()])
    for place, flagged in labelled.items():
        cells, at = rows.iloc[:, place], np.flatnonzero(flagged)
        found = [row for row in at.tolist() if _CERTAIN.fullmatch(cells.iloc[row].strip())]
        found = found or _closing(cells, flagged, numbers) or _summing(at, numbers)
        if found:
            raise _totals(f"{cells.iloc[found[0]].strip()!r} in", rows.index[found])


def refuse_last_sum(frame: pd.DataFrame) -> None:
    """A last row that is the sum of many different numbers needs no label to be known."""
    floats = frame.select_dtypes(float)
    values = floats.to_numpy()
    above, last = values[:-1], values[-1]
    if len(above) < 2 * FEWEST_ROWS:
        return
    for place in np.flatnonzero(np.abs(last) > 2 * np.abs(above[:END_ROWS]).max(axis=0)):
        is_sum = np.isclose(np.nansum(above[:, place]), last[place], rtol=1e-4, atol=0)
        if is_sum and len(np.unique(above[:, place])) >= 2 * FEWEST_ROWS:
            raise _totals(f"the sum of column {floats.columns[place]!r} in", frame.index[-1:])


def _totals(what: str, rows: pd.Index) -> InputError:
    return InputError(
        f"The table has {what} {name_rows(rows)}, which looks like a row of totals or averages. "
        "Delete such rows, or rename them if they are observations."
    )


def _labels(cells: pd.Series) -> list[str]:
    texts = {cell for cell in np.asarray(cells) if isinstance(cell, str)}
    return [text for text in texts if _ANY.fullmatch(text.strip())]


def _numbers(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind in "iuf":
        return cells.to_numpy(dtype=float, na_value=np.nan)
    text = cells.astype(object).map(str).astype("str").str.strip()
    return amounts.numbers_among(text, amounts.decimal_mark(text) or ".")


def _closing(cells: pd.Series, flagged: np.ndarray, numbers: np.ndarray) -> list[int]:
    """Rows below all the data, whose bare word no observation has."""
    data = np.flatnonzero(~flagged & np.isfinite(numbers).any(axis=1))
    if len(data) < FEWEST_ROWS:
        return []
    # In a long table the rows that were summed are out of sight, so "West Total" must do.
    is_cut = len(cells) == END_ROWS
    return [
        row
        for row in np.flatnonzero(flagged)[-FEWEST_ROWS:].tolist()
        if row > data[-1]
        and (_ALONE.fullmatch(label := cells.iloc[row]) or (is_cut and "total" in label.lower()))
        and (cells == label).sum() == 1
    ]


def _summing(at: np.ndarray, numbers: np.ndarray) -> list[int]:
    """The rows at these places, if most sum up the run above or below them, or the whole table."""
    data = pd.DataFrame(numbers).drop(index=at)
    spread, runs = data.std().to_numpy(), np.searchsorted(at, data.index)
    values = numbers[at]
    # A cell may be rounded, as may each that went into it.
    unit = np.select([np.round(values, k) == values for k in range(7)], 10.0 ** -np.arange(7), 1e-7)
    telling = np.isfinite(values) & (values != 0) & (spread > 0)
    by_run = data.groupby(runs)
    sums, counts = (
        each.reindex(range(len(at) + 1), fill_value=0).to_numpy()
        for each in (by_run.sum(), by_run.count())
    )
    agreeing = np.zeros(len(at), dtype=int)
    for total, count in (
        (sums[:-1], counts[:-1]),
        (sums[1:], counts[1:]),
        (sums.sum(axis=0), counts.sum(axis=0)),
    ):
        is_sum = np.abs(values - total) < np.minimum(unit * np.sqrt(count), spread / 10)
        is_mean = np.abs(values - total / count.clip(1)) < np.minimum(unit / 2, spread / 10)
        agreeing = np.maximum(agreeing, (telling & (count > 1) & (is_sum | is_mean)).sum(axis=1))
    holds = (agreeing > 0) & (2 * agreeing >= telling.sum(axis=1))
    # One ordinary number may be the mean by chance.
    is_beyond = np.abs(values) > data.abs().max().to_numpy()
    is_sure = holds.mean() >= SURE_SHARE and (agreeing.sum() > 1 or is_beyond.any())
    return at[holds].tolist() if is_sure else []
