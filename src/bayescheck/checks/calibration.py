"""Simulation-based calibration: whether true values rank uniformly among a method's draws.

A truth drawn from the prior is, given the data simulated from it, one more draw from the
posterior. So is any function of it, even one that reads the data.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import exp, sqrt

import numpy as np
import pandas as pd
from scipy import special, stats

from bayescheck.core.arrays import Array
from bayescheck.core.target import Target
from bayescheck.core.verdict import BEST_FIRST, Verdict, worst

# The chance that a correct method fails, over all quantities and all three tests of each.
FALSE_ALARM = 0.01
TESTS = ("bias", "width", "shape")
POWER = 0.8
# A pass earns trust only if it would have shown a bias of this many posterior sds.
LARGEST_UNSEEN_BIAS = 0.5
FEWEST_REPLICATES = 10
# A 95% interval's promise means little once more replicates than this are missing.
TRUSTED_MISSING_SHARE, UNTRUSTED_MISSING_SHARE = 0.02, 0.2


@dataclass(frozen=True)
class Replicate:
    """One simulated table and its fit. With no result, `ranks` is None."""

    verdict: Verdict
    """The fit's own."""
    names: tuple[str, ...] = ()
    ranks: Array | None = None


def fractional_ranks(truth: Array, draws: Array, rng: np.random.Generator) -> Array:
    """(draws below + U·(ties + 1)) / (draws + 1): exactly uniform for any number of draws."""
    # A quantity that a constraint holds at zero differs from draw to draw only by rounding.
    rounding = 1e-13 * np.abs(truth[np.isfinite(truth)]).max(initial=0)
    ties = np.isclose(draws, truth, rtol=1e-12, atol=rounding, equal_nan=True)
    below = ((draws < truth) & ~ties).sum(axis=0)
    return (below + rng.uniform(size=len(truth)) * (ties.sum(axis=0) + 1)) / (len(draws) + 1)


def rank_tests(ranks: Array) -> dict[str, Array]:
    """Three tests of each column of (replicates, quantities), by `TESTS`, with their figures.

    Under uniformity z = Φ⁻¹(rank) is standard normal, so that its mean is normal and its sum of
    squared deviations is χ². ArviZ's test of the whole ECDF takes every other shape.
    """
    from arviz_stats.base import array_stats

    count, z = len(ranks), special.ndtri(ranks)
    squares = stats.chi2(count - 1)
    spread = z.var(axis=0) * count
    return {
        "bias": -z.mean(axis=0),
        "width": 1 / z.std(axis=0, ddof=1),
        "p_bias": 2 * special.ndtr(-np.abs(z.mean(axis=0)) * sqrt(count)),
        "p_width": 2 * np.minimum(squares.cdf(spread), squares.sf(spread)),
        "p_shape": array_stats.uniformity_test(ranks.T, method="pot_c")[0],
    }


@dataclass(frozen=True, repr=False, eq=False)
class CalibrationRecord:
    target: Target
    method: str
    replicates: tuple[Replicate, ...]
    seed: int
    level: float
    seconds: float
    notes: tuple[str, ...] = ()

    @cached_property
    def _ranked(self) -> list[Replicate]:
        return [replicate for replicate in self.replicates if replicate.ranks is not None]

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """The truth's fractional rank among the draws: a row a replicate, a column a quantity."""
        numbers = [at for at, each in enumerate(self.replicates) if each.ranks is not None]
        return pd.DataFrame(
            np.array([each.ranks for each in self._ranked]) if numbers else None,
            pd.Index(numbers, name="replicate"),
            pd.Index(self._ranked[0].names if numbers else (), name="quantity"),
        )

    def coverage(self, level: float | Array) -> Array:
        """How often each quantity's equal-tailed interval held the truth; levels as a column."""
        needed = np.abs(2 * self.ranks.to_numpy() - 1)
        return np.mean(needed <= np.asarray(level)[..., None], axis=-2)

    @property
    def fit_verdicts(self) -> dict[str, int]:
        """How many replicates' fits got each verdict on their own."""
        counts = Counter(str(replicate.verdict) for replicate in self.replicates)
        return {grade: counts[grade] for grade in BEST_FIRST if grade in counts}

    @property
    def failures(self) -> dict[str, int]:
        """How many replicates had no result for each reason, the commonest first."""
        reasons = (each.verdict.reasons[0] for each in self.replicates if each.ranks is None)
        return dict(Counter(reasons).most_common())

    @property
    def threshold(self) -> float:
        """The p-value below which one test fails, by Bonferroni's bound."""
        return FALSE_ALARM / (len(TESTS) * max(self.ranks.shape[1], 1))

    @property
    def detectable(self) -> dict[str, float] | None:
        """The bias, in posterior sds, and the ratio of sds that it finds four times in five."""
        if not self.is_testable:
            return None
        reach = float(special.ndtri(POWER) - special.ndtri(self.threshold / 2))
        count = len(self.ranks)
        return {"bias": reach / sqrt(count), "sd_ratio": exp(reach / sqrt(2 * count))}

    @property
    def is_testable(self) -> bool:
        return len(self.ranks) >= FEWEST_REPLICATES

    @cached_property
    def _table(self) -> pd.DataFrame:
        if not self.is_testable:
            return pd.DataFrame()
        tests = rank_tests(self.ranks.to_numpy())
        table = pd.DataFrame({"coverage": self.coverage(self.level)} | tests, self.ranks.columns)
        table["p"] = table[[f"p_{test}" for test in TESTS]].min(axis=1)
        return table.assign(passed=table["p"] >= self.threshold)

    def table(self) -> pd.DataFrame:
        """One row a quantity: its intervals' coverage, its bias and width, and the p-values."""
        return self._table.copy()

    @cached_property
    def verdict(self) -> Verdict:
        if not self.is_testable:
            grade = "unavailable" if set(self.fit_verdicts) == {"unavailable"} else "failed"
            return Verdict(grade, self._missing_sentence())
        return worst([self._judge_ranks(), self._judge_missing()])

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.verdict.reasons

    @property
    def answer(self) -> str:
        if not self.is_testable:
            return f"There are too few results to calibrate {self.method}."
        if not self._table["passed"].all():
            return f"{self.method} is not calibrated for this model and design."
        doubt = "" if self.verdict == "trusted" else ", but that does not settle it"
        return f"{self.method} passes calibration for this model and design{doubt}."

    @property
    def power(self) -> str:
        """What a pass and a failure are worth, in a sentence or two."""
        if (seen := self.detectable) is None:
            return ""
        return (
            f"A correct method fails at most {FALSE_ALARM:.0%} of the time. With "
            f"{len(self.ranks):,} replicates the test finds, four times in five, a steady bias of "
            f"{seen['bias']:.2f} sd or sds off by a factor of {seen['sd_ratio']:.2f}. It may miss "
            "smaller errors, and errors on tables that the prior rarely gives, as yours may be."
        )

    def _judge_ranks(self) -> Verdict:
        failed = self._table[~self._table["passed"]]
        if len(failed):
            # The p-values of gross faults all round to zero, so their sizes choose among them.
            row = failed.iloc[int(np.argmax(np.maximum(*_sizes(failed))))]
            share = f"{len(failed):,} of {len(self._table):,} quantities fail"
            return Verdict(
                "untrusted",
                f"{_fault(row)}, and its {100 * self.level:g}% intervals hold the truth "
                f"{row['coverage']:.0%} of the time ({share}); use another method.",
            )
        if self.detectable and (bias := self.detectable["bias"]) > LARGEST_UNSEEN_BIAS:
            return Verdict(
                "caution",
                f"No test failed, but {len(self.ranks)} replicates can miss a bias of {bias:.2f} "
                "sd; run more.",
            )
        return Verdict("trusted")

    def _judge_missing(self) -> Verdict:
        share = 1 - len(self.ranks) / len(self.replicates)
        if share <= TRUSTED_MISSING_SHARE:
            return Verdict("trusted")
        grade = "untrusted" if share > UNTRUSTED_MISSING_SHARE else "caution"
        return Verdict(grade, self._missing_sentence())

    def _missing_sentence(self) -> str:
        return (
            f"{sum(self.failures.values()):,} of {len(self.replicates):,} replicates had no "
            f"result. The commonest reason: {next(iter(self.failures))}"
        )


def _sizes(figures: pd.DataFrame | pd.Series) -> tuple[Array, Array]:
    """Of the bias and of the error in width, in a unit in which they are equally easy to see."""
    return np.abs(figures["bias"]), sqrt(2) * np.abs(np.log(figures["width"]))


def _fault(row: pd.Series) -> str:
    bias, width = _sizes(row)
    if row["p_bias"] < FALSE_ALARM and bias >= width:
        side = "high" if row["bias"] > 0 else "low"
        return f"The draws of {row.name} are about {abs(row['bias']):.2f} sd too {side}"
    if row["p_width"] < FALSE_ALARM:
        return f"The draws of {row.name} are too {'narrow' if row['width'] < 1 else 'wide'}"
    return f"The ranks of {row.name} are not uniform"
