"""The outcome's side of a model: its family, classes, trials and offset."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.data import parse_expression
from bayescheck.families.counts import require_counts


@dataclass(frozen=True)
class Response:
    family: Family
    name: str
    classes: tuple[str, ...] = ()
    trials: str | None = None
    offset: str | None = None

    @property
    def predicted_classes(self) -> tuple[str, ...]:
        """The class of each of a row's linear predictors; empty if it has just one."""
        return self.classes[1:] if self.family.has_classes else ()

    def offsets(self, rows: pd.DataFrame) -> Array:
        return parse_expression(self.offset).evaluate(rows) if self.offset else np.zeros(len(rows))

    def given(self, rows: pd.DataFrame) -> dict[str, Array]:
        """The family's keywords that come from the table. With no such column, one trial each."""
        if self.trials is None:
            return {}
        expression = parse_expression(self.trials)
        if not set(expression.columns) <= set(rows.columns):
            return {"trials": np.ones(len(rows))}
        trials = pd.Series(expression.evaluate(rows), rows.index).fillna(1)
        return {"trials": require_counts(trials, self.trials, least=1)}

    def encode(self, outcome: pd.Series, rows: pd.DataFrame) -> Array:
        """The outcome as the family takes it."""
        named = {"trials_name": self.trials} if self.trials else {}
        return self.family.encode(outcome, self.name, self.classes, **self.given(rows), **named)
