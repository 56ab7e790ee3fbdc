"""The result of `fit.effects`, with its outputs."""

import os
from typing import TYPE_CHECKING

import pandas as pd
from rich.console import Group, RenderableType
from rich.table import Table

from bayescheck.core.arrays import Json
from bayescheck.files import RESULT_TABLE, destination, replacing
from bayescheck.predict import EffectEstimates, write_csv
from bayescheck.predict.settings import spelled
from bayescheck.report.summary import FORMAT, plain_data
from bayescheck.report.terminal import Printable, grid, number, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS_SHOWN = 60


class Effects(Printable, EffectEstimates):
    def table(self) -> pd.DataFrame:
        """One row for each value of the predictor."""
        return self.frame.copy()

    def to_csv(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Without `force`, it replaces only an earlier table of results."""
        target = destination(path, RESULT_TABLE, force=force)
        with replacing(target) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            write_csv([self.frame.reset_index(allow_duplicates=True)], file)

    def plot(self, path: str | os.PathLike[str] | None = None, *, force: bool = False) -> "Figure":
        """A forest for levels, a curve for numbers. `path` ends in .png, .svg or .pdf."""
        from bayescheck.report.prediction_plots import plot_effects

        return plot_effects(self, path, force=force)

    def to_json(self) -> Json:
        keys = ("class", "value")[-self.frame.index.nlevels :]
        rows = [
            dict(zip(keys, map(_json_value, _parts(place)), strict=True)) | plain_data(row)
            for place, row in self.frame.to_dict("index").items()
        ]
        return {
            "format": FORMAT,
            "of": self.of,
            "outcome": self.outcome,
            "baseline": _json_value(self.baseline),
            "best": self.best,
            "level": self.level,
            "notes": list(self.notes),
            "effects": rows,
        }

    def tables(self) -> Group:
        """For a terminal: the averages, then how each compares with the baseline."""
        intervals = f", with {100 * self.level:g}% intervals" if "lower" in self.frame else ""
        against = f"Against {self.of} = {spelled(self.baseline)}"
        others = self.frame[self.frame.index.get_level_values(-1) != self.baseline]
        ranks = {"p_best": f"P({self.best})", "expected_loss": "expected loss"}
        beats = {"p_beats_baseline": "P(higher)" if self.best == "highest" else "P(lower)"}
        ratios = {"ratio": "ratio", "odds_ratio": "odds ratio"}
        parts: list[RenderableType] = [
            text(f"Average {self.outcome} over the table's rows{intervals}", "bold"),
            _table(self.frame, {"mean": "mean"} | ranks),
        ]
        if len(others):
            parts += ["", text(against, "bold")]
            parts.append(_table(others, {"difference": "difference"} | ratios | beats))
        return Group(*parts)

    def __rich__(self) -> Group:
        return Group(self.tables(), *(text(f"Note: {note}") for note in self.notes))


def _parts(place: object) -> tuple[object, ...]:
    return place if isinstance(place, tuple) else (place,)


def _json_value(value: object) -> object:
    return float(value) if isinstance(value, float) else spelled(value)


def _table(frame: pd.DataFrame, headings: dict[str, str]) -> Table:
    names, keys = [name for name in headings if name in frame], frame.index.names
    table = grid(*map(str, keys), *(headings[name] for name in names), left=len(keys))
    for at, row in frame.iloc[:MOST_ROWS_SHOWN].iterrows():
        labels = map(spelled, _parts(at))
        table.add_row(*map(text, [*labels, *(_cell(row, name) for name in names)]))
    if len(frame) > MOST_ROWS_SHOWN:
        table.caption = f"{len(frame) - MOST_ROWS_SHOWN:,} more rows are in the CSV and the JSON."
    return table


def _cell(row: pd.Series, name: str) -> str:
    if name.startswith("p_"):
        return f"{row[name]:.3f}"
    prefix = "" if name == "mean" else f"{name}_"
    if f"{prefix}lower" not in row:
        return f"{row[name]:.3g}" if name == "expected_loss" else number(row[name])
    lower, upper = row[f"{prefix}lower"], row[f"{prefix}upper"]
    return "{} [{}, {}]".format(
        *(number(x, (upper - lower) / 4) for x in (row[name], lower, upper))
    )
