"""Settling the decimal mark and the order of day and month, once for a whole table.

A column's own cells decide if they can. Then come the table's other columns, and for new rows the
table that the model was fitted on. What is still open is refused.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from bayescheck.data import amounts, dates
from bayescheck.data.cells import bad_cell
from bayescheck.data.containers import is_text, standard
from bayescheck.data.schema import Column, Schema, is_missing_value
from bayescheck.data.sources import Source

# The share of an unused column's cells that must be numbers, or dates, for it to have a say.
WITNESS_SHARE = 0.9
GLANCED_DATES = 200


def unsettled(raw: Mapping[str, pd.Series], schema: Schema) -> dict[str, pd.Series]:
    """The cells, by column, that cannot be read until a convention is known."""
    found = {}
    for name, cells in raw.items():
        column = schema.columns[name]
        if column.kind == "number" and column.decimal is None and is_text(cells):
            glance = amounts.mark_at_a_glance(cells)
            found[name] = cells if glance else amounts.marked_numbers(cells)
        elif column.kind == "date" and column.day_first is None and is_text(cells):
            head = dates.year_last(cells.iloc[:GLANCED_DATES])
            is_shown = len(head) and dates.puts_day_first(head) is not None
            found[name] = head if is_shown else dates.year_last(cells)
    return {name: cells for name, cells in found.items() if len(cells)}


@dataclass
class Conventions:
    source: Source
    trained: Schema | None = None

    def settle(self, raw: Mapping[str, pd.Series], schema: Schema) -> Schema:
        """The schema with every convention that these cells need. One that is set stays so."""
        columns, cells = dict(schema.columns), unsettled(raw, schema)
        for name, text in cells.items():
            if columns[name].kind == "date":
                columns[name] = replace(columns[name], day_first=self._order(text))
            else:
                mark = amounts.mark_at_a_glance(text) or amounts.decimal_mark(text)
                columns[name] = replace(columns[name], decimal=mark)
        shown = _marks(columns)
        for name in cells:
            if columns[name].kind == "number" and columns[name].decimal is None:
                columns[name] = replace(columns[name], decimal=self._mark(raw[name], shown))
        return replace(schema, columns=columns)

    def _order(self, text: pd.Series) -> bool:
        if (own := dates.puts_day_first(text)) is not None:
            return own
        orders = _own_or_all(self._orders_in_file, text.name)
        if not orders and self.trained:
            known = {name: column.day_first for name, column in self.trained.columns.items()}
            orders = _own_or_all(known, text.name)
        if len(orders) == 1:
            return orders.pop()
        raise bad_cell(
            text,
            "where nothing shows whether the day or the month, or a short year, is first. Write "
            "dates as 2024-01-31.",
        )

    def _mark(self, text: pd.Series, shown: set[str]) -> str:
        """For a column whose every mark is followed by three digits."""
        marked = amounts.marked_numbers(text)
        has_commas = marked.str.contains(",").any()
        if not shown and (own := self._marks_in_file.get(str(text.name))):
            return own[0]
        marks = shown or _own_or_all(self._marks_in_file, text.name)
        # A hint from an unused column can raise a doubt, but cannot settle one.
        if sure := marks & {".", ","}:
            marks = sure
        elif self.trained and (trained := self._trained_marks(self.trained, text.name)):
            marks = trained
        if marks in ({"."}, {","}):
            return marks.pop()
        if marks <= {".?"} or (marks == {".?", ",?"} and not has_commas):
            # Alone, 1.234 is what a program writes, and 1,200 beside 950 what a person does.
            in_thousands = amounts.suggests_thousands(text)
            if in_thousands if has_commas else not in_thousands or self.source.separator == ",":
                return "."
        raise bad_cell(
            marked,
            f"where the {'comma' if has_commas else 'point'} could mark decimals or thousands, "
            "and the table does not show which. Save the numbers with no thousands separator, "
            "and with a decimal point in every column.",
        )

    def _trained_marks(self, trained: Schema, name: object) -> set[str]:
        """A file with another separator may come from another country, so they only hint at it."""
        known = {name: column.decimal for name, column in trained.columns.items()}
        alike = self.source.separator in (trained.separator, "")
        return {mark if alike else f"{mark}?" for mark in _own_or_all(known, name)}

    @cached_property
    def _marks_in_file(self) -> dict[str, str | None]:
        def shown(text: pd.Series) -> str | None:
            marked = amounts.marked_numbers(text)
            if marked.empty or amounts.is_number(text).mean() < WITNESS_SHARE:
                return None
            mark = amounts.decimal_mark(marked)
            # 1,2 may be a list of answers, and 1.2 a section, unless the separator suits the mark.
            digits = {(".", ","): 0, (",", ";"): 1}.get((str(mark), str(self.source.separator)), 3)
            may_be_codes = marked.str.fullmatch(f"[0-9]{{0,{digits}}}[.,][0-9]{{0,{digits}}}").all()
            return f"{mark}?" if mark and may_be_codes else mark

        return self._first_shown(shown)

    @cached_property
    def _orders_in_file(self) -> dict[str, bool | None]:
        def shown(text: pd.Series) -> bool | None:
            days = dates.year_last(text[text.str.match("[0-3]?[0-9][-/][0-3]?[0-9][-/]")])
            is_witness = len(days) and dates.is_date(text).mean() >= WITNESS_SHARE
            return dates.puts_day_first(days) if is_witness else None

        return self._first_shown(shown)

    def _first_shown[T](self, shown: Callable[[pd.Series], T | None]) -> dict[str, T | None]:
        """What each column shows, in the first rows where any column shows something."""
        for rows in self.source.whole_rows():
            texts = (standard(cells).dropna() for _, cells in rows.items() if is_text(cells))
            found = {
                str(text.name): shown(text[~is_missing_value(text, ())])
                for text in texts
                if is_text(text)
            }
            if any(each is not None for each in found.values()):
                return found
        return {}


def _marks(columns: Mapping[str, Column]) -> set[str]:
    return {column.decimal for column in columns.values() if column.decimal}


def _own_or_all[T](shown: Mapping[str, T | None], name: object) -> set[T]:
    own = shown.get(str(name))
    found: Collection[T | None] = shown.values() if own is None else [own]
    return {each for each in found if each is not None}
