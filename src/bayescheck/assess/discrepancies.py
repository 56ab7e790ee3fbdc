"""Features of the outcome that a family may fail to reproduce, each set against replicates.

Each check returns a sentence if the data stand out, and None if they do not.
"""

import numpy as np

from bayescheck.assess.replicates import Replicates
from bayescheck.core.arrays import Array
from bayescheck.core.families import Family

LEAST_ROWS = 8
# The data stand out when they are this many of the replicates' sds above the replicates' mean...
STANDS_OUT = 4.0
# ...and also this many times that mean, since with enough rows any small excess is detectable.
LEAST_EXCESS = 1.25
# Added to each variance, so that one event where hardly any was expected cannot decide the check.
VARIANCE_FLOOR = 0.5
REMEDIES = {
    "poisson": 'use family = "negative_binomial"',
    "binomial": "add a missing predictor, or a group term with a level for each row",
}


def overdispersion(family: Family, replicates: Replicates) -> str | None:
    """By Pearson's statistic, Σ (y − μ)² / (V + ½) over Σ V / (V + ½), whose mean is 1."""
    if family.name not in REMEDIES:
        return None
    eta, given = replicates.latent.mean, replicates.latent.given
    variance = family.information(eta, **given)
    expected = (variance / (variance + VARIANCE_FLOOR)).sum(axis=1)

    def pearson(y: Array) -> Array:
        # Under a canonical link the score is y − μ, and its variance is V.
        squares = family.score(y, eta, **given) ** 2 / (variance + VARIANCE_FLOOR)
        return squares.sum(axis=1) / np.maximum(expected, np.finfo(float).tiny)

    ratio = float(np.median(pearson(replicates.observed)))
    if not _stands_out(ratio, pearson(replicates.simulated), replicates):
        return None
    return (
        f"The counts show overdispersion: they vary {ratio:,.1f} times as much as the "
        f"{family.name} family allows, so the intervals are too narrow; {REMEDIES[family.name]}."
    )


def excess_zeros(family: Family, replicates: Replicates) -> str | None:
    if family.support != "count":
        return None
    observed = float(np.mean(replicates.observed == 0))
    simulated = np.mean(replicates.simulated == 0, axis=1)
    if observed * len(replicates.observed) < 5 or not _stands_out(observed, simulated, replicates):
        return None
    return f"{observed:.0%} of the counts are zero, where the model expects {simulated.mean():.0%}."


def heavy_tails(family: Family, replicates: Replicates) -> str | None:
    """By the kurtosis of the residuals."""
    if family.name != "normal":
        return None

    def kurtosis(y: Array) -> Array:
        squares = (y - replicates.latent.mean) ** 2
        with np.errstate(all="ignore"):
            return (squares**2).mean(axis=1) / squares.mean(axis=1) ** 2

    observed = float(np.median(kurtosis(replicates.observed)))
    if not _stands_out(observed, kurtosis(replicates.simulated), replicates):
        return None
    return (
        f"The residuals have heavier tails than a normal's (kurtosis {observed:,.1f}, against 3); "
        'look for outliers, or use family = "student_t".'
    )


def _stands_out(observed: float, simulated: Array, replicates: Replicates) -> bool:
    centre = simulated.mean()
    limit = max(centre + STANDS_OUT * simulated.std(), LEAST_EXCESS * centre, simulated.max())
    return len(replicates.observed) >= LEAST_ROWS and bool(observed > limit)
