"""From the posterior of η at some rows to the columns of a prediction.

With μ the mean function, the law of total variance gives Var(y) = Var(μ) + E[Var(y | μ)]:
the epistemic part, then the aleatoric.
"""

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.families import Family
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Latent
from bayescheck.predict.compress import SPREAD_DRAWS, spread_out
from bayescheck.predict.pieces import at_rows, average
from bayescheck.predict.quantiles import MOST_UNCOMPRESSED, latent_ends, outcome_ends

COLUMNS = (
    "mean",
    "sd",
    "sd_epistemic",
    "sd_aleatoric",
    "lower",
    "upper",
    "mean_lower",
    "mean_upper",
)
# Small enough that the temporaries of one block stay in the processor's cache.
BLOCK_CELLS = 500_000


def column_names(target: DeclaredTarget) -> list[str]:
    chances = [f"p[{label}]" for label in target.classes]
    return chances if target.family.support == "classes" else [*COLUMNS, *chances]


def summarise(family: Family, latent: Latent, ends: Array) -> Array:
    """(n, columns), in the order of `column_names`."""
    count, rows = latent.mean.shape[:2]
    if latent.variance is not None and family.name != "normal":
        count = max(count, SPREAD_DRAWS)
    step = max(1, BLOCK_CELLS // (count * latent.mean[0, 0].size))
    # Overflow and 0/0 arise only on the way to a limit, which is then the answer.
    with np.errstate(all="ignore"):
        blocks = [at_rows(latent, slice(at, at + step)) for at in range(0, rows, step)]
        return np.concatenate([_summarise_block(family, block, ends) for block in blocks])


def _summarise_block(family: Family, latent: Latent, ends: Array) -> Array:
    if latent.variance is None:
        return _columns(family, latent, ends)
    # A row of a known group takes the same route whether or not a new group is beside it.
    variance = np.broadcast_to(latent.variance, latent.mean.shape).clip(0)
    is_open = variance.any(axis=0).reshape(variance.shape[1], -1).any(axis=1)
    parts = [
        _columns(
            family, at_rows(Latent(latent.mean, left, latent.given, latent.weights), rows), ends
        )
        for rows, left in ((~is_open, None), (is_open, variance))
        if rows.any()
    ]
    return np.concatenate(parts)[np.argsort(np.argsort(is_open, kind="stable"))]


def _columns(family: Family, latent: Latent, ends: Array) -> Array:
    if family.support == "classes":
        return _class_chances(spread_out(latent))
    mean, epistemic, aleatoric = _MOMENTS[family.link](family, latent)
    if family.support == "binary":
        lower, upper = (1 - mean < ends[:, None]).astype(float)
    else:
        blurred = 4 * epistemic <= _typical_noise(family, latent, aleatoric)
        lower, upper = outcome_ends(family, latent, ends, blurred) / latent.given.get("trials", 1)
    between = epistemic if latent.variance is None else latent.mean.var(axis=0)
    columns = [
        mean,
        np.sqrt(epistemic + aleatoric),
        np.sqrt(epistemic),
        np.sqrt(aleatoric),
        lower,
        upper,
        *family.mean(latent_ends(latent, ends, between)),
    ]
    if family.support == "binary":
        columns += [1 - mean, mean]
    return np.column_stack(np.broadcast_arrays(*columns))


def _typical_noise(family: Family, latent: Latent, aleatoric: Array) -> Array:
    """The noise's variance, leaving out heavy tails, which do little to blur."""
    if family.support == "real":
        return average(np.atleast_2d(latent.given["sigma"]), latent.weights) ** 2
    return np.where(np.isfinite(aleatoric), aleatoric, 0)


def _class_chances(latent: Latent) -> Array:
    # One class at a time, since reducing over a short last axis is several times slower.
    logits = np.moveaxis(latent.mean, 2, 0)
    peak = np.zeros(logits.shape[1:])
    for logit in logits:
        np.maximum(peak, logit, out=peak)
    odds = [np.exp(-peak), *(np.exp(logit - peak) for logit in logits)]
    total = sum(odds[1:], odds[0])
    return np.column_stack([average(each / total, latent.weights) for each in odds])


def _mean_and_variance(values: Array, weights: Array | None) -> tuple[Array, Array]:
    mean = average(values, weights)
    deviations = values - mean
    if weights is None:
        return mean, np.einsum("kn,kn->n", deviations, deviations) / len(values)
    return mean, average(deviations**2, weights)


def _identity_moments(family: Family, latent: Latent) -> tuple[Array, Array, Array]:
    mean, epistemic = _mean_and_variance(latent.mean, latent.weights)
    if latent.variance is not None:
        epistemic = epistemic + average(latent.variance, latent.weights)
    noise = np.atleast_2d(latent.given["sigma"]) ** 2
    if family.name == "laplace":
        noise = 2 * noise
    elif family.name == "student_t":
        nu = latent.given["nu"]
        noise = np.where(nu > 2, noise * nu / (nu - 2), np.inf)
    return mean, epistemic, average(noise, latent.weights)


def _logit_moments(family: Family, latent: Latent) -> tuple[Array, Array, Array]:
    points = spread_out(latent)
    mean, epistemic = _mean_and_variance(special.expit(points.mean), points.weights)
    return mean, epistemic, (mean * (1 - mean) - epistemic).clip(0) / latent.given.get("trials", 1)


def _log_moments(family: Family, latent: Latent) -> tuple[Array, Array, Array]:
    """Each component's mean function is log-normal."""
    left = 0.0 if latent.variance is None else latent.variance
    means = np.exp(latent.mean + left / 2)
    squares = means**2 * np.exp(left)
    mean, epistemic = _mean_and_variance(means, latent.weights)
    if latent.variance is not None:
        epistemic = epistemic + average(means**2 * np.expm1(left), latent.weights)
    aleatoric = mean
    if "dispersion" in latent.given:
        aleatoric = mean + average(squares / latent.given["dispersion"], latent.weights)
    wild_mean, wild_square = _diverges(means), _diverges(squares)
    return (
        np.where(wild_mean, np.inf, mean),
        np.where(wild_square, np.inf, epistemic),
        np.where(wild_square if family.auxiliary else wild_mean, np.inf, aleatoric),
    )


def _diverges(terms: Array) -> Array:
    """Where one of many draws outweighs all the rest, so that their average estimates nothing."""
    total = terms.sum(axis=0)
    dominated = (len(terms) > MOST_UNCOMPRESSED) & (2 * terms.max(axis=0) > total)
    return dominated | np.isinf(total)


_MOMENTS = {"identity": _identity_moments, "logit": _logit_moments, "log": _log_moments}
