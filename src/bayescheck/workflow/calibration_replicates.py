"""One replicate of a calibration: draw a truth, simulate an outcome, refit, and rank."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescheck.checks.calibration import Replicate, fractional_ranks
from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import Predicting, Simulating
from bayescheck.core.estimate import Estimate
from bayescheck.core.target import Target
from bayescheck.core.verdict import Verdict
from bayescheck.cores import single_threaded_blas
from bayescheck.errors import Failed
from bayescheck.methods import Method
from bayescheck.workflow.verbs import fit

# Few enough that draws of a chain which passed its checks are nearly independent.
MOST_RANKED_DRAWS = 199
FEWEST_RANKED_DRAWS = 19
# The log likelihood of some rows is as valid a quantity as that of all.
MOST_LIKELIHOOD_ROWS = 500
LOG_LIKELIHOOD = "the log likelihood"
OUT_OF_TIME = Verdict("failed", "The time limit passed first; raise it, or run fewer replicates.")


@dataclass(frozen=True)
class Job:
    target: Simulating
    method: Method
    seed: int
    deadline: float | None
    """By `time.time`, the one clock that other machines share."""

    def replicate(self, number: int) -> Replicate:
        """It depends on the seed and its number alone, and so not on where or when it runs."""
        time_left = None if self.deadline is None else self.deadline - time.time()
        if time_left is not None and time_left <= 0:
            return Replicate(OUT_OF_TIME)
        rng = np.random.default_rng([self.seed, number])
        with single_threaded_blas(), np.errstate(all="ignore"):
            try:
                true, target = simulate(self.target, rng)
            except Failed as reason:
                return Replicate(Verdict("failed", str(reason)))
            seed = int(rng.integers(2**31))
            result = fit(target, method=self.method, seed=seed, time_limit=time_left)
            if result.estimate is None:
                return Replicate(result.verdict)
            draws = _thinned(result.estimate, result.diagnostics)
            drawn = _quantities(result.target, draws, target)
            names, true_values = tuple(true), np.concatenate(list(true.values()))
            matrix = np.column_stack([drawn[name] for name in names])
            return Replicate(result.verdict, names, fractional_ranks(true_values, matrix, rng))


def simulate(target: Simulating, rng: np.random.Generator) -> tuple[dict[str, Array], Target]:
    """The true quantities of one draw from the prior, and the target refitted to its outcome."""
    drawn = target.simulate(rng)
    return _quantities(drawn.source, drawn.values, drawn.refitted), drawn.refitted


def _thinned(estimate: Estimate, diagnostics: Mapping[str, Any]) -> Array:
    """Evenly spaced draws, fewer than the effective number: neighbours would pile up ranks."""
    sizes = [diagnostics.get(key) or np.inf for key in ("ess_bulk_min", "ess_tail_min")]
    count = min(max(min(sizes) / 2, FEWEST_RANKED_DRAWS), MOST_RANKED_DRAWS, len(estimate.draws))
    return estimate.draws[np.linspace(0, len(estimate.draws) - 1, int(count)).astype(int)]


def _quantities(target: Target, values: Array, observing: Target) -> dict[str, Array]:
    """Probes show lost correlations. The likelihood shows a method that ignores the data.

    `values` follow the layout of `target`, and `observing` holds the simulated outcome.
    """
    named = dict(zip(target.layout.labels, values.T, strict=False)) | target.probes(values)
    if isinstance(target, Predicting) and isinstance(observing, Predicting):
        rows = np.unique(np.linspace(0, len(target.y) - 1, MOST_LIKELIHOOD_ROWS).astype(int))
        rows = rows[~np.isnan(observing.y[rows])]
        latent = target.latent(values, observing.table.frame.iloc[rows])
        terms = target.family.log_density(observing.y[rows], latent.mean, **latent.given)
        named[LOG_LIKELIHOOD] = terms.sum(axis=1)
    return named
