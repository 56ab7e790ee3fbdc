"""Counting the rows at which a prediction rests on the model's form or prior, not on data."""

from collections import Counter

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Identifiable, Transformed
from bayescheck.core.model import DeclaredTarget
from bayescheck.predict.settings import counts_trials, has_levels, spelled

# Far is this share of a variable's range beyond it. Few rows understate a range, so they get more.
MARGIN, WIDEST_MARGIN, ROWS_FOR_A_RANGE = 0.25, 0.6, 8
MOST_NAMED = 3


class Extrapolation:
    def __init__(self, target: DeclaredTarget) -> None:
        self.target, frame = target, target.table.frame
        margin = min(MARGIN + ROWS_FOR_A_RANGE / len(frame), WIDEST_MARGIN)
        ranges = [(np.nanmin(values), np.nanmax(values)) for _, values in self._variables(frame)]
        self._limits = [
            (low - margin * (high - low), high + margin * (high - low)) for low, high in ranges
        ]
        self._by_column: Counter[str] = Counter()
        self._far = self._unsupported = 0

    def count(self, rows: pd.DataFrame) -> None:
        """The rows must be complete."""
        far = np.zeros(len(rows), bool)
        for (name, values), (low, high) in zip(self._variables(rows), self._limits, strict=True):
            if (outside := (values < low) | (values > high)).any():
                self._by_column[name] += int(outside.sum())
                far |= outside
        self._far += int(far.sum())
        if isinstance(self.target, Identifiable):
            self._unsupported += int(self.target.rests_on_gaps(rows).sum())

    def notes(self, out_of: str) -> list[str]:
        """`out_of` says what was counted, as in "20 rows"."""
        notes, frame = [], self.target.table.frame
        if self._far:
            ranges = " or ".join(
                f"{name} ({spelled(frame[name].dropna().min(), 4)} to "
                f"{spelled(frame[name].dropna().max(), 4)})"
                if not has_levels(frame[name])
                else name
                for name, _ in self._by_column.most_common(MOST_NAMED)
            )
            notes.append(
                f"In {self._far:,} of {out_of} the prediction is an extrapolation, far outside the "
                f"data's range of {ranges}. It holds only if the model's form does there; check "
                "the units, or add data."
            )
        if self._unsupported:
            notes.append(
                f"In {self._unsupported:,} of {out_of} the prediction rests on the prior alone, "
                "since the data have no such combination of inputs; simplify the formula, or add "
                "data there."
            )
        return notes

    def _variables(self, rows: pd.DataFrame) -> list[tuple[str, Array]]:
        target = self.target
        if isinstance(target, Transformed):
            return target.variables_at(rows)
        numeric = target.table.frame[list(target.inputs)].select_dtypes("number")
        names = [name for name in numeric if not counts_trials(target, name)]
        return [
            (name, column.to_numpy(float)) for name, column in rows.reindex(columns=names).items()
        ]
