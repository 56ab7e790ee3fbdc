"""Leave-one-out scores: exact where they can be, else by PSIS, refitting where that fails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.assess.common import is_streamed, repeats
from bayescheck.assess.pointwise import at_mean, given_every_effect, log_predictive, pieces, smooth
from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import MaybeImproper
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.result import Result
from bayescheck.core.verdict import Verdict
from bayescheck.errors import InputError
from bayescheck.progress import progress

type Refit = Callable[[DeclaredTarget], Result]

TRUSTED = Verdict("trusted")
MOST_WEIGHTED_ROWS = 5_000
# Of a larger table: the worst-fitted rows, which are the likeliest to sway it, and a random few.
SURPRISING_ROWS, SAMPLED_ROWS = 300, 2_000


@dataclass(frozen=True, eq=False)
class Subsample:
    """The rows to score at every draw, and how their scores extend to the rest.

    Every row gets a cheap baseline, which the sample corrects on average: the difference
    estimator of Magnusson and others (2020).
    """

    baseline: Array
    chosen: Array
    certain: int
    """The first so many of `chosen` stand only for themselves."""

    @classmethod
    def of(cls, result: Result, positions: Array, rng: np.random.Generator) -> "Subsample":
        count = len(positions)
        if count <= MOST_WEIGHTED_ROWS:
            return cls(np.zeros(count), np.arange(count), count)
        mean = result.posterior.draws.mean(axis=0, keepdims=True)
        baseline = np.concatenate([p.log_likelihood[0] for p in pieces(result, positions, mean)])
        if not np.isfinite(baseline).all():
            baseline = np.zeros(count)
        surprising, rest = np.split(np.argsort(baseline, kind="stable"), [SURPRISING_ROWS])
        sampled = rng.choice(rest, SAMPLED_ROWS, replace=False)
        return cls(baseline, np.concatenate([surprising, sampled]), SURPRISING_ROWS)

    @property
    def is_whole(self) -> bool:
        return self.certain == len(self.baseline)

    def extend(self, scores: Array) -> Array:
        whole = self.baseline + (0.0 if self.is_whole else self._corrections(scores).mean())
        whole[self.chosen] = scores
        return whole

    def error(self, scores: Array) -> float:
        """The standard error that sampling adds to the sum of `extend(scores)`."""
        others = len(self.baseline) - self.certain
        variance = self._corrections(scores).var(ddof=1) * (1 / SAMPLED_ROWS - 1 / others)
        return float(others * np.sqrt(variance))

    def _corrections(self, scores: Array) -> Array:
        return (scores - self.baseline[self.chosen])[self.certain :]


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Each array has an entry a row."""

    scores: Array
    fitted: Array
    """log p(yᵢ | every row)."""
    deviance: Array
    """Its posterior mean."""
    deviance_at_mean: Array
    basis: str
    pareto_k: Array | None = None
    refitted: int = 0
    sampling_error: float | None = None
    verdict: Verdict = TRUSTED
    notes: tuple[str, ...] = ()


def leave_one_out(
    result: Result,
    positions: Array,
    refit: Refit,
    max_refits: int,
    rng: np.random.Generator,
) -> LeftOut:
    target, exact = result.declared, result.posterior.exact
    known = None if exact is None else exact.leave_one_out()
    # One copy of a row is left out, or all of a row that weighs less.
    removed = np.minimum(repeats(target), 1)
    if known is not None and (
        len(known) != len(target.y) or np.isnan(known).any() or removed.min() < 1
    ):
        known = None
    sample = Subsample.of(result, positions, rng)
    summaries, weighted = [], []
    with progress("Scoring the rows", len(sample.chosen)) as advance, np.errstate(all="ignore"):
        for piece in pieces(result, positions[sample.chosen]):
            check_time()
            inside = given_every_effect(result, piece)
            each = inside.log_likelihood
            fitted = special.logsumexp(each, axis=0) - np.log(len(each))
            summaries.append([fitted, -2 * each.mean(axis=0), -2 * at_mean(target.family, inside)])
            if known is None:
                smoothed = smooth(piece.log_likelihood * removed[piece.positions])
                scores = special.logsumexp(smoothed.log_weights + piece.log_likelihood, axis=0)
                weighted.append([scores, smoothed.pareto_k, smoothed.reliable])
            advance(len(piece.y))
        fitted, deviance, plugged = np.concatenate(summaries, axis=1)
        in_sample = (
            sample.extend(fitted),
            -2 * sample.extend(-deviance / 2),
            -2 * sample.extend(-plugged / 2),
        )
    if known is not None:
        return LeftOut(known[positions], *in_sample, basis="exact")

    scores, pareto_k, reliable = np.concatenate(weighted, axis=1)
    doubtful = np.flatnonzero((reliable == 0) | ~np.isfinite(scores))
    budget = 0 if is_streamed(target) or len(target.y) < 2 else max_refits
    again = _refitted(result, positions[sample.chosen[doubtful]], refit, budget)
    mended = ~np.isnan(again)
    scores[doubtful[mended]] = again[mended]
    notes = []
    if mended.any():
        together = (
            f", in {budget} batches, which errs on the low side" if len(doubtful) > budget else ""
        )
        notes.append(
            f"Pareto k was too high at {_rows(mended.sum())}, so the model was refitted without "
            f"{'it' if mended.sum() == 1 else 'them'}{together}."
        )
    if not sample.is_whole:
        notes.append(
            f"PSIS ran on {len(sample.chosen):,} of {len(positions):,} rows, and corrects a "
            "cheaper score of all; elpd_loo_sampling_se is the error that this adds."
        )
    return LeftOut(
        sample.extend(scores),
        *in_sample,
        "psis",
        pareto_k,
        int(mended.sum()),
        None if sample.is_whole else sample.error(scores) * np.mean(repeats(target) ** 2) ** 0.5,
        _verdict(int((~mended).sum()), budget),
        tuple(notes),
    )


def held_out(result: Result, refit: Refit, kept: Array, left: Array) -> tuple[Array, Verdict]:
    """Scores at the positions `left`, from a fit with each row counted `kept` times.

    They are NaN if that gave no result.
    """
    target = result.declared
    part = target.reweighted(kept)
    if not _has_posterior(part):
        # The predictive is then infinitely wide, which is a sound result and no failure.
        return np.full(len(left), -np.inf), TRUSTED
    again = refit(part)
    if again.estimate is None:
        return np.full(len(left), np.nan), again.verdict
    return log_predictive(again, target.table.frame.iloc[left], target.y[left]), again.verdict


def _has_posterior(part: DeclaredTarget) -> bool:
    """Under flat priors, the rows that were left out may have been all that bounded it."""
    if isinstance(part, MaybeImproper):
        try:
            part.require_proper()
        except InputError:
            return False
    return True


def _refitted(result: Result, doubtful: Array, refit: Refit, budget: int) -> Array:
    """With more rows than refits, several are left out at once. NaN where a refit is unsound."""
    scores, every = np.full(len(doubtful), np.nan), repeats(result.declared)
    batches = min(budget, len(doubtful))
    if batches == 1 and len(doubtful) == len(every):
        return scores
    with progress("Refitting where Pareto k is high", batches) as advance:
        for batch in range(batches):
            left = doubtful[batch::batches]
            kept = (every - np.bincount(left, minlength=len(every))).clip(0)
            found, verdict = held_out(result, refit, kept, left)
            if verdict in ("trusted", "caution"):
                scores[batch::batches] = found
            advance()
    return scores


def _verdict(unmended: int, budget: int) -> Verdict:
    if not unmended:
        return TRUSTED
    remedy = (
        "refitting gave no sound result; raise any time limit, or use firmer priors"
        if budget
        else "no refit was allowed; raise max_refits, or use k-fold validation"
    )
    return Verdict(
        "caution",
        f"Pareto k is too high at {_rows(unmended)}, so elpd_loo may be too high, and {remedy}.",
    )


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
