"""Whether the data put any limit on an effect. They do not if a predictor separates the outcome."""

import numpy as np
from scipy import linalg, optimize

from bayescheck.core.arrays import Array
from bayescheck.core.capabilities import CentredPriors
from bayescheck.core.model import DeclaredTarget

# An effect has no limit if it can move η this far while the log likelihood falls by under NO_FALL.
FAR, NO_FALL = 20.0, 0.5
MOST_COMPANIONS, MOST_STEPS = 10, 50


def has_no_limit(
    target: DeclaredTarget, draws: Array, column: int, sign: float, effects: Array
) -> bool:
    """By the profile likelihood far out on the side of `sign`. η must be linear in the `effects`.

    The effects most correlated with this one may follow it, as the others must when the level that
    separates is the baseline.
    """
    centre, sd = draws.mean(axis=0), draws.std(axis=0)
    others = effects[(effects != column) & (sd[effects] > 0)]
    ties = np.abs((draws[:, column] - centre[column]) @ draws[:, others]) / sd[others]
    moved = [column, *others[np.argsort(-ties)[:MOST_COMPANIONS]]]
    values = np.tile(centre, (1 + len(moved), 1))
    values[1 + np.arange(len(moved)), moved] += sd[moved]
    values = target.uncentre(values) if isinstance(target, CentredPriors) else values
    latent = target.latent(values, target.table.frame)
    eta, slopes = latent.mean[0], latent.mean[1:] - latent.mean[0]
    given = {name: at[0] if np.ndim(at) >= 2 else at for name, at in latent.given.items()}
    own, basis = sign * slopes[0], linalg.orth(slopes[1:].reshape(len(moved) - 1, eta.size).T)
    counts = np.ones(len(eta)) if target.frequencies is None else target.frequencies
    start = eta + FAR * own / _typical_change(own)

    def fall(weights: Array) -> tuple[float, Array]:
        far = start + (basis @ weights).reshape(eta.shape)
        score = target.family.score(target.y, far, **given)
        drop = height - counts @ target.family.log_density(target.y, far, **given)
        return float(drop), -(score.T * counts).T.ravel() @ basis

    with np.errstate(all="ignore"):
        height = counts @ target.family.log_density(target.y, eta, **given)
        unfollowed, followed = np.zeros(basis.shape[1]), (eta - start).ravel() @ basis
        least = fall(unfollowed)[0]
        if least > NO_FALL and basis.size:
            options = {"maxiter": MOST_STEPS}
            least = optimize.minimize(fall, followed, jac=True, method="BFGS", options=options).fun
    return bool(least < NO_FALL)


def _typical_change(change: Array) -> float:
    """Between rows. A column's origin and its outliers do not count; a dummy's is its step."""
    apart = np.abs(change - np.quantile(change, 0.5, axis=0, method="lower"))
    apart = apart[apart > 1e-9 * np.abs(change).max()]
    return float(np.median(apart)) if len(apart) else float(np.abs(change).max()) or np.nan
