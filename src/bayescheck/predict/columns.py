"""From the posterior of η at some rows to the columns of a prediction.

With μ the mean function, the law of total variance gives Var(y) = Var(μ) + E[Var(y | μ)]:
the epistemic part, then the aleatoric.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.families import Family
from bayescheck.core.model import DeclaredTarget
from bayescheck.core.predictive import Latent
from bayescheck.cores import available_cores
from bayescheck.exact.mixtures import normal_rule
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
MOST_THREADS = 4
GAUSS_NODES, WIDEST_FOR_GAUSS = 16, 2.0
LARGEST_EXPONENT = 600


def column_names(target: DeclaredTarget) -> list[str]:
    chances = [f"p[{label}]" for label in target.classes]
    return chances if target.family.support == "classes" else [*COLUMNS, *chances]


def summarise(family: Family, latent: Latent, ends: Array) -> Array:
    """(n, columns), in the order of `column_names`."""
    count, rows = latent.mean.shape[:2]
    if latent.variance is not None and family.name != "normal":
        count = max(count, SPREAD_DRAWS)
    step = max(1, BLOCK_CELLS // (count * latent.mean[0, 0].size))
    blocks = [at_rows(latent, slice(at, at + step)) for at in range(0, rows, step)]
    # NumPy lets go of the interpreter's lock in all of this work.
    with ThreadPoolExecutor(min(MOST_THREADS, available_cores())) as threads:
        return np.concatenate(list(threads.map(partial(_summarise_block, family, ends), blocks)))


# Overflow and 0/0 arise only on the way to a limit, which is then the answer.
@np.errstate(all="ignore")
def _summarise_block(family: Family, ends: Array, latent: Latent) -> Array:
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
    # Classes go first, since reducing over a short last axis is several times slower.
    odds, peak = np.moveaxis(latent.mean, 2, 0).copy(), np.zeros(())
    if odds.max() > LARGEST_EXPONENT:
        odds -= (peak := odds.max(axis=0).clip(0))
    odds, reference = np.exp(odds, out=odds), np.exp(-peak)
    share = 1 / len(latent.mean) if latent.weights is None else latent.weights
    scale = share / (odds.sum(axis=0) + reference)
    return np.column_stack([(scale * reference).sum(axis=0), np.einsum("ckn,kn->nc", odds, scale)])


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
    # SciPy refuses a scale of zero, and gives NaN for tails so heavy that there is no mean.
    standard = family.call("var", np.zeros(()), {**latent.given, "sigma": 1.0})
    noise = np.atleast_2d(latent.given["sigma"]) ** 2 * np.where(
        np.isnan(standard), np.inf, standard
    )
    return mean, epistemic, average(noise, latent.weights)


def _logit_moments(family: Family, latent: Latent) -> tuple[Array, Array, Array]:
    if latent.variance is None or len(latent.mean) > MOST_UNCOMPRESSED:
        points = spread_out(latent)
        mean, epistemic = _mean_and_variance(special.expit(points.mean), points.weights)
    else:
        mean, epistemic = _logit_normal_moments(latent, np.sqrt(latent.variance))
    return mean, epistemic, (mean * (1 - mean) - epistemic).clip(0) / latent.given.get("trials", 1)


def _logit_normal_moments(latent: Latent, sd: Array) -> tuple[Array, Array]:
    """By Gauss's rule, which steps over the logistic curve where a component is very wide."""
    nodes, weights = normal_rule(GAUSS_NODES)
    chances = special.expit(latent.mean + sd * nodes[:, None, None])
    mean = average(np.tensordot(weights, chances, 1), latent.weights)
    variance = average(np.tensordot(weights, (chances - mean) ** 2, 1), latent.weights)
    if (wide := sd.max(axis=0) > WIDEST_FOR_GAUSS).any():
        points = spread_out(at_rows(latent, wide))
        mean[wide], variance[wide] = _mean_and_variance(special.expit(points.mean), None)
    return mean, variance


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
    wild_mean, wild_square = (_diverges(terms, latent.weights) for terms in (means, squares))
    return (
        np.where(wild_mean, np.inf, mean),
        np.where(wild_square, np.inf, epistemic),
        np.where(wild_square if family.auxiliary else wild_mean, np.inf, aleatoric),
    )


def _diverges(terms: Array, weights: Array | None) -> Array:
    """Where one of many draws outweighs all the rest, so that their average estimates nothing."""
    total = terms.sum(axis=0)
    are_draws = weights is None and len(terms) > MOST_UNCOMPRESSED
    dominated = are_draws & (2 * terms.max(axis=0) > total)
    return dominated | np.isinf(total)


_MOMENTS = {"identity": _identity_moments, "logit": _logit_moments, "log": _log_moments}
