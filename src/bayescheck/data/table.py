"""Clean rows to fit on, and clean rows to predict for."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayescheck.clock import check_time
from bayescheck.data.containers import standard
from bayescheck.data.conventions import Conventions
from bayescheck.data.labels import spell
from bayescheck.data.opening import TableLike, open_table
from bayescheck.data.schema import (
    Column,
    Schema,
    TableOptions,
    clean,
    infer,
    order_of,
    with_baseline,
)
from bayescheck.data.sources import Source
from bayescheck.data.totals import refuse_last_sum
from bayescheck.errors import InputError, listing

COLUMNS_NAMED = 8
# A spreadsheet's days from 1982 to 2064, and dates written as 20240131.
DATES_AS_NUMBERS = ((30_000, 60_000), (1900_01_01, 2100_12_31))

_DATE_NAME = re.compile(r"(?i)(?:^|[\W_])(?:date|day|time|timestamp|month|week)(?:$|[\W_])")


@dataclass(frozen=True)
class RowCount:
    """`by_column` counts missing cells by their spelling. A row may count under several columns."""

    used: int
    dropped: int = 0
    by_column: dict[str, dict[str, int]] = field(default_factory=dict)
    # What else a reader should know of how the table was read.
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __add__(self, other: "RowCount") -> "RowCount":
        by_column = {
            name: dict(Counter(self.by_column.get(name)) + Counter(other.by_column.get(name)))
            for name in self.by_column | other.by_column
        }
        used, dropped = self.used + other.used, self.dropped + other.dropped
        return RowCount(used, dropped, by_column, self.notes)

    def sentence(self) -> str | None:
        return " ".join(filter(None, (self._dropped(), *self.notes))) or None

    def _dropped(self) -> str | None:
        if not self.dropped:
            return None
        worst = sorted(self.by_column.items(), key=lambda item: -sum(item[1].values()))
        parts = [
            f"{name} ("
            + ", ".join(
                f"{n:,} {repr(cell) if cell else 'blank'}" for cell, n in sorted(by.items())
            )
            + ")"
            for name, by in worst[:COLUMNS_NAMED]
        ]
        if len(worst) > COLUMNS_NAMED:
            parts.append(f"and {len(worst) - COLUMNS_NAMED} more")
        total = self.used + self.dropped
        return (
            f"Dropped {self.dropped:,} of {total:,} rows for missing values in {', '.join(parts)}."
        )

    def to_json(self) -> dict[str, Any]:
        """`by_column` and `notes` appear only when they hold something."""
        return {key: value for key, value in asdict(self).items() if value not in ({}, ())}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        by_column, notes = stored.get("by_column", {}), tuple(stored.get("notes", ()))
        return cls(stored["used"], stored["dropped"], by_column, notes)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of float64, datetime64 or category, indexed by position in the user's table."""

    frame: pd.DataFrame
    rows: RowCount
    schema: Schema


def load_table(
    source: TableLike,
    columns: Sequence[str],
    options: TableOptions | None = None,
    *,
    keep_missing: Collection[str] = (),
) -> Table:
    """Read and clean `columns`, dropping rows that miss a value outside `keep_missing`."""
    source, options = open_table(source), options or TableOptions()
    source.require(columns)
    source.refuse_totals()
    [chunk] = source.chunks(list(dict.fromkeys(columns)))
    options = with_marked_categories(options, chunk)
    raw = standard_columns(chunk)
    schema = Conventions(source).settle(raw, infer_schema(source, raw, options))
    frame, rows = complete_rows(raw, chunk.index, schema, keep_missing)
    require_rows(rows)
    if rows.dropped:
        schema = keep_levels(schema, levels_in(frame), options)
        frame = _with_levels(frame, schema)
    # A copy, so that a later change to the user's arrays cannot reach the fit.
    frame = frame.copy()
    refuse_last_sum(frame)
    return Table(frame, replace(rows, notes=notes_on(source, frame)), schema)


def without_weightless(table: Table, weights: np.ndarray, options: TableOptions) -> Table:
    """Rows that count no times are as if they were never written."""
    if weights.all():
        return table
    frame = table.frame[weights > 0]
    note = f"Left out {len(weights) - len(frame):,} rows of weight 0."
    require_rows(rows := replace(table.rows, used=len(frame), notes=(*table.rows.notes, note)))
    schema = keep_levels(table.schema, levels_in(frame), options)
    return Table(_with_levels(frame, schema), rows, schema)


def notes_on(source: Source, frame: pd.DataFrame) -> tuple[str, ...]:
    """What the source has to say, and which columns may be dates that have lost their format."""
    serials = [
        name
        for name in filter(_DATE_NAME.search, frame.columns)
        if frame[name].dtype == float
        and any(frame[name].between(*span).all() for span in DATES_AS_NUMBERS)
    ]
    note = (
        f"Read as plain numbers, though they look like dates: {listing(serials)}. To have them "
        "count days from 1970-01-01, write them as 2024-01-31."
    )
    return (*source.notes, note) if serials else source.notes


def with_marked_categories(options: TableOptions, chunk: pd.DataFrame) -> TableOptions:
    """A column of the category dtype holds labels, even if they are numbers."""
    marked = {name: dtype for name, dtype in chunk.dtypes.items() if dtype.name == "category"}
    orders = {name: order_of(dtype.categories) for name, dtype in marked.items() if dtype.ordered}
    return replace(options, categories=(*options.categories, *marked), orders=orders)


def standard_columns(chunk: pd.DataFrame) -> dict[str, pd.Series]:
    return {name: standard(column) for name, column in chunk.items()}


def infer_schema(source: Source, raw: Mapping[str, pd.Series], options: TableOptions) -> Schema:
    declared = {*options.categories, *options.baseline}
    source.require([*options.categories, *options.baseline])
    missing = tuple(map(spell, options.missing))
    columns = {}
    for name, cells in raw.items():
        check_time()
        column = infer(cells, name in declared, missing, options.orders.get(name, ()))
        columns[name] = with_baseline(name, column, options.baseline)
    return Schema(columns, missing, source.separator, source.encoding)


def complete_rows(
    raw: Mapping[str, pd.Series],
    index: pd.Index,
    schema: Schema,
    keep_missing: Collection[str] = (),
) -> tuple[pd.DataFrame, RowCount]:
    values, by_column = {}, {}
    drop = np.zeros(len(index), dtype=bool)
    for name, cells in raw.items():
        check_time()
        # The schema may already have forgotten a level that only dropped rows have.
        cleaned = clean(cells, schema.columns[name], schema.missing, open_levels=True)
        values[name] = cleaned.values
        if cleaned.spellings and name not in keep_missing:
            by_column[name] = dict(cleaned.spellings)
            drop |= cleaned.absent
    frame = pd.DataFrame(values, index, copy=False)
    dropped = int(drop.sum())
    if dropped:
        frame = _with_levels(frame[~drop], schema)
    return frame, RowCount(len(frame), dropped, by_column)


def _with_levels(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    for name in frame.select_dtypes("category"):
        levels = pd.Index(schema.columns[name].levels, dtype="str")
        frame[name] = frame[name].cat.set_categories(levels)
    return frame


def require_rows(rows: RowCount) -> None:
    if not rows.used:
        raise InputError(
            f"No usable rows are left. {rows.sentence() or 'The table is empty.'} "
            "Fill in the values, or leave those columns out of the model."
        )


def levels_in(frame: pd.DataFrame) -> set[tuple[str, str]]:
    """Each (column, level) that some row has."""
    return {
        (name, level)
        for name, column in frame.select_dtypes("category").items()
        for level in column.dropna().unique().tolist()
    }


def keep_levels(schema: Schema, used: set[tuple[str, str]], options: TableOptions) -> Schema:
    """Forget levels whose rows were all dropped: nothing could be learned about them."""
    columns = {}
    for name, column in schema.columns.items():
        kept = column.with_levels([level for level in column.levels if (name, level) in used])
        if name in options.baseline and kept.levels[:1] != column.levels[:1]:
            raise InputError(
                f"Every row with the baseline {column.levels[0]!r} of column {name!r} misses a "
                "value, and was dropped. Choose another baseline."
            )
        columns[name] = kept
    return replace(schema, columns=columns)


def new_rows(
    source: TableLike,
    schema: Schema,
    columns: Sequence[str],
    *,
    optional: Collection[str] = (),
    open_levels: Collection[str] = (),
    chunk_rows: int = 50_000,
) -> Iterator[pd.DataFrame]:
    """Every row, in order and in pieces, typed as in training. Missing values stay missing.

    `optional` columns are read if the table has them. In `open_levels` columns a new label is
    appended to the levels, and keeps its place in later pieces.
    """
    source = open_table(source, otherwise=schema.encoding)
    wanted = [
        name
        for name in dict.fromkeys([*columns, *optional])
        if name in source.columns or name not in optional
    ]
    for name in wanted:
        if name not in source.columns:
            raise InputError(
                f"The new rows lack a column that the model needs, {name!r}. They have "
                f"{listing(source.columns)}. Add it, or rename one of those."
            )
    trained = {name: schema.columns.get(name, Column("number")) for name in wanted}
    # The new table's own conventions come before those of the training table.
    kinds = {name: Column(column.kind, column.levels) for name, column in trained.items()}
    conventions = Conventions(source, schema)

    def typed(chunk: pd.DataFrame) -> pd.DataFrame:
        raw, values = standard_columns(chunk), {}
        kinds.update(conventions.settle(raw, Schema(kinds, schema.missing)).columns)
        for name, cells in raw.items():
            is_open = name in open_levels
            column = clean(cells, kinds[name], schema.missing, open_levels=is_open).values
            if is_open and isinstance(column, pd.Categorical):
                kinds[name] = kinds[name].with_levels(column.categories.tolist())
            values[name] = column
        return pd.DataFrame(values, chunk.index)

    return map(typed, source.chunks(wanted, chunk_rows))
