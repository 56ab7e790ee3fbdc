"""Choosing the exact posterior that a regression allows."""

from collections.abc import Callable
from functools import partial

from bayescheck.builders.regression.exact_columns import columns_at, reported_map
from bayescheck.builders.regression.exact_gaussian import gaussian_posterior
from bayescheck.builders.regression.exact_joint import joint_posterior
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.posterior import ExactPosterior
from bayescheck.errors import Unavailable
from bayescheck.exact.orthogonal import (
    LARGEST_CORRELATION,
    OrthogonalPosterior,
    Weight,
    correlation,
)
from bayescheck.exact.quadrature import MOST_DIMENSIONS
from bayescheck.exact.single_weight import LaplaceWeight, NormalWeight


def exact_posterior(linear: Linear) -> ExactPosterior:
    """Raises `Unavailable`, with the reason, where there is none."""
    prior, family = linear.prior, linear.response.family.name
    forms = {block.form.distribution for block in prior.blocks} - {"Normal", "Flat"}
    if family != "normal":
        obstacle = f"The {family} family has no closed form"
    elif prior.is_gaussian:
        return gaussian_posterior(linear)
    elif prior.tie == "horseshoe":
        obstacle = "The horseshoe has no closed form"
    elif forms != {"Laplace"}:
        obstacle = f"A {min(forms - {'Laplace'})} prior on a weight has no closed form"
    elif prior.free_scalars or linear.design.groups:
        obstacle = "Laplace priors have a closed form only with fixed sigma and scale and no groups"
    elif correlation(linear.fixed_part.design) > LARGEST_CORRELATION:
        obstacle = "Laplace priors have a closed form only for orthogonal columns"
    else:
        return _lasso(linear)
    if linear.design.groups:
        raise Unavailable(f"{obstacle}, and quadrature cannot cover the group effects.")
    if prior.tie == "horseshoe" or linear.layout.size > MOST_DIMENSIONS:
        raise Unavailable(
            f"{obstacle}, and quadrature handles {MOST_DIMENSIONS} free parameters, "
            f"not {linear.layout.size:,}."
        )
    return joint_posterior(linear)


def _lasso(linear: Linear) -> ExactPosterior:
    prior, data = linear.prior, linear.fixed_part
    scalars = {scalar.name: scalar.fixed_value for scalar in prior.scalars}

    def update(column: int) -> Callable[[float, float], Weight]:
        own = prior.columns[column]
        if own.is_flat:
            return partial(NormalWeight.of, mean=0.0, precision=0.0)
        centre, width = own.values
        width *= multiplier(prior.tie, scalars) if prior.tied[column] else 1
        if own.name == "Normal":
            return partial(NormalWeight.of, mean=centre, precision=width**-2)
        return partial(LaplaceWeight, centre=centre, width=width)

    return OrthogonalPosterior(
        data.design,
        data.y - data.offset,
        linear.count,
        scalars["sigma"],
        [update(column) for column in prior.free],
        reported_map(linear),
        partial(columns_at, linear),
        is_proper=not any(prior.columns[column].is_flat for column in prior.free),
    )
