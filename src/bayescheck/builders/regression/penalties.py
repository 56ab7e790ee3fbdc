"""Ridge and lasso priors as the penalties that they amount to."""

from collections.abc import Mapping

import numpy as np

from bayescheck.builders.regression.active_set import Penalised
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array

# How far past the data's own curvature a path runs, at either end.
PATH_MARGIN = 100.0


def equivalent_penalty(
    linear: Linear, values: Array
) -> tuple[Mapping[str, float], tuple[str, ...]]:
    """λ = σ²/τ² for normal priors and 2σ²/b for Laplace ones, at the posterior median.

    The loss is the sum of squared errors; for another family, twice the negative log likelihood.
    """
    prior = linear.prior
    standardised = prior.tie == "scale"
    shrunk = [at for at in linear.reported_columns if prior.tied[at] or prior.tie is None]
    shared = {prior.columns[at] for at in shrunk}
    if prior.tie == "horseshoe" or not shrunk or (len(shared) > 1 and not standardised):
        return {}, ()
    own = prior.columns[shrunk[0]]
    if own.name not in ("Normal", "Laplace"):
        return {}, ()
    _, scalars = linear.unreport(values)
    width = (1.0 if standardised else own.values[1]) * multiplier(prior.tie, scalars)
    noise = scalars.get("sigma", 1.0) ** 2
    ridge = own.name == "Normal"
    penalty = float(np.median(noise / width**2 if ridge else 2 * noise / width))
    where = " on standardised columns" if standardised else ""
    if linear.response.family.name != "normal":
        return {"penalty": penalty}, (f"The prior amounts to a penalty λ = {penalty:.4g}{where}.",)
    alpha = penalty if ridge else penalty / (2 * linear.count)
    sentence = (
        f"The prior amounts to a penalty λ = {penalty:.4g}{where}, which is scikit-learn's "
        f"{'Ridge' if ridge else 'Lasso'}(alpha={alpha:.4g})."
    )
    return {"penalty": penalty, "sklearn_alpha": alpha}, (sentence,)


def penalty_range(linear: Linear) -> tuple[float, float]:
    """A penalty that leaves (almost) nothing of the coefficients, and one that leaves most."""
    likelihood, prior = linear.fixed_part, linear.prior
    shrunk = np.repeat(prior.free > 0, linear.width)
    # λ is stated for sigma = 1. A large nu or dispersion gives the plain loss.
    auxiliary = {
        name: 1.0 if name == "sigma" else 30.0 for name in likelihood.family.parameter_names
    }
    nothing = np.zeros(len(shrunk))
    empty = Penalised(likelihood, auxiliary, np.where(shrunk, 1e30, 0.0), nothing)
    slopes, roots, by_row = empty.derivatives(empty.maximum(nothing))
    if prior.columns[prior.free[-1]].name == "Laplace":
        # A coefficient leaves zero once λ falls below twice the slope of the log likelihood.
        steepest, sizes = 2 * np.abs(slopes[shrunk]).max(), roots[shrunk] / roots[shrunk].max()
        return 1.001 * steepest, steepest * sizes[sizes > 1e-100].min() / PATH_MARGIN**2
    curvatures = np.linalg.eigvalsh(empty.curvature(np.flatnonzero(shrunk), by_row))
    least = curvatures[curvatures > 1e-12 * curvatures[-1]][0]
    return PATH_MARGIN * curvatures[-1], least / PATH_MARGIN
