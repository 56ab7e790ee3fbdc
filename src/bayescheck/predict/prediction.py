"""A table of predictions, one row for each row of input."""

import warnings
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Json
from bayescheck.core.posterior import ExactPosterior
from bayescheck.core.result import Result, interval_ends
from bayescheck.data import TableLike
from bayescheck.predict.arms import independent_arms
from bayescheck.predict.columns import summarise
from bayescheck.predict.extrapolation import Extrapolation
from bayescheck.predict.pieces import distinct, is_complete, latents, read_rows
from bayescheck.progress import progress

# The variables that add up to the linear predictor.
LOCATIONS = ("intercept", "coef", "group", "f")


def predict(
    result: Result, new: TableLike | None = None, level: float | None = None
) -> pd.DataFrame:
    """Predictions for `new`, or for the training rows. `attrs` holds `blank_rows` and `notes`."""
    prediction = Prediction(result, level)
    frame = pd.concat(list(prediction.chunks(new)))
    if isinstance(new, pd.DataFrame):
        frame.index = new.index
    frame.attrs = {"blank_rows": prediction.blank_rows, "notes": prediction.notes}
    if prediction.blank_rows:
        warnings.warn(prediction.notes[0], stacklevel=3)
    return frame


class Prediction:
    """One pass over some rows, which keeps count of what a reader should be told."""

    def __init__(self, result: Result, level: float | None = None) -> None:
        self.result, self.target = result, result.declared
        self.level = result.level if level is None else level
        self.ends = interval_ends(self.level)
        self.names = self.target.family.column_names(self.target.classes)
        self.rows = self.blank_rows = self.unbounded_rows = 0
        self.extrapolation = Extrapolation(self.target)

    def chunks(self, new: TableLike | None) -> Iterator[pd.DataFrame]:
        """The table in consecutive parts, indexed by position in the input."""
        with progress("Predicting") as advance:
            for rows in read_rows(self.target, new):
                complete = is_complete(self.target, rows)
                table = np.full((len(rows), len(self.names)), np.nan)
                if complete.any():
                    table[complete] = self.at(rows[complete]).to_numpy()
                    self.extrapolation.count(rows[complete])
                self.rows += len(rows)
                self.blank_rows += int((~complete).sum())
                self.unbounded_rows += int((~np.isfinite(table[complete])).any(axis=1).sum())
                advance(len(rows))
                yield pd.DataFrame(table, rows.index, self.names)

    def at(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The columns at rows that are already clean and complete."""
        kept, place = distinct(rows)
        family = self.target.family
        parts = [summarise(family, latent, self.ends) for latent in latents(self.result, kept)]
        table = pd.DataFrame(np.concatenate(parts), columns=self.names)
        if (arms := independent_arms(self.result)) is not None:
            self._sharpen(table, kept, arms)
        elif family.noise:
            self._withdraw_moments(table, kept)
        return table.iloc[place].set_axis(rows.index)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.blank_rows:
            notes.append(
                f"{self.blank_rows:,} of {self.rows:,} rows miss an input, and are left blank."
            )
        if self.unbounded_rows:
            notes.append(
                f"In {self.unbounded_rows:,} of {self.rows:,} rows the tails are too heavy for a "
                "finite mean or sd. Use the intervals there."
            )
        return [*notes, *self.extrapolation.notes(f"{self.rows:,} rows"), *cautions(self.result)]

    def to_json(self) -> Json:
        rows = {"predicted": self.rows - self.blank_rows, "blank": self.blank_rows}
        return {"format": 1, "level": self.level, "rows": rows, "notes": self.notes}

    def _sharpen(self, table: pd.DataFrame, rows: pd.DataFrame, arms: ExactPosterior) -> None:
        """A row's mean function is one arm's chance, which is known better than by a mixture."""
        latent = self.target.latent(np.vstack([*arms.moments(), arms.quantiles(self.ends)]), rows)
        mean, sd, table["mean_lower"], table["mean_upper"] = self.target.family.mean(latent.mean)
        noise = np.sqrt((mean * (1 - mean) - sd**2) / latent.trials)
        table["mean"], table["sd_epistemic"], table["sd_aleatoric"] = mean, sd, noise
        table["sd"] = np.hypot(sd, noise)
        if self.target.classes:
            table[self.names[-2:]] = np.column_stack([1 - mean, mean])

    @cached_property
    def _without_moment(self) -> list[set[str]]:
        return without_moments(self.result)

    def _withdraw_moments(self, table: pd.DataFrame, rows: pd.DataFrame) -> None:
        """A finite set of nodes has every moment, though the posterior itself may not."""
        no_mean, no_sd = self._without_moment
        if not no_sd:
            return
        uncertain = table["sd_epistemic"].to_numpy() > 0

        def rows_under(variables: set[str]) -> Array:
            if variables.intersection(LOCATIONS):
                return uncertain
            return uncertain & ("group_sd" in variables) & self._in_new_group(rows)

        table.loc[rows_under(no_mean), "mean"] = np.nan
        table.loc[rows_under(no_sd), ["sd", "sd_epistemic"]] = np.inf
        if self.target.family.noise in no_sd:
            table[["sd", "sd_aleatoric"]] = np.inf

    def _in_new_group(self, rows: pd.DataFrame) -> Array:
        columns = self.target.table.schema.columns
        unseen = [~rows[name].isin(columns[name].levels) for name in self.target.open_inputs]
        return np.any([np.zeros(len(rows), dtype=bool), *unseen], axis=0)


def without_moments(result: Result) -> list[set[str]]:
    """The variables known to have no mean, and those known to have no sd."""
    if (exact := result.posterior.exact) is None:
        return [set(), set()]
    slices = result.target.layout.slices
    return [
        {name for name, columns in slices.items() if not np.isfinite(moment[columns]).all()}
        for moment in exact.moments()
    ]


def cautions(result: Result) -> list[str]:
    """What anything derived from this result inherits from it."""
    if result.posterior.kind == "point":
        return [f"{result.method} gives one point, so uncertainty in the parameters is left out."]
    if result.verdict != "trusted":
        return [" ".join([f"The fit's verdict is {result.verdict}.", *result.reasons[:1]])]
    return []
