"""Features of the outcome that a model may fail to reproduce, each set against replicates.

A family names those that apply to it. Each returns a sentence with a remedy if the data stand
out, and None if they do not.
"""

from collections.abc import Callable
from itertools import islice

import numpy as np

from bayescheck.assess.replicates import Replicates
from bayescheck.core.arrays import Array
from bayescheck.core.family import Family
from bayescheck.families import FAMILIES

type Check = Callable[[Family, Replicates], str | None]

LEAST_ROWS, LEAST_TIED = 8, 5
# The data stand out when they are this many of the replicates' sds above the replicates' mean...
STANDS_OUT = 4.0
# ...and also this many times that mean, since with enough rows any small excess is detectable.
LEAST_EXCESS = 1.25
# Added to each variance, so that one event where hardly any was expected cannot decide the check.
VARIANCE_FLOOR = 0.5
# Sizes below which a fault, however sure, changes little.
LEAST_SKEW, LEAST_NOISE_RATIO, LEAST_BEND, LEAST_DISTANCE = 0.25, 1.75, 0.05, 0.08
# Statistics of the data vary little between draws, so a few draws give their median.
FEW = slice(None, None, 8)


def pile_up(family: Family, replicates: Replicates) -> str | None:
    """Many rows at zero or at an end of the range, where a density gives no two the same value."""
    values, counts = np.unique(replicates.observed, return_counts=True)
    top, total = counts.argmax(), counts.sum()
    at_an_end, others = top in (0, len(values) - 1), np.delete(counts, top).max(initial=0)
    is_spike = (at_an_end or values[top] == 0) and counts[top] >= max(3 * others, total / 10)
    if counts[top] < LEAST_TIED or not (is_spike or (at_an_end and counts[top] >= total / 3)):
        return None
    if len(values) == 2:
        remedy = 'for two values use family = "bernoulli"'
    elif top == 0 and values[0] >= 0 and (values == values.round()).all():
        remedy = 'for counts use family = "negative_binomial" or "poisson"'
    elif top == 0 and values[0] == 0:
        remedy = 'use family = "hurdle_gamma" or "hurdle_lognormal", or left_censored for a floor'
    elif at_an_end:
        remedy = f"if the measurement stops there, use {'right' if top else 'left'}_censored"
    else:
        remedy = (
            'fit whether a row has that value with family = "bernoulli", and the other rows on '
            "their own"
        )
    value = "zero" if values[top] == 0 else f"{values[top]:g}"
    return (
        f"{counts[top] / total:.0%} of the outcomes are {value}, which the {family.name} family "
        f"cannot reproduce, so its predictions and intervals are off; {remedy}."
    )


def overdispersion(family: Family, replicates: Replicates) -> str | None:
    """By Pearson's statistic, Σ (y − μ)² / (V + ½) over Σ V / (V + ½), whose mean is 1."""
    mean, variance = family.moments(replicates.latent.mean, **replicates.latent.given)
    expected = (variance / (variance + VARIANCE_FLOOR)).sum(axis=1)

    def pearson(y: Array) -> Array:
        squares = (y - mean) ** 2 / (variance + VARIANCE_FLOOR)
        return squares.sum(axis=1) / np.maximum(expected, np.finfo(float).tiny)

    ratio = float(np.median(pearson(replicates.observed)))
    if not _stands_out(ratio, pearson(replicates.simulated)):
        return None
    return (
        f"The counts show overdispersion: they vary {ratio:,.1f} times as much as the "
        f"{family.name} family allows, so the intervals are too narrow; {family.wider}."
    )


def excess_zeros(family: Family, replicates: Replicates) -> str | None:
    observed = float(np.mean(replicates.observed == 0))
    simulated = np.mean(replicates.simulated == 0, axis=1)
    if observed * len(replicates.observed) < LEAST_TIED or not _stands_out(observed, simulated):
        return None
    remedy = 'fit the zeros on their own with family = "bernoulli"'
    if (inflated := f"zero_inflated_{family.name}") in FAMILIES:
        remedy = f'give the zeros their own chance with family = "{inflated}"'
    first = f"{family.wider}, or " if family.wider else ""
    return (
        f"{observed:.0%} of the counts are zero, where the model expects {simulated.mean():.0%}; "
        f"{first}{remedy}."
    )


def skew(family: Family, replicates: Replicates) -> str | None:
    """By how far the residuals' median is from the middle of their central 90%.

    That is measured from where the family's own noise has it.
    """

    def offset(low: Array, middle: Array, high: Array) -> Array:
        return (high + low - 2 * middle) / (high - low)

    given = replicates.latent.components(FEW).given
    own = offset(*(family.quantile(level, np.zeros(()), **given) for level in (0.05, 0.5, 0.95)))

    def lopsidedness(residuals: Array) -> Array:
        ordered, cut = np.sort(residuals, axis=1), residuals.shape[1] // 20
        return offset(*ordered[:, [cut, residuals.shape[1] // 2, -1 - cut]].T) - own.mean()

    real, simulated = _residuals(family, replicates)
    observed = float(np.median(lopsidedness(real)))
    if abs(observed) < LEAST_SKEW or not _stands_out(
        abs(observed), np.abs(lopsidedness(simulated))
    ):
        return None
    can_log = observed > 0 and replicates.observed.min() > 0
    return (
        f"The residuals are skewed to the {'right' if observed > 0 else 'left'}, so the intervals "
        f"for new rows are off; {'take the log of' if can_log else 'transform'} the outcome."
    )


def heavy_tails(family: Family, replicates: Replicates) -> str | None:
    """By the kurtosis of the residuals."""

    def kurtosis(residuals: Array) -> Array:
        squares = np.square(residuals - residuals.mean(axis=1, keepdims=True))
        return np.square(squares).mean(axis=1) / squares.mean(axis=1) ** 2

    real, simulated = _residuals(family, replicates)
    observed = float(np.median(kurtosis(real)))
    if not _stands_out(observed, kurtosis(simulated)):
        return None
    return (
        f"The residuals have heavier tails than a normal's (kurtosis {observed:,.1f}, against 3); "
        f"{family.wider}."
    )


def changing_noise(family: Family, replicates: Replicates) -> str | None:
    """By the residuals' median size in the thirds of the rows with the extreme predictions."""
    eta = replicates.latent.mean
    if not np.ptp(eta[0]):
        return None
    low, _, high = np.array_split(np.argsort(eta.mean(axis=0)), 3)

    def log_ratio(residuals: Array) -> Array:
        sizes = [np.median(np.abs(residuals[:, rows]), axis=1) for rows in (low, high)]
        return np.log(sizes[1] / sizes[0])

    real, simulated = _residuals(family, replicates)
    observed = float(np.median(log_ratio(real)))
    if not np.log(LEAST_NOISE_RATIO) < abs(observed) < np.inf:
        return None
    if not _stands_out(abs(observed), np.abs(log_ratio(simulated))):
        return None
    return (
        f"The noise is {np.exp(abs(observed)):,.1f} times as large where the prediction is "
        f"{'high' if observed > 0 else 'low'}, beyond what the model's {family.noise} allows, so "
        "the intervals are off; transform the outcome, as with log, or give "
        f"{family.noise} a formula of its own."
    )


def bend(family: Family, replicates: Replicates) -> str | None:
    """By the score test for adding η² to the predictor, with the noise taken from the rows."""
    few = replicates.latent.components(FEW)
    if not np.ptp(few.mean[0]):
        return None
    score = family.score(replicates.observed, few.mean, **few.given)
    weights = np.broadcast_to(
        family.curvature(replicates.observed, few.mean, **few.given), score.shape
    )

    def without(column: Array, other: Array) -> Array:
        return (
            column
            - other * (np.vecdot(weights * other, column) / np.vecdot(weights, other**2))[:, None]
        )

    ones = np.ones_like(score)
    linear = without(few.mean, ones)
    curve = without(without(linear**2, ones), linear)
    if not (np.vecdot(weights, curve**2) > 1e-12 * np.vecdot(weights, linear**4)).all():
        return None
    pull = np.vecdot(score, curve) ** 2
    dispersion = np.vecdot(score, score) / weights.sum(axis=1)
    plain = np.median(pull / (dispersion * np.vecdot(weights, curve**2)))
    # This form holds where the noise varies, but has little power.
    robust = np.median(pull / np.vecdot(score**2, curve**2))
    if not (plain > max(STANDS_OUT**2, LEAST_BEND * score.shape[1]) and robust > STANDS_OUT**2 / 2):
        return None
    return (
        "The residuals bend with the prediction, so the mean has the wrong shape; add a spline "
        "such as cr(x, df=4) or an interaction, or transform a column."
    )


def wrong_shape(family: Family, replicates: Replicates) -> str | None:
    """By Kolmogorov's distance of the outcomes' quantiles from uniform, for any other fault."""
    few, count = replicates.latent.components(FEW), len(replicates.observed)
    quantiles = family.pit(replicates.observed, few, np.random.default_rng(count))
    distance = np.abs(np.sort(quantiles, axis=1) - (np.arange(count) + 0.5) / count).max(axis=1)
    # A right model passes 2 / √rows once in 1,500 tables.
    if not np.median(distance) > max(LEAST_DISTANCE, 2 / count**0.5):
        return None
    inside = np.mean(np.abs(quantiles - 0.5) < 0.25)
    return (
        f"The outcomes do not follow the {family.name} family: its central 50% intervals hold "
        f"{inside:.0%} of them, and its quantiles are off by up to {np.median(distance):.0%}. "
        "Try another family or a missing predictor, and check any value that you fixed."
    )


OF_THE_NOISE: tuple[Check, ...] = (
    pile_up,
    overdispersion,
    excess_zeros,
    skew,
    changing_noise,
    heavy_tails,
)


@np.errstate(all="ignore")
def failed_checks(family: Family, replicates: Replicates, *, held_back: bool) -> list[str]:
    """The first fault of the noise, since one brings others with it, and any fault of the mean.

    A fit that a prior has `held_back` from the data has odd residuals for that reason alone.
    """
    is_noiseless = family.noise and not np.all(replicates.latent.given[family.noise])
    if len(replicates.observed) < LEAST_ROWS or is_noiseless:
        return []

    def first(*checks: Check) -> list[str]:
        found = (check(family, replicates) for check in checks if check.__name__ in family.checks)
        return list(islice(filter(None, found), 1))

    if held_back:
        return first(pile_up, overdispersion)
    return first(*OF_THE_NOISE) + first(bend) or first(wrong_shape)


def _residuals(family: Family, replicates: Replicates) -> tuple[Array, Array]:
    """Of the data at a few draws, and of every replicate, each in units of its row's noise."""
    eta = replicates.latent.mean
    unit = np.broadcast_to(family.unit(eta, **replicates.latent.given), eta.shape)
    return (replicates.observed - eta[FEW]) / unit[FEW], (replicates.simulated - eta) / unit


def _stands_out(observed: float, simulated: Array) -> bool:
    centre = simulated.mean()
    return bool(
        observed
        > max(centre + STANDS_OUT * simulated.std(), LEAST_EXCESS * centre, simulated.max())
    )
