"""The outcome's side of a model: its family and classes, and what each row says besides."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.data import Expression, name_rows, parse_expression
from bayescheck.data.expression import parse_arithmetic
from bayescheck.errors import InputError
from bayescheck.families.counts import require_counts

# Opens the name of a column in which a simulated table holds a keyword. No file's column can.
SIMULATED = "\0"
_CONDITION = re.compile(r"[<>]|[=!]=|^\s*(!|~|not\s)")


@dataclass(frozen=True)
class Response:
    family: Family
    name: str
    classes: tuple[str, ...] = ()
    trials: str | None = None
    offset: str | None = None
    se: str | None = None
    limits: tuple[tuple[str, str | float], ...] = ()
    """Of truncation: "lower" or "upper", with a number or a column."""
    censoring: tuple[tuple[int, str], ...] = ()
    """A side, with the condition that marks its rows."""

    @property
    def predicted_classes(self) -> tuple[str, ...]:
        """The class of each of a row's linear predictors; empty if it has just one."""
        return self.classes[1:] if self.family.has_classes else ()

    def offsets(self, rows: pd.DataFrame) -> Array:
        return parse_expression(self.offset).evaluate(rows) if self.offset else np.zeros(len(rows))

    def given(self, rows: pd.DataFrame) -> dict[str, Array]:
        """The family's keywords that come from the table.

        A row that lacks one has one trial, no standard error, no limit and no censoring.
        """
        given = {}
        if self.trials:
            given["trials"] = require_counts(
                _column(parse_expression(self.trials), rows, 1), self.trials, least=1
            )
        if self.se:
            errors = _column(parse_expression(self.se), rows, np.nan)
            _refuse(errors[errors <= 0], self.se, "A standard error is above zero")
            given["se"] = errors.fillna(0).to_numpy()
        for end, limit in self.limits:
            missing = -np.inf if end == "lower" else np.inf
            values = (
                _column(parse_expression(limit), rows, missing) if isinstance(limit, str) else limit
            )
            given[end] = np.full(len(rows), values, float)
        return given | ({"censored": self._censored(rows)} if self.censoring else {})

    def _censored(self, rows: pd.DataFrame) -> Array:
        if f"{SIMULATED}censored" in rows:
            return rows[f"{SIMULATED}censored"].to_numpy()
        sides = np.zeros(len(rows))
        for side, text in self.censoring:
            marks = _column(parse_condition(text), rows, 0)
            rule = 'Censoring takes 0 and 1, true and false, or a condition such as "status == 1"'
            _refuse(marks[~marks.isin((0, 1))], text, rule)
            _refuse(marks[marks * sides != 0], text, "No row can be censored on both sides")
            sides += side * marks.to_numpy()
        return sides

    def encode(self, outcome: pd.Series, rows: pd.DataFrame) -> Array:
        """The outcome as the family takes it."""
        named = {"trials_name": self.trials} if self.trials else {}
        return self.family.encode(outcome, self.name, self.classes, **self.given(rows), **named)


def parse_condition(text: str) -> Expression:
    """A comparison, or else a column or arithmetic."""
    return parse_arithmetic(text) if _CONDITION.search(text) else parse_expression(text)


def frequencies(text: str | None, rows: pd.DataFrame) -> Array | None:
    """How many times each row counts."""
    if text is None:
        return None
    counts = _column(parse_expression(text), rows, 1)
    _refuse(counts[counts < 0], text, "A weight is how many times its row counts, so zero or more")
    return counts.to_numpy()


def _column(expression: Expression, rows: pd.DataFrame, missing: float) -> pd.Series:
    is_present = set(expression.columns) <= set(rows.columns)
    return pd.Series(expression.evaluate(rows) if is_present else np.nan, rows.index).fillna(
        missing
    )


def _refuse(wrong: pd.Series, text: str, rule: str) -> None:
    if len(wrong):
        raise InputError(
            f"{rule}, but {text!r} is {wrong.iloc[0]:g} in {name_rows(wrong.index[:1])}."
        )
