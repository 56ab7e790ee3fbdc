"""What kind of thing each column holds, and reading cells as that kind."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bayescheck.data import amounts, dates, labels, limits
from bayescheck.data.cells import bad_cell
from bayescheck.data.containers import EXACT_INTEGERS, is_too_long, standard
from bayescheck.data.encoding import known_encoding
from bayescheck.errors import InputError, listing, unknown

BLANK = ""
# Past this many, labels like "12 kg" are measurements rather than a few named doses.
MOST_LABELS_WITH_UNITS = 12
# A column that starts with this many different numbers, or dates, needs no further look.
CONVINCING_CELLS = 100


@dataclass(frozen=True)
class TableOptions:
    """`categories` hold labels even if they look like numbers; `missing` adds spellings."""

    categories: Sequence[str] = ()
    baseline: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] = ()
    # The labels of ordered Categoricals, which the table itself supplies.
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Column:
    kind: Literal["number", "date", "category"]
    levels: tuple[str, ...] = ()
    # How the table writes 01/02/2024 and 1,234, if it has such cells.
    day_first: bool | None = None
    decimal: str | None = field(default=None, compare=False)
    # Whether the table itself put the levels in order.
    is_ordered: bool = field(default=False, compare=False)

    def with_levels(self, levels: Sequence[str]) -> Self:
        return replace(self, levels=tuple(levels))


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, Column]
    missing: tuple[str, ...] = ()
    # Those of the source, for reading new rows as it was read.
    separator: str | None = field(default=None, compare=False)
    encoding: str | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        columns = {
            name: vars(column) | {"levels": list(column.levels)}
            for name, column in self.columns.items()
        }
        return vars(self) | {"columns": columns, "missing": list(self.missing)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        columns = {
            name: Column(**column | {"levels": tuple(column["levels"])})
            for name, column in stored["columns"].items()
        }
        encoding = stored.get("encoding") and known_encoding(stored["encoding"])
        return cls(columns, tuple(stored["missing"]), stored.get("separator"), encoding)


@dataclass(frozen=True)
class Cleaned:
    """A column's values, which of them are missing, and how the missing ones were spelled."""

    values: np.ndarray | pd.Categorical
    absent: np.ndarray
    spellings: Mapping[str, int]


def infer(
    raw: pd.Series, declared: bool, missing: Collection[str], order: Sequence[str] = ()
) -> Column:
    """Decide what a standard column holds."""
    if not declared and (measured := _measured(raw, missing)):
        return measured
    levels = labels.levels_among(_distinct(raw)[1], missing)
    if not declared and (twins := labels.near_twins(levels)):
        raise InputError(
            f"Column {raw.name!r} has the labels {listing(twins)}, which may be one label spelled "
            "two ways. Spell it one way, or list the column under `categories` to keep them apart."
        )
    return Column("category", tuple(labels.in_order(levels, order)), is_ordered=bool(order))


def order_of(categories: pd.Index) -> list[str]:
    return _distinct(standard(pd.Series(categories)))[1][:-1]


def _measured(raw: pd.Series, missing: Collection[str]) -> Column | None:
    """Numbers or dates if most cells are, so that a typo among them is an error."""
    if raw.dtype.kind in "iufM":
        return Column("date" if raw.dtype.kind == "M" else "number")
    head = raw.iloc[: 2 * CONVINCING_CELLS]
    if head.nunique() > CONVINCING_CELLS:
        if amounts.plain_numbers(head, amounts.mark_at_a_glance(head)) is not None:
            return Column("number")
        if dates.is_date(head.dropna()).all():
            return Column("date")
    counts = raw.value_counts(sort=False)
    distinct = counts.index.to_series()
    if amounts.plain_numbers(distinct) is not None:
        return Column("number")
    present = ~is_missing_value(distinct, missing)
    distinct, counts = distinct[present], counts[present]
    if len(distinct) and not distinct.str.contains("[0-9]").any():
        return None
    # (1), (2) and (3) number things. They are not debts.
    if len(distinct) and distinct.str.fullmatch(r"\([0-9]{1,2}\)").all():
        return None

    def most(found: pd.Series) -> bool:
        return 2 * found.sum() >= len(found) or 2 * counts[found].sum() > counts.sum()

    if most(is_number := amounts.is_number(distinct)):
        return Column("number")
    if most(is_date := dates.is_date(distinct)):
        return Column("date")
    varied = len(distinct) > min(MOST_LABELS_WITH_UNITS, max(len(raw) / 2, 4))
    amount, time = amounts.is_money_or_percent(distinct), dates.starts_with_date(distinct)
    if varied:
        amount, time = amount | amounts.has_unit(distinct), time | dates.resembles_time(distinct)
    for unread, problem in (
        (
            time & ~is_date,
            "a date or time in a form that is not read. Write it as 2024-01-31 10:30",
        ),
        (amount & ~is_number, "a number with a unit or sign attached. Keep only the numbers"),
    ):
        if unread.any() and most(unread | is_number | is_date):
            raise bad_cell(
                raw[raw.isin(distinct[unread])],
                f"which is {problem}; if the column holds labels, list it under `categories`.",
            )
    return None


def with_baseline(name: str, column: Column, baseline: Mapping[str, str]) -> Column:
    if name not in baseline:
        return column
    first = labels.find_level(baseline[name], column.levels)
    if first is None:
        raise unknown(f"baseline for column {name!r}:", str(baseline[name]), column.levels)
    others = (level for level in column.levels if level != first)
    return replace(column, levels=(first, *others), is_ordered=False)


def clean(
    raw: pd.Series,
    column: Column,
    missing: Collection[str],
    *,
    open_levels: bool = False,
) -> Cleaned:
    """Read a standard column as the given kind."""
    if column.kind == "category":
        return _clean_labels(raw, column.levels, missing, open_levels)
    if column.kind == "number":
        return _clean_numbers(raw, missing, column.decimal)
    if raw.dtype.kind == "M" and not missing:
        days = raw.to_numpy()
        return Cleaned(days, np.isnat(days), _spellings(raw, np.isnat(days)))
    text = raw.astype("str")
    absent = is_missing_value(text, missing)
    days = np.full(len(raw), "NaT", dtype="datetime64[us]")
    days[~absent] = dates.read_dates(text[~absent], column.day_first)
    return Cleaned(days, absent, _spellings(raw, absent))


def is_missing_value(text: pd.Series, missing: Collection[str]) -> np.ndarray:
    usual = text.str.lower().isin(labels.MISSING_VALUES)
    return (text.isna() | usual | text.isin(missing)).to_numpy()


def _spellings(raw: pd.Series, absent: np.ndarray) -> dict[str, int]:
    if not absent.any():
        return {}
    counts: Counter[str] = Counter()
    for cell, count in raw[absent].value_counts(dropna=False).items():
        counts[BLANK if pd.isna(cell) else labels.spell(cell)] += count
    return dict(counts)


def _clean_numbers(raw: pd.Series, missing: Collection[str], decimal: str | None) -> Cleaned:
    if raw.dtype.kind in "iuf":
        values = raw.to_numpy(dtype=float)
    elif (plain := amounts.plain_numbers(raw.astype("str"), decimal)) is not None:
        values = plain
    else:
        text = raw.astype("str")
        present = ~is_missing_value(text, missing)
        values = np.full(len(raw), np.nan)
        values[present] = amounts.read_numbers(text[present], decimal)
    if codes := [float(code) for code in missing if _is_code(code)]:
        values = np.where(np.isin(values, codes), np.nan, values)
    absent = ~np.isfinite(values)
    if absent.any() and (infinite := np.isinf(values)).any():
        raise bad_cell(
            raw[infinite], 'which is infinite. Correct it, or drop it with missing = ["inf"].'
        )
    if raw.dtype.kind != "f" and np.fmax.reduce(values, initial=0) >= EXACT_INTEGERS:
        _require_exact(raw[values >= EXACT_INTEGERS], values[values >= EXACT_INTEGERS])
    return Cleaned(values, absent, _spellings(raw, absent))


def _require_exact(raw: pd.Series, values: np.ndarray) -> None:
    whole = raw.astype("str").str.isdigit().to_numpy()
    if raw[whole].nunique() > len(np.unique(values[whole])):
        raise bad_cell(
            raw[whole],
            "which is too long to be told from its neighbours as a number. If the column holds "
            "identifiers, list it under `categories`; if not, subtract an origin.",
        )


def _is_code(spelling: str) -> bool:
    return labels.as_number(spelling) is not None or spelling.lower() in ("inf", "-inf")


def _distinct(raw: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's place in the list of spellings. The last of them, at -1, is the blank cell."""
    codes, values = pd.factorize(raw)
    if len(values) > limits.CATEGORY_LEVELS:
        raise InputError(
            f"Column {raw.name!r} has {len(values):,} different labels, and the limit is "
            f"{limits.CATEGORY_LEVELS:,}. Leave it out, or merge its labels."
        )
    if values.dtype.kind == "f" and is_too_long(finite := values[np.isfinite(values)]):
        raise bad_cell(
            raw[raw == finite[abs(finite).argmax()]],
            "a float too long to have kept its last digits, so that different labels may have "
            "merged. Load the column as integers or as text.",
        )
    if values.dtype.kind == "M":
        return codes, [*(str(value).removesuffix(" 00:00:00") for value in values), BLANK]
    return codes, [*map(labels.spell, values.to_numpy()), BLANK]


def _clean_labels(
    raw: pd.Series, levels: tuple[str, ...], missing: Collection[str], open_levels: bool
) -> Cleaned:
    codes, spellings = _distinct(raw)
    places = np.array(labels.find_levels(spellings, levels))
    unseen: dict[str, int] = {}
    for code in np.flatnonzero(places < 0):
        spelling = spellings[code]
        if not spelling or labels.is_missing_label(spelling, missing):
            continue
        if not open_levels:
            raise bad_cell(
                raw[codes == code],
                f"a label that the model was not fitted on. It knows {listing(levels)}. "
                "Correct the label, or fit again on rows that include it.",
            )
        places[code] = unseen.setdefault(spelling, len(levels) + len(unseen))
    values = pd.Categorical.from_codes(places[codes], pd.Index([*levels, *unseen], dtype="str"))
    absent = values.codes < 0
    return Cleaned(values, absent, _spellings(raw, absent))
