"""Where each row of a table lies in its sequence."""

from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array, Json
from bayescheck.core.states import Sequences
from bayescheck.data import name_rows
from bayescheck.data.steps import DAY, EPOCH, Clock
from bayescheck.errors import InputError

MOST_STEPS = 5_000_000


def _times(rows: pd.DataFrame, name: str) -> Array:
    column = rows[name].to_numpy()
    return (column - EPOCH) / DAY if column.dtype.kind == "M" else column.astype(float)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Of every row that has a time, with or without an outcome. A *slot* is one sequence's step."""

    time: str
    by: str | None
    clock: Clock
    labels: tuple[str, ...]
    index: Array
    """The rows' places in the user's table."""
    series: Array
    steps: Array

    @classmethod
    def of(cls, rows: pd.DataFrame, time: str, by: str | None, *, is_count: bool) -> "Timeline":
        if rows[time].dtype.kind not in "fM":
            raise InputError(f"`time` takes a column of numbers or dates, but {time!r} has labels.")
        series, labels = (
            pd.factorize(rows[by].astype("str")) if by else (np.zeros(len(rows), int), [""])
        )
        times = _times(rows, time)
        clock = None if is_count else Clock.of(times, series, is_date=rows[time].dtype.kind == "M")
        if clock is not None and not clock.is_even:
            # Whole numbers and dates lie on a grid, however little of it they fill.
            counted = Clock(clock.unit, clock.origin, 1.0, True).steps(times)
            gaps = counted - pd.Series(counted).groupby(series).transform("min").to_numpy()
            if (gaps % 1).any():
                raise InputError(
                    f"An HMM moves in even steps, but {time!r} does not. Round it to a step, or "
                    "leave out `time` to take the rows in order."
                )
            clock = Clock(clock.unit, clock.origin, float(np.gcd.reduce(gaps.astype(int))), True)
        clock = clock or Clock("", 0.0, 1.0, True)
        line = cls(
            time, by, clock, tuple(labels), rows.index.to_numpy(), series, clock.steps(times)
        )
        if (total := line.ends[-1]) > MOST_STEPS:
            raise InputError(
                f"In steps of {clock.step_text}, the sequences span {total:,}, and the limit is "
                f"{MOST_STEPS:,}. Round {time!r}, or split them at long gaps with `by`."
            )
        if (repeated := pd.Series(line.slots).duplicated(keep=False).to_numpy()).any():
            remedy = "Keep one row a step" if by else "Name the column of sequences in `by`"
            raise InputError(f"{time!r} repeats in {name_rows(rows.index[repeated])}. {remedy}.")
        return line

    @cached_property
    def _spans(self) -> tuple[Array, Array]:
        """Each sequence's first step, and its length."""
        first, last = pd.Series(self.steps).groupby(self.series).agg(["min", "max"]).to_numpy().T
        return first, np.rint(last - first).astype(int) + 1

    @cached_property
    def ends(self) -> Array:
        return self._spans[1].cumsum()

    def _placed(self, series: Array, steps: Array) -> tuple[Array, Array]:
        first, length = (own[series] for own in self._spans)
        since = np.rint(steps - first).astype(int)
        within = np.minimum(since, length - 1)
        return np.where(
            (series < 0) | (since < 0), -1, self.ends[series] - length + within
        ), since - within

    @cached_property
    def slots(self) -> Array:
        return self._placed(self.series, self.steps)[0]

    def locate(self, rows: pd.DataFrame) -> tuple[Array, Array]:
        """The last slot up to each row, or else -1; and how many steps later the row is."""
        labels = rows[self.by].astype("str") if self.by else [""] * len(rows)
        series = pd.Index(self.labels).get_indexer(labels)
        return self._placed(series, self.clock.steps(_times(rows, self.time)))

    def sequences(self, rows: pd.DataFrame) -> Sequences:
        row_at, starts = np.full(self.ends[-1], -1), np.zeros(self.ends[-1], bool)
        row_at[self.locate(rows)[0]], starts[self.ends - self._spans[1]] = (
            np.arange(len(rows)),
            True,
        )
        return Sequences(row_at, starts)

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Json) -> "Timeline":
        arrays = (np.array(stored[key]) for key in ("index", "series", "steps"))
        return cls(
            stored["time"], stored["by"], Clock(**stored["clock"]), tuple(stored["labels"]), *arrays
        )
