"""Drawing from a regression's prior, and its log density at given draws."""

import numpy as np

from bayescheck.builders.regression.describe import column_keys, scalar_key
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array
from bayescheck.core.priors import make_prior

LOCAL_SCALE = make_prior("HalfCauchy", 1)


def draw(linear: Linear, count: int, rng: np.random.Generator) -> Array:
    prior, width = linear.prior, linear.width
    scalars = {scalar.name: scalar.draw(count, rng) for scalar in prior.scalars}
    local = LOCAL_SCALE.draw((count, sum(prior.tied), width), rng)
    weights = np.empty((count, len(prior.free), width))
    for at, column in enumerate(prior.free):
        weights[:, at] = prior.columns[column].draw((count, width), rng)
    centres, stretch = _stretch(linear, scalars, local)
    effects = [
        scalars[name][:, None, None] * rng.standard_normal((count, size, width))
        for name, size in zip(linear.group_sds, linear.effect_sizes, strict=True)
    ]
    latent = np.concatenate([centres + (weights - centres) * stretch, *effects], axis=1)
    return linear.report(latent, scalars, local)


def log_priors(linear: Linear, values: Array) -> dict[str, Array]:
    """Weights under a learned scale are left out: their prior is part of the model's structure."""
    prior = linear.prior
    latent, scalars = linear.unreport(values)
    densities = {
        scalar_key(scalar): scalar.prior.log_density(scalar.to_stated(scalars[scalar.name]))
        for scalar in prior.free_scalars
    }
    centres, stretch = _stretch(linear, scalars, np.ones((len(values), 1, 1)))
    unstretched = centres + (latent[:, : len(prior.free)] - centres) / stretch
    keys = column_keys(linear)
    for at, column in enumerate(prior.free):
        if not (prior.tied[column] and prior.tie in ("scale", "horseshoe")):
            terms = prior.columns[column].log_density(unstretched[:, at]) - np.log(stretch[:, at])
            densities[keys[column]] = densities.get(keys[column], 0.0) + terms.sum(axis=1)
    return densities


def _stretch(linear: Linear, scalars: dict[str, Array], local: Array) -> tuple[Array, Array]:
    """The centre of each free weight's prior, and what the tie multiplies its width by."""
    prior = linear.prior
    stretch = np.ones((len(local), len(prior.free), linear.width))
    by_draw = {name: draws[:, None, None] for name, draws in scalars.items()}
    stretch[:, np.array(prior.tied)[prior.free]] = multiplier(prior.tie, by_draw, local)
    return prior.normal_stand_in[0][:, None], stretch
