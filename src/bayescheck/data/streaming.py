"""Least-squares statistics of a table that is never held whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayescheck.data import limits
from bayescheck.data.coding import allocate
from bayescheck.data.conventions import Conventions, unsettled
from bayescheck.data.design import Design
from bayescheck.data.formula import Formula
from bayescheck.data.opening import TableLike, open_table
from bayescheck.data.schema import Schema, TableOptions, infer
from bayescheck.data.sources import Source
from bayescheck.data.table import (
    RowCount,
    Table,
    complete_rows,
    infer_schema,
    keep_levels,
    levels_in,
    notes_on,
    require_rows,
    standard_columns,
    with_marked_categories,
)
from bayescheck.data.triangular import triangular_factor
from bayescheck.errors import InputError
from bayescheck.progress import progress

CHUNK_CELLS = 3_000_000


@dataclass(frozen=True, eq=False)
class Streamed:
    """`factor` is the triangular factor of [1, X, y] over every usable row.

    `table.frame` is a sample of those rows, while `table.rows` and the levels cover them all.
    """

    design: Design
    table: Table
    factor: np.ndarray


@dataclass(frozen=True, eq=False)
class _Summary:
    rows: RowCount
    levels: set[tuple[str, str]]
    sample: pd.DataFrame
    factor: np.ndarray


class _Unsettled(Exception):
    """A chunk is the first with cells like 1,234 or 01/02/2024. Its argument is those columns."""


def stream_regression(
    source: TableLike,
    formula: Formula,
    options: TableOptions | None = None,
    *,
    sample_rows: int = 20_000,
) -> Streamed:
    """The same design and factor as loading the whole table would give.

    Numeric columns take one pass. Label columns are read once before it, for their levels, and
    a transform such as scale(x) takes a pass that keeps x.
    """
    source, options = open_table(source), options or TableOptions()
    if formula.groups:
        raise InputError("A model with group terms needs the whole table, and cannot be streamed.")
    columns = formula.columns(source.columns)
    formula = formula.expand_dot(source.columns)
    stated = (*options.categories, *options.baseline)
    options = replace(options, categories=(*stated, *formula.categorical_columns))
    source.refuse_totals()
    conventions = Conventions(source)
    schema = _survey(source, columns, options, conventions)
    while True:
        try:
            design = _fit_design(source, schema, formula, stated)
            total = _summarise_all(source, schema, design, sample_rows)
        except _Unsettled as late:
            schema = conventions.settle(late.args[0], schema)
            continue
        source.account_for(total.rows.used + total.rows.dropped)
        require_rows(total.rows)
        # A level whose rows were all dropped shows only now, and changes the design.
        used = keep_levels(schema, total.levels, options)
        if used == schema:
            rows = replace(total.rows, notes=notes_on(source, total.sample))
            return Streamed(design, Table(total.sample, rows, schema), total.factor)
        schema = used


def _chunk_rows(width: int) -> int:
    return max(CHUNK_CELLS // width, 1_000)


def _survey(
    source: Source, columns: Sequence[str], options: TableOptions, conventions: Conventions
) -> Schema:
    """Kinds from the first rows, and levels from all of them."""
    rows = _chunk_rows(20 * len(columns))
    chunk = next(source.chunks(columns, rows))
    head, options = standard_columns(chunk), with_marked_categories(options, chunk)
    declared = {*options.categories, *options.baseline}
    # Text that is all missing so far may yet turn out to be labels.
    labelled = [
        name
        for name, cells in head.items()
        if name in declared
        or (cells.dtype.kind == "O" and cells.nunique() < 2)
        or infer(cells, False, options.missing).kind == "category"
    ]
    first = dict(head)
    parts = source.map(_distinct_cells, labelled, _chunk_rows(len(columns))) if labelled else ()
    for part in parts:
        for name, cells in part.items():
            # Past the limit, enough are kept for the column to be refused.
            if len(head[name]) <= rows + limits.CATEGORY_LEVELS:
                head[name] = pd.concat([head[name], cells[~cells.isin(head[name])]])
    return conventions.settle(first, infer_schema(source, head, options))


def _distinct_cells(chunk: pd.DataFrame) -> dict[str, pd.Series]:
    return {name: cells.drop_duplicates() for name, cells in standard_columns(chunk).items()}


def _clean(chunk: pd.DataFrame, schema: Schema) -> tuple[pd.DataFrame, RowCount]:
    raw = standard_columns(chunk)
    if names := unsettled(raw, schema):
        raise _Unsettled({name: raw[name] for name in names})
    return complete_rows(raw, chunk.index, schema)


def _keep(chunk: pd.DataFrame, schema: Schema, columns: list[str]) -> tuple[pd.DataFrame, RowCount]:
    frame, rows = _clean(chunk, schema)
    return frame[columns].copy(), rows


def _fit_design(
    source: Source, schema: Schema, formula: Formula, categories: Sequence[str]
) -> Design:
    learning = [factor for factor in (formula.outcome, *formula.factors) if factor.learned]
    if not learning:
        return Design.fit(formula, Table(pd.DataFrame(), RowCount(0), schema), categories)
    kept = list(dict.fromkeys(name for factor in learning for name in factor.columns))
    work = partial(_keep, schema=schema, columns=kept)
    parts = list(source.map(work, list(schema.columns), _chunk_rows(len(schema.columns))))
    rows = sum((count for _, count in parts), RowCount(0))
    require_rows(rows)
    return Design.fit(
        formula, Table(pd.concat([frame for frame, _ in parts]), rows, schema), categories
    )


def _summarise_all(source: Source, schema: Schema, design: Design, sample_rows: int) -> _Summary:
    width = len(design.labels) + 2
    work = partial(_summarise, schema=schema, design=design, sample_rows=sample_rows)
    rows, levels, factor = RowCount(0), set(), np.zeros((width, width))
    samples: list[pd.DataFrame] = []
    with progress("Reading rows", source.row_count) as advance:
        chunk_rows = _chunk_rows(max(width, len(schema.columns)))
        for part in source.map(work, list(schema.columns), chunk_rows):
            rows += part.rows
            levels |= part.levels
            factor = triangular_factor(np.vstack([factor, part.factor]))
            samples = [_sample(pd.concat([*samples, part.sample]), sample_rows)]
            advance(part.rows.used + part.rows.dropped)
    return _Summary(rows, levels, samples[0] if samples else pd.DataFrame(), factor)


def _summarise(chunk: pd.DataFrame, schema: Schema, design: Design, sample_rows: int) -> _Summary:
    frame, rows = _clean(chunk, schema)
    matrix = allocate(len(frame), len(design.labels) + 2)
    matrix[:, 0] = 1
    design.coding.fill(matrix[:, 1:-1], frame)
    matrix[:, -1] = design.formula.outcome.evaluate(frame, design.response.states)
    return _Summary(rows, levels_in(frame), _sample(frame, sample_rows), triangular_factor(matrix))


def _sample(frame: pd.DataFrame, size: int) -> pd.DataFrame:
    """The rows whose positions hash lowest, which does not depend on how the table was cut."""
    if len(frame) <= size:
        return frame.copy()
    # Multiples of the golden ratio, modulo 1, spread evenly without falling into any period.
    keys = frame.index.to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return frame.take(np.sort(np.argpartition(keys, size)[:size]))
