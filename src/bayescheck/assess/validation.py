"""Scores from refitting on part of the rows: k-fold, one split, out-of-bag, a rolling origin."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from bayescheck.assess.leave_one_out import Refit, held_out
from bayescheck.assess.standing import Scores
from bayescheck.core.arrays import Array
from bayescheck.core.frequencies import are_whole, written_out
from bayescheck.core.result import Result
from bayescheck.core.verdict import Verdict
from bayescheck.errors import InputError, unknown
from bayescheck.progress import progress

# A split holds out one part in so many. Twenty resamples leave one row in 10,000 never out.
USUAL_FOLDS = {"kfold": 10, "split": 5, "bootstrap": 20, "rolling": 10}
MOST_FOLDS, MOST_COPIES = 1000, 1_000_000


@dataclass(frozen=True, eq=False)
class Validation:
    """One way to divide the rows, which every model shares."""

    scheme: str
    folds: int
    unit: Array
    """Each row's unit, counted from 0, in order of time if that matters. Units stay whole."""
    seed: int
    row: Array
    """Rows with weights are divided as if written out, and this is the row of each copy."""
    weights: Array
    """Of each copy."""

    @classmethod
    def of(
        cls, scheme: str, folds: int | None, keys: Array | None, seed: int, repeats: Array
    ) -> "Validation":
        """Rows that share a key stay together."""
        if scheme not in USUAL_FOLDS:
            raise unknown("validation", str(scheme), ["loo", *USUAL_FOLDS])
        row = np.arange(len(repeats))
        if keys is None and scheme != "rolling" and are_whole(repeats):
            row = written_out(repeats, max(MOST_COPIES, len(repeats)))
        keys = np.arange(len(row)) if keys is None else keys
        distinct, unit = np.unique(keys, return_inverse=True)
        if len(distinct) < 2:
            raise InputError("Validation needs two rows or more, which differ in any `by` column.")
        limits = {"bootstrap": MOST_FOLDS, "rolling": max(len(distinct) // 2, 1)}
        most = min(limits.get(scheme, len(distinct)), MOST_FOLDS)
        least = 1 if scheme == "rolling" else 2
        folds = min(USUAL_FOLDS[scheme], most) if folds is None else folds
        if not isinstance(folds, Integral) or not least <= folds <= most:
            raise InputError(
                f"With these rows, {scheme} takes {least} to {most:,} folds, not {folds!r}."
            )
        return cls(scheme, int(folds), unit, seed, row, (repeats / np.bincount(row))[row])

    @property
    def title(self) -> str:
        return {
            "kfold": f"{self.folds}-fold cross-validation",
            "split": f"one split that holds out {1 / self.folds:.0%} of the rows",
            "bootstrap": f"out-of-bag scores from {self.folds} resamples",
            "rolling": f"a rolling origin in {self.folds} steps",
        }[self.scheme]

    def divisions(self) -> Iterator[tuple[Array, Array]]:
        """The rows to fit, and the rows to score."""
        rng, units = np.random.default_rng(self.seed), int(self.unit.max()) + 1
        every = np.arange(len(self.unit))
        if self.scheme == "bootstrap":
            for _ in range(self.folds):
                # A row drawn twice is fitted once: a flexible model takes repeats for zero noise.
                in_bag = np.isin(self.unit, rng.integers(units, size=units))
                yield every[in_bag], every[~in_bag]
        elif self.scheme == "rolling":
            for block in np.array_split(np.arange(units - units // 2, units), self.folds):
                yield every[self.unit < block[0]], every[np.isin(self.unit, block)]
        else:
            fold = (rng.permutation(units) % self.folds)[self.unit]
            for at in range(1 if self.scheme == "split" else self.folds):
                yield every[fold != at], every[fold == at]

    @property
    def scored(self) -> Array:
        """The rows that some division leaves out."""
        return self.row[np.unique(np.concatenate([left for _, left in self.divisions()]))]

    def score(self, result: Result, refit: Refit) -> tuple[Scores | None, Verdict]:
        """A row that is left out several times gets the mean of its log scores."""
        totals, times = np.zeros((2, len(self.unit)))
        verdicts, unit = [], self.unit.copy()
        with progress(f"Refitting for {self.title}", self.folds) as advance:
            for fold, (kept, left) in enumerate(self.divisions()):
                counts = np.bincount(self.row[kept], self.weights[kept], self.row[-1] + 1)
                rows, place = np.unique(self.row[left], return_inverse=True)
                scores, verdict = held_out(result, refit, counts, rows)
                if verdict in ("failed", "unavailable"):
                    reasons = " ".join(verdict.reasons[:1])
                    return None, Verdict("failed", f"A refit gave no result. {reasons}")
                totals[left] += scores[place]
                times[left] += 1
                if self.scheme == "rolling":
                    # Every row of a block is forecast from the same past.
                    unit[left] = fold
                verdicts.append(verdict)
                advance()
        pointwise = totals[times > 0] / times[times > 0]
        least = max(verdicts, key=lambda verdict: verdict.rank)
        if least != "trusted":
            share = f"{verdicts.count(least)} of {len(verdicts)}"
            least = Verdict(least, f"In {share} refits: {' '.join(least.reasons[:1])}")
        held_together = np.unique(unit[times > 0], return_inverse=True)[1]
        counts = self.weights[times > 0]
        return Scores(pointwise, counts.sum(), held_together, counts), least
