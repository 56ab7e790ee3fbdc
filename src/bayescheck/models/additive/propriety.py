"""Refusing a regression whose posterior is improper, before any method runs."""

import numpy as np
from scipy import optimize

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.errors import InputError, listing
from bayescheck.terms.additive import Additive

# Relative to columns of unit length, anything smaller is rounding error.
SINGULAR = 1e-12
ROWS_TRIED_FIRST = 2000


def require_proper(model: Additive) -> None:
    check_time()
    linear = model.linear
    if not model.layout.labels:
        raise InputError("Every parameter is fixed, so there is nothing to infer.")
    if any(prior.is_flat for other in model.linears[1:] for prior in other.columns):
        raise InputError(
            "Flat priors in a parameter's own formula can leave the posterior improper. Use "
            "proper ones."
        )
    flat = np.flatnonzero([linear.columns[column].is_flat for column in linear.free])
    if len(flat):
        names = np.array(["intercept", *linear.coding.labels])[linear.free[flat]]
        columns = _unit_length(model.likelihood.design[:, flat])
        if len(tangled := _dependent(columns)):
            raise InputError(
                f"With flat priors the posterior is improper: the table cannot tell apart the "
                f"effects of {listing(names[tangled])}. Remove a term, or use proper priors."
            )
        if model.family.recessions(model.likelihood.y, **model.likelihood.given) is not None:
            signed = [linear.columns[column].name == "HalfFlat" for column in linear.free[flat]]
            if len(unbounded := _separating(model, columns, np.array(signed))):
                raise InputError(
                    f"With flat priors the posterior is improper: {listing(names[unbounded])} can "
                    f"predict some of {model.response.name!r} perfectly (separation), so the "
                    "effect has no bound. Use proper priors, such as the defaults."
                )
    _require_bounded_scales(model, len(flat))
    _require_residual(model)


def _unit_length(columns: Array) -> Array:
    return columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)


def _dependent(columns: Array) -> Array:
    """The columns that take part in any exact linear relation."""
    _, singular, directions = np.linalg.svd(np.linalg.qr(columns, mode="r"))
    null = directions[np.count_nonzero(singular > SINGULAR) :]
    return np.flatnonzero(np.abs(null).max(axis=0, initial=0) > 1e-6)


def _separating(model: Additive, columns: Array, positive: Array) -> Array:
    """The columns of a direction along which the likelihood never falls, by linear programming."""
    likelihood, width = model.likelihood, model.linear.width
    y, family = likelihood.y, likelihood.family
    if family.has_classes:
        # Each row's own class must gain on every other.
        own = np.eye(width + 1)[y.astype(int), None, 1:] - np.eye(width + 1)[:, 1:]
        gains = np.einsum("ij,ikc->ikjc", columns, own).reshape(len(y) * (width + 1), -1)
    else:
        no_fall, no_rise = family.recessions(y, **likelihood.given) or (slice(None),) * 2
        gains = np.vstack([columns[no_fall], -columns[no_rise]])
    gains = gains / np.abs(gains).max(axis=0)
    bounds = [(0 if signed else -1, 1) for signed in np.repeat(positive, width)]

    def direction(rows: Array) -> Array:
        best = optimize.linprog(-rows.sum(axis=0), -rows, np.zeros(len(rows)), bounds=bounds)
        return best.x if best.success and -best.fun > 1e-6 else np.zeros(rows.shape[1])

    sample = gains[:: len(gains) // ROWS_TRIED_FIRST + 1]
    if not direction(sample).any() and not len(_dependent(sample)):
        return np.array([], dtype=int)
    return np.unique(np.flatnonzero(np.abs(direction(gains)) > 1e-6) // width)


def _require_bounded_scales(model: Additive, flat: int) -> None:
    """Under a flat prior, a scale that governs n things has a posterior tail of scale^-n."""
    linear = model.linear
    family = model.family
    scales = [own.name for own in family.parameters if own.is_scale or own.name == family.noise]
    governed = dict.fromkeys(scales, model.count - flat) | {"scale": int(linear.is_shrunk.sum())}
    for factor in model.factors:
        governed |= {
            sd.name: len(factor.group.levels) - linear.columns[0].is_flat for sd in factor.sds
        }
    for scalar in model.scalars.free:
        least = 3 if scalar.squared else 2
        if scalar.prior.is_flat and (
            governed.get(scalar.name, 0) < least or linear.shrinkage.is_local
        ):
            raise InputError(
                f"With a flat prior on {scalar.stated_name} the posterior is improper: the table "
                "has too little to bound it. Use a proper prior, such as the default."
            )


def _require_residual(model: Additive) -> None:
    """A perfect fit with rows to spare drives the noise to 0, unless its prior vanishes there."""
    shrinkage = model.linear.shrinkage
    if model.noise is None or (shrinkage.power and not shrinkage.is_learned):
        return
    noise = model.scalars.parameters[model.noise]
    if (
        noise.is_fixed
        or noise.prior.support[0] > 0
        or noise.prior.name in ("InverseGamma", "LogNormal")
    ):
        return
    likelihood = model.likelihood
    outcome = likelihood.y - likelihood.offset
    rounding = SINGULAR / 10 * np.linalg.norm(outcome)
    # The last row of a triangular factor holds what no weights can fit, which saves a solve.
    if np.linalg.norm(outcome[~likelihood.design.any(axis=1)]) > rounding:
        return
    columns = _unit_length(likelihood.design)
    weights, _, rank, _ = np.linalg.lstsq(columns, outcome, rcond=SINGULAR)
    residual = np.linalg.norm(outcome - columns @ weights)
    if model.count > rank and residual <= rounding:
        raise InputError(
            f"The formula fits {model.response.name!r} perfectly, so the posterior of "
            f"{noise.name} is improper: it piles up at zero. Check that no predictor is a copy of "
            f"the outcome, or fix {noise.name} with a number."
        )
