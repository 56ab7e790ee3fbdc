"""How much each prior bears on its own parameters, from the posterior draws alone.

Raising a prior to the power α tilts the posterior by (α − 1) log p(θ). With z the normal score of
a parameter's draws, least squares gives

    log p(θ) ≈ c + pull · z − share · z² / 2.

For a normal prior and likelihood this is exact: `share` is the prior's part of the posterior
precision, and `pull` is how far the mean moves with α, in posterior sds. The data then lie
|pull| / √(share (1 − share)) prior predictive sds from the prior's mean, so at least 2 |pull|.

Collinear columns divide one direction's share among their priors, so that none looks large. The
priors on effects are therefore also raised together: the stated ones, and the default ones.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayescheck.assess.replicates import some_draws
from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import CentredPriors
from bayescheck.core.result import Result

MOST_DRAWS, LEAST_DRAWS = 2_000, 250
MOST_CELLS = 500_000
# Monte Carlo errors that are allowed for in each figure, so that noise raises no note.
ALLOWANCE = 3.0
EFFECTS = ("coef", "intercept")


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """One entry for each parameter that has a top-level prior."""

    columns: Array
    keys: tuple[str, ...]
    """The key of each one's prior."""
    pull: Array
    share: Array
    """Like `pull`, zero where it cannot be told from Monte Carlo error."""
    least_pull: Array
    least_share: Array
    """Like `least_pull`, the figure's size less the allowance for that error."""
    own: Array
    """How much the parameter's own prior bears on it, which tells whose prior to name."""
    draws: Array
    """The draws that were used, with every column of the layout, centred as the priors are."""


def sensitivity(result: Result) -> Sensitivity:
    target = result.declared
    most = int(np.clip(MOST_CELLS // target.layout.size, LEAST_DRAWS, MOST_DRAWS))
    draws = some_draws(result, most)
    with np.errstate(all="ignore"):
        densities = target.log_priors(draws)
    usable = {key for key, density in densities.items() if np.isfinite(density).all()}
    owners = {
        column: key
        for column, label in enumerate(target.layout.labels)
        if (key := _key_of(label, usable)) is not None
    }
    columns, keys = np.array(list(owners), dtype=int), tuple(owners.values())
    draws = target.centre(draws) if isinstance(target, CentredPriors) else draws
    is_effect = [target.layout.labels[column].startswith(EFFECTS) for column in columns]
    pools = [
        key in target.description.default_priors if effect else key
        for key, effect in zip(keys, is_effect, strict=True)
    ]
    members: dict[bool | str, set[str]] = {}
    for pool, key in zip(pools, keys, strict=True):
        members.setdefault(pool, set()).add(key)
    totals = {
        pool: np.sum([densities[key] for key in sorted(own)], axis=0)
        for pool, own in members.items()
    }
    effective = min(1.0, (result.diagnostics.get("ess_bulk_min") or len(draws)) / len(draws))
    # Sorting by a parameter lines a density up with the one set of normal scores.
    order = np.argsort(draws[:, columns].T, axis=1)
    alone = _tilt([densities[key] for key in keys], order, effective)
    together = _tilt([totals[pool] for pool in pools], order, effective)
    # Among many priors the sum is noisier than one's own, so the surer figure is kept.
    (pull, share), (least_pull, least_share) = np.where(together[1] > alone[1], together, alone)
    own = np.abs(alone[0]).sum(axis=0)
    return Sensitivity(columns, keys, pull, share.clip(0, 1), least_pull, least_share, own, draws)


def _tilt(log_priors: list[Array], order: Array, effective: float) -> Array:
    """Pull and share for each parameter; then their sizes less the allowance for error."""
    count = order.shape[1]
    heights = np.reshape(log_priors, order.shape)
    heights = np.take_along_axis(heights - heights.mean(axis=1, keepdims=True), order, axis=1)
    z = special.ndtri((np.arange(count) + 0.5) / count)
    basis = np.stack([z, ((z**2).mean() - z**2) / 2])
    squares = (basis**2).sum(axis=1)
    fitted = heights @ basis.T / squares
    error = (heights - fitted @ basis).std(axis=1, keepdims=True) / np.sqrt(effective * squares)
    pull, share = np.where(np.abs(fitted) > ALLOWANCE * error, fitted, 0.0).T
    figures = np.array([pull, share.clip(0)])
    return np.array([figures, (np.abs(figures) - ALLOWANCE * error.T).clip(0)])


def _key_of(label: str, keys: Collection[str]) -> str | None:
    """Its own, its square's, its term's for all classes, or the whole variable's."""
    candidates = label, f"{label}^2", f"{label.rpartition(', ')[0]}]", label.partition("[")[0]
    return next((key for key in candidates if key in keys), None)
