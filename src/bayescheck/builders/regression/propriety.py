"""Refusing a regression whose posterior is improper, before any method runs."""

import numpy as np
from scipy import optimize

from bayescheck.builders.regression.linear import Linear
from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.errors import InputError, listing

# Relative to columns of unit length, anything smaller is rounding error.
SINGULAR = 1e-12
ROWS_TRIED_FIRST = 2000


def require_proper(linear: Linear) -> None:
    check_time()
    prior = linear.prior
    if not linear.layout.labels:
        raise InputError("Every parameter is fixed, so there is nothing to infer.")
    flat = np.flatnonzero([prior.columns[column].is_flat for column in prior.free])
    if len(flat):
        names = np.array(["intercept", *linear.design.labels])[prior.free[flat]]
        columns = _unit_length(linear.fixed_part.design[:, flat])
        if len(tangled := _dependent(columns)):
            raise InputError(
                f"With flat priors the posterior is improper: the table cannot tell apart the "
                f"effects of {listing(names[tangled])}. Remove a term, or use proper priors."
            )
        if linear.response.family.noise is None:
            signed = [prior.columns[column].name == "HalfFlat" for column in prior.free[flat]]
            if len(unbounded := _separating(linear, columns, np.array(signed))):
                raise InputError(
                    f"With flat priors the posterior is improper: {listing(names[unbounded])} can "
                    f"predict some of {linear.response.name!r} perfectly (separation), so the "
                    "effect has no bound. Use proper priors, such as the defaults."
                )
    _require_bounded_scales(linear, len(flat))
    _require_residual(linear)


def _unit_length(columns: Array) -> Array:
    return columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)


def _dependent(columns: Array) -> Array:
    """The columns that take part in any exact linear relation."""
    _, singular, directions = np.linalg.svd(np.linalg.qr(columns, mode="r"))
    null = directions[np.count_nonzero(singular > SINGULAR) :]
    return np.flatnonzero(np.abs(null).max(axis=0, initial=0) > 1e-6)


def _separating(linear: Linear, columns: Array, positive: Array) -> Array:
    """The columns of a direction along which the likelihood never falls, by linear programming."""
    likelihood, width = linear.fixed_part, linear.width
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


def _require_bounded_scales(linear: Linear, flat: int) -> None:
    """Under a flat prior, a scale that governs n things has a posterior tail of scale^-n."""
    governed = {"sigma": linear.count - flat, "scale": sum(linear.prior.tied) * linear.width}
    flat_intercept = linear.prior.columns[0].is_flat
    for name, levels in zip(linear.group_sds, linear.effect_sizes, strict=True):
        governed[name] = levels - flat_intercept
    for scalar in linear.prior.scalars:
        least = 3 if scalar.squared else 2
        if scalar.prior.is_flat and (
            governed.get(scalar.name, 0) < least or linear.prior.tie == "horseshoe"
        ):
            raise InputError(
                f"With a flat prior on {scalar.stated_name} the posterior is improper: the table "
                "has too little to bound it. Use a proper prior, such as the default."
            )


def _require_residual(linear: Linear) -> None:
    """A perfect fit with rows to spare drives sigma to zero, unless its prior vanishes there."""
    sigma = next((s for s in linear.prior.free_scalars if s.name == "sigma"), None)
    if sigma is None or linear.prior.tie in ("sigma", "variance"):
        return
    if sigma.prior.support[0] > 0 or sigma.prior.name in ("InverseGamma", "LogNormal"):
        return
    likelihood = linear.fixed_part
    outcome = likelihood.y - likelihood.offset
    rounding = SINGULAR / 10 * np.linalg.norm(outcome)
    # The last row of a triangular factor holds what no weights can fit, which saves a solve.
    if np.linalg.norm(outcome[~likelihood.design.any(axis=1)]) > rounding:
        return
    columns = _unit_length(likelihood.design)
    weights, _, rank, _ = np.linalg.lstsq(columns, outcome, rcond=SINGULAR)
    residual = np.linalg.norm(outcome - columns @ weights)
    if linear.count > rank and residual <= rounding:
        raise InputError(
            f"The formula fits {linear.response.name!r} perfectly, so the posterior of sigma is "
            "improper: it piles up at zero. Check that no predictor is a copy of the outcome, or "
            "fix sigma with a number."
        )
