"""Choosing the exact posterior that an additive model allows."""

from collections.abc import Callable
from functools import partial

from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Unavailable
from bayescheck.exact.as_normal import Disguised, plain_normal
from bayescheck.exact.few_parameters import joint_posterior
from bayescheck.exact.gaussian_terms import gaussian_posterior
from bayescheck.exact.orthogonal import (
    LARGEST_CORRELATION,
    OrthogonalPosterior,
    Weight,
    correlation,
)
from bayescheck.exact.quadrature import MOST_DIMENSIONS
from bayescheck.exact.single_weight import LaplaceWeight, NormalWeight
from bayescheck.terms.additive import Additive


def exact_posterior(model: Additive) -> ExactPosterior:
    """Raises `Unavailable`, with the reason, where there is none."""
    if disguise := plain_normal(model):
        return Disguised(exact_posterior(disguise[0]), model, disguise[1])
    linear = model.linear
    forms = linear.distributions - {"Normal", "Flat"}
    if not model.family.is_gaussian:
        declared = ", as it is declared here," * model.family.parts[-1].is_gaussian
        obstacle = f"The {model.family.name} family{declared} has no closed form"
    elif not model.is_gaussian:
        obstacle = "Noise that has its own formula has no closed form"
    elif linear.shrinkage.is_local:
        obstacle = "The horseshoe has no closed form"
    elif not forms:
        return gaussian_posterior(model)
    elif forms != {"Laplace"}:
        obstacle = f"A {min(forms - {'Laplace'})} prior on a weight has no closed form"
    elif len(model.scalars) or not model.is_linear:
        obstacle = "Laplace priors have a closed form only with fixed sigma and scale and no groups"
    elif correlation(model.likelihood.design) > LARGEST_CORRELATION:
        obstacle = "Laplace priors have a closed form only for orthogonal columns"
    else:
        return _lasso(model)
    if not model.has_only_coefficients:
        others = "group effects" if model.factors else "other terms"
        raise Unavailable(f"{obstacle}, and quadrature cannot cover the {others}.")
    if linear.shrinkage.is_local or model.layout.size > MOST_DIMENSIONS:
        raise Unavailable(
            f"{obstacle}, and quadrature handles {MOST_DIMENSIONS} free parameters, "
            f"not {model.layout.size:,}."
        )
    return joint_posterior(model)


def _lasso(model: Additive) -> ExactPosterior:
    linear, data, scalars = model.linear, model.likelihood, model.scalars.resting
    stretch = linear.stretch(model.scales(model.placed[0], scalars))

    def update(at: int) -> Callable[[float, float], Weight]:
        own = linear.priors_by_weight[at]
        if own.is_flat:
            return partial(NormalWeight.of, mean=0.0, precision=0.0)
        centre, width = own.values[0], own.values[1] * stretch[at]
        if own.name == "Normal":
            return partial(NormalWeight.of, mean=centre, precision=width**-2)
        return partial(LaplaceWeight, centre=centre, width=width)

    return OrthogonalPosterior(
        data.design,
        data.y - data.offset,
        model.count,
        float(model.noise_of(scalars)[0]),
        [update(at) for at in range(linear.size)],
        model.reported_map,
        model.columns_at,
        is_proper=linear.is_proper,
    )
