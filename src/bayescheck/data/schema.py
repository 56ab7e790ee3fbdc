"""What kind of thing each column holds, and reading cells as that kind."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bayescheck.data import cells, labels, limits
from bayescheck.errors import InputError, listing, unknown

BLANK = ""
# Past this many, labels like "12 kg" are measurements rather than a few named doses.
MOST_LABELS_WITH_UNITS = 12
# A column that starts with this many different numbers is numeric, without a look at the rest.
CONVINCING_NUMBERS = 100


@dataclass(frozen=True)
class TableOptions:
    """`categories` hold labels even if they look like numbers; `missing` adds spellings."""

    categories: Sequence[str] = ()
    baseline: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Column:
    kind: Literal["number", "date", "category"]
    levels: tuple[str, ...] = ()
    # How the training table wrote 01/02/2024, for new rows that do not show it themselves.
    day_first: bool | None = None

    def with_levels(self, levels: Sequence[str]) -> Self:
        return replace(self, levels=tuple(levels))


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, Column]
    missing: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        columns = {
            name: asdict(column) | {"levels": list(column.levels)}
            for name, column in self.columns.items()
        }
        return {"columns": columns, "missing": list(self.missing)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        columns = {
            name: Column(column["kind"], tuple(column["levels"]), column["day_first"])
            for name, column in stored["columns"].items()
        }
        return cls(columns, tuple(stored["missing"]))


@dataclass(frozen=True)
class Cleaned:
    """A column's values, which of them are missing, and how the missing ones were spelled."""

    values: np.ndarray | pd.Categorical
    absent: np.ndarray
    spellings: Mapping[str, int]


def standard(raw: pd.Series) -> pd.Series:
    """Any container's column as one of three: real numbers, dates, or stripped text."""
    if isinstance(raw.dtype, pd.CategoricalDtype):
        categories = standard(pd.Series(raw.cat.categories, name=raw.name))
        return categories.reindex(raw.array.codes).set_axis(raw.index)
    if raw.dtype == object:
        raw = raw.infer_objects()
    if isinstance(raw.dtype, pd.PeriodDtype):
        raw = raw.dt.to_timestamp()
    kind = raw.dtype.kind
    if kind in "iuf":
        return raw
    if kind == "M":
        return pd.Series(cells.naive(pd.to_datetime(raw)), raw.index, name=raw.name)
    if kind == "m":
        return raw / pd.Timedelta(days=1)
    if kind == "c":
        raise InputError(f"Column {raw.name!r} holds complex numbers. Use their real part.")
    return raw.astype("str").str.strip()


def infer(raw: pd.Series, declared: bool, missing: Collection[str]) -> Column:
    """Decide what a standard column holds."""
    if not declared and (measured := _measured(raw, missing)):
        return measured
    levels = labels.levels_among(_distinct(raw)[1], missing)
    if not declared and (twins := labels.near_twins(levels)):
        raise InputError(
            f"Column {raw.name!r} has the labels {listing(twins)}, which may be one label spelled "
            "two ways. Spell it one way, or list the column under `categories` to keep them apart."
        )
    return Column("category", tuple(levels))


def _measured(raw: pd.Series, missing: Collection[str]) -> Column | None:
    """Numbers or dates if most distinct cells are, so that a typo among them is an error."""
    if raw.dtype.kind in "iufM":
        return Column("date" if raw.dtype.kind == "M" else "number")
    head = raw.iloc[: 2 * CONVINCING_NUMBERS]
    if head.nunique() > CONVINCING_NUMBERS and cells.plain_numbers(head) is not None:
        return Column("number")
    distinct = raw.drop_duplicates()
    distinct = distinct[~_is_missing_value(distinct, missing)]
    if len(distinct) and not distinct.str.contains("[0-9]").any():
        return None
    if 2 * cells.is_number(distinct).sum() >= len(distinct):
        return Column("number")
    if 2 * cells.is_date(distinct).sum() >= len(distinct):
        return Column("date", day_first=cells.puts_day_first(distinct))
    varied = len(distinct) > min(MOST_LABELS_WITH_UNITS, max(len(raw) / 2, 4))
    if varied and cells.has_unit(distinct).all():
        raise cells.bad_cell(
            distinct[~cells.is_number(distinct)],
            "which is a number with a unit or sign attached. Keep only the numbers; if the "
            "column holds labels, list it under `categories`.",
        )
    return None


def with_baseline(name: str, column: Column, baseline: Mapping[str, str]) -> Column:
    if name not in baseline:
        return column
    first = labels.find_level(baseline[name], column.levels)
    if first is None:
        raise unknown(f"baseline for column {name!r}:", str(baseline[name]), column.levels)
    return column.with_levels([first, *(level for level in column.levels if level != first)])


def clean(
    raw: pd.Series,
    column: Column,
    missing: Collection[str],
    decimal: str | None,
    *,
    open_levels: bool = False,
) -> Cleaned:
    """Read a standard column as the given kind."""
    if column.kind == "category":
        return _clean_labels(raw, column.levels, missing, open_levels)
    if column.kind == "number":
        return _clean_numbers(raw, missing, decimal)
    if raw.dtype.kind == "M" and not missing:
        dates = raw.to_numpy()
        return Cleaned(dates, np.isnat(dates), _spellings(raw, np.isnat(dates)))
    text = raw.astype("str")
    absent = _is_missing_value(text, missing)
    dates = np.full(len(raw), "NaT", dtype="datetime64[us]")
    dates[~absent] = cells.read_dates(text[~absent], column.day_first)
    return Cleaned(dates, absent, _spellings(raw, absent))


def _is_missing_value(text: pd.Series, missing: Collection[str]) -> np.ndarray:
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
    elif decimal != "," and (plain := cells.plain_numbers(raw.astype("str"))) is not None:
        values = plain
    else:
        text = raw.astype("str")
        present = ~_is_missing_value(text, missing)
        values = np.full(len(raw), np.nan)
        values[present] = cells.read_numbers(text[present], decimal)
    if codes := [float(code) for code in missing if _is_code(code)]:
        values = np.where(np.isin(values, codes), np.nan, values)
    absent = ~np.isfinite(values)
    if absent.any() and (infinite := np.isinf(values)).any():
        raise cells.bad_cell(
            raw[infinite], 'which is infinite. Correct it, or drop it with missing = ["inf"].'
        )
    return Cleaned(values, absent, _spellings(raw, absent))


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
            raise cells.bad_cell(
                raw[codes == code],
                f"a label that the model was not fitted on. It knows {listing(levels)}. "
                "Correct the label, or fit again on rows that include it.",
            )
        places[code] = unseen.setdefault(spelling, len(levels) + len(unseen))
    values = pd.Categorical.from_codes(places[codes], pd.Index([*levels, *unseen], dtype="str"))
    absent = values.codes < 0
    return Cleaned(values, absent, _spellings(raw, absent))
