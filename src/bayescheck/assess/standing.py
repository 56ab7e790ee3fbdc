"""The record of a ranking, from which its outputs are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.result import Result
from bayescheck.core.verdict import Verdict

# Below this difference in elpd, its standard error is itself unreliable (Sivula et al., 2020).
SMALL_DIFFERENCE = 4.0
CLEAR_ERRORS = 2.0
# With fewer, even every unit agreeing happens by chance more often than once in twenty.
FEWEST_UNITS = 6


@dataclass(frozen=True, eq=False)
class Scores:
    """Log predictive densities of rows that the fit did not see."""

    pointwise: Array
    rows: float
    """How many rows they stand for: more than there are scores, if the table was streamed."""
    unit: Array | None = None
    """Which group or block each row was held out with, counted from 0. None if each was alone."""
    counts: Array | None = None
    """How many times each counts, if the rows have weights."""

    @property
    def units(self) -> int:
        if self.unit is not None:
            return int(self.unit.max()) + 1
        return len(self.pointwise) if self.counts is None else round(self.counts.sum())

    @property
    def clear_errors(self) -> float:
        """The multiple of `se` that chance passes as seldom as it does two known errors."""
        return float(stats.t.ppf(special.ndtr(CLEAR_ERRORS), max(self.units - 1, 1)))

    @property
    def total(self) -> float:
        return float(self.rows * np.average(self.pointwise, weights=self.counts))

    @property
    def se(self) -> float:
        """Over the units, since rows that are held out together also err together."""
        if self.units < 2 or not np.isfinite(self.pointwise).all():
            return np.nan
        counts = np.ones(len(self.pointwise)) if self.counts is None else self.counts
        if self.unit is None:
            squares = (self.pointwise - self.total / self.rows) ** 2
            variance = float(counts @ squares) / (self.units - 1)
        else:
            variance = np.bincount(self.unit, counts * self.pointwise).var(ddof=1)
        return float(self.rows / counts.sum() * np.sqrt(variance * self.units))

    def __sub__(self, other: "Scores") -> "Scores":
        return Scores(self.pointwise - other.pointwise, self.rows, self.unit, self.counts)


@dataclass(frozen=True, eq=False)
class Standing:
    """One model's figures."""

    name: str
    result: Result
    verdict: Verdict
    """The worse of the fit's own and that of its scores."""
    scores: Scores | None = None
    """Those that it is ranked by."""
    figures: Mapping[str, float | int | str | bool | None] = field(default_factory=dict)
    """By their keys in the JSON."""
    notes: tuple[str, ...] = ()
    pareto_k: Array | None = None
    """At the rows that were weighted."""

    def figure(self, key: str) -> float:
        """NaN where the figure does not exist."""
        value = self.figures.get(key)
        return np.nan if value is None else float(value)

    @property
    def is_clearly_worse(self) -> bool:
        """Than the best model."""
        if self.scores is None or self.scores.units < FEWEST_UNITS:
            return False
        gap, error = -self.figure("elpd_diff"), self.figure("elpd_diff_se")
        return gap > SMALL_DIFFERENCE and gap > self.scores.clear_errors * error


@dataclass(frozen=True, repr=False, eq=False)
class Standings:
    models: tuple[Standing, ...]
    """Best first."""
    criterion: str
    """How rows were held out, as in "leave-one-out" or "10-fold cross-validation"."""
    rows: int
    dropped: int
    positions: Array
    """The rows of the user's table that `Standing.scores` follow."""
    seed: int
    shared_notes: tuple[str, ...] = ()

    @property
    def units(self) -> int | None:
        """How many groups, blocks or single rows were held out. Standard errors are over these."""
        scores = self.models[0].scores
        return None if scores is None else scores.units

    @property
    def notes(self) -> tuple[str, ...]:
        """Each is given once, with the models that it is about."""
        about: dict[str, list[str]] = {}
        for model in self.models:
            for note in model.notes:
                about.setdefault(note, []).append(model.name)
        own = (
            f"{'Every model' if len(names) == len(self.models) > 1 else ', '.join(names)}: {note}"
            for note, names in about.items()
        )
        return (*self.shared_notes, *own)

    @property
    def answer(self) -> str:
        scored = [model for model in self.models if model.scores is not None]
        if not scored:
            return "No model could be scored."
        best, *rest = scored
        sentences = [
            f"{best.name} predicts best, by {self.criterion}"
            if rest
            else f"Only {best.name} has a score"
        ]
        if close := [model.name for model in rest if not model.is_clearly_worse]:
            sentences.append(f"Too close to call: {', '.join(close)}")
        if worse := [model.name for model in rest if model.is_clearly_worse]:
            sentences.append(f"Clearly worse: {', '.join(worse)}")
        if doubtful := [model.name for model in self.models if model.verdict != "trusted"]:
            sentences.append(f"The computation is in doubt for {', '.join(doubtful)}")
        return ". ".join(sentences) + "."


def stacking_weights(pointwise: Array, counts: Array | None = None) -> Array:
    """The mixture w that maximises Σᵢ log Σₖ wₖ p(yᵢ | model k), from (rows, models) log scores."""
    densities = np.exp(pointwise - pointwise.max(axis=1, keepdims=True))

    shares = (
        np.full(len(pointwise), 1 / len(pointwise)) if counts is None else counts / counts.sum()
    )

    # The last term makes the best weights sum to one, which leaves only bounds to keep.
    def loss(weights: Array) -> tuple[float, Array]:
        mixed = densities @ weights
        return weights.sum() - shares @ np.log(mixed), 1 - (shares / mixed) @ densities

    count = densities.shape[1]
    weights = optimize.minimize(
        loss,
        np.full(count, 1 / count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-12, None)] * count,
        options={"ftol": 1e-15, "gtol": 1e-10},
    ).x
    weights[weights < 1e-11] = 0
    return weights / weights.sum()
