"""Ridge and lasso priors as the penalties that they amount to."""

from collections.abc import Mapping

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.models.additive.active_set import Penalised
from bayescheck.terms.additive import Additive

# How far past the data's own curvature a path runs, at either end.
PATH_MARGIN = 100.0


def equivalent_penalty(
    model: Additive, values: Array
) -> tuple[Mapping[str, float], tuple[str, ...]]:
    """λ = σ²/τ² for normal priors and 2σ²/b for Laplace ones, at the posterior median.

    The loss is the sum of squared errors; for another family, twice the negative log likelihood.
    """
    linear = model.linear
    standardised = linear.shrinkage.is_learned
    is_shrunk = linear.is_shrunk if any(linear.shrunk) else np.repeat(linear.free > 0, linear.width)
    shrunk = np.flatnonzero(is_shrunk)
    shared = {linear.priors_by_weight[at] for at in shrunk}
    if linear.shrinkage.is_local or not len(shrunk) or (len(shared) > 1 and not standardised):
        return {}, ()
    own = linear.priors_by_weight[shrunk[0]]
    if own.name not in ("Normal", "Laplace"):
        return {}, ()
    scales = model.scales(model.placed[0], model.unreport(values)[0])
    width = (1.0 if standardised else own.values[1]) * linear.shrinkage.stretch(scales)
    noise = scales["noise"] ** 2
    ridge = own.name == "Normal"
    penalty = float(np.median(noise / width**2 if ridge else 2 * noise / width))
    where = " on standardised columns" if standardised else ""
    if not model.is_gaussian:
        return {"penalty": penalty}, (f"The prior amounts to a penalty λ = {penalty:.4g}{where}.",)
    alpha = penalty if ridge else penalty / (2 * model.count)
    sentence = (
        f"The prior amounts to a penalty λ = {penalty:.4g}{where}, which is scikit-learn's "
        f"{'Ridge' if ridge else 'Lasso'}(alpha={alpha:.4g})."
    )
    return {"penalty": penalty, "sklearn_alpha": alpha}, (sentence,)


def penalty_range(model: Additive) -> tuple[float, float]:
    """A penalty that leaves (almost) nothing of the coefficients, and one that leaves most."""
    linear = model.linear
    likelihood, shrunk = (
        model.likelihood.of_design(model.likelihood.design),
        np.repeat(linear.free > 0, linear.width),
    )
    # λ is stated for the family's plain loss, at a noise of 1.
    limits = {parameter.name: parameter.limit for parameter in model.family.parameters}
    nothing = np.zeros(len(shrunk))
    empty = Penalised(likelihood, limits, np.where(shrunk, 1e30, 0.0), nothing)
    slopes, roots, by_row = empty.derivatives(empty.maximum(nothing))
    if linear.priors_by_weight[-1].name == "Laplace":
        # A coefficient leaves zero once λ falls below twice the slope of the log likelihood.
        steepest, sizes = 2 * np.abs(slopes[shrunk]).max(), roots[shrunk] / roots[shrunk].max()
        return 1.001 * steepest, steepest * sizes[sizes > 1e-100].min() / PATH_MARGIN**2
    curvatures = np.linalg.eigvalsh(empty.curvature(np.flatnonzero(shrunk), by_row))
    least = curvatures[curvatures > 1e-12 * curvatures[-1]][0]
    return PATH_MARGIN * curvatures[-1], least / PATH_MARGIN
