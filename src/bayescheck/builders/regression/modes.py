"""What `map` maximises for a regression."""

from dataclasses import replace

import numpy as np

from bayescheck.builders.regression.coordinates import fast_blueprint
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.penalised import is_penalised, penalised_mode
from bayescheck.builders.regression.pilot import (
    Pilot,
    expand_at,
    fit_pilot,
    has_learned_scale,
    log_marginal,
)
from bayescheck.builders.regression.ties import multiplier
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint, JointMode, Kinks, MarginalMode
from bayescheck.core.dense import require_dense
from bayescheck.errors import Unavailable

# The optimiser ends within about 1e-9 sd of a kink that holds the mode.
ON_A_KINK = 1e-7


def mode_problem(linear: Linear) -> JointMode | MarginalMode:
    if has_learned_scale(linear):
        return _marginal(linear)
    if is_penalised(linear):
        return penalised_mode(linear)
    prior = linear.prior
    latent = (len(prior.free) + sum(linear.effect_sizes)) * linear.width
    require_dense(len(prior.free_scalars) + latent)
    blueprint = fast_blueprint(linear, fit_pilot(linear))
    arrays = {**blueprint.arrays, "jacobian": np.array(0.0)}
    blueprint = replace(blueprint, arrays=arrays, conditional=0)
    return JointMode(blueprint) if blueprint.smooth else _with_kinks(linear, blueprint)


def _marginal(linear: Linear) -> MarginalMode:
    if not linear.prior.is_gaussian or linear.response.family.name == "laplace":
        raise Unavailable(
            "A learned scale has no joint mode, and its marginal posterior needs normal priors and "
            "a smooth likelihood; fix the scale or give a penalty, or use nuts."
        )
    pilot = fit_pilot(linear)

    def at(free: Array) -> Pilot:
        return expand_at(linear, free, pilot.expansion.weights, tolerance=0.0)

    def finish(free: Array) -> Array:
        best = at(free)
        return linear.report(best.expansion.weights[None], best.scalars)[0]

    def log_density(free: Array) -> float:
        return log_marginal(linear, at(free), jacobian=False)

    return MarginalMode(log_density, pilot.free[None], finish)


def _with_kinks(linear: Linear, blueprint: Blueprint) -> JointMode:
    """Laplace priors and likelihoods, in coordinates in which the weights are affine."""
    prior, likelihood, width = linear.prior, linear.fixed_part, linear.width
    absolute_loss = likelihood.family.name == "laplace"
    if linear.design.groups or (absolute_loss and prior.is_bounded):
        raise Unavailable(
            "The mode under a Laplace prior or likelihood cannot be found beside group effects "
            "or bounded coefficients; use nuts."
        )
    basis, origin = blueprint.arrays["basis"], blueprint.arrays["origin"]
    still = ("gram", "pull", "prior_precision", "prior_pull")
    arrays = {**blueprint.arrays, **dict.fromkeys(still, np.zeros(len(origin)))}
    arrays["floor"] = np.ones(len(origin))

    columns = np.repeat(prior.free, width)
    kinked = np.flatnonzero([prior.columns[column].name == "Laplace" for column in columns])
    centres, widths = np.reshape([prior.columns[at].values for at in columns[kinked]], (-1, 2)).T
    tied = np.array(prior.tied)[columns[kinked]]
    matrix, locations = np.eye(len(origin))[kinked], centres
    if absolute_loss:
        matrix = np.vstack([matrix, likelihood.design])
        locations = np.concatenate([locations, likelihood.y - likelihood.offset])

    def weights(point: Array) -> Array:
        scalars = prior.scalar_values(point)
        of_priors = 1 / (widths * np.where(tied, multiplier(prior.tie, scalars), 1))
        of_rows = likelihood.repeats / scalars["sigma"] if absolute_loss else []
        return np.concatenate([of_priors, of_rows])

    def finish(outputs: Array) -> Array:
        outputs, at = outputs.copy(), len(blueprint.start) + kinked
        on_kink = np.abs(outputs[:, at] - centres) < ON_A_KINK * np.linalg.norm(
            basis[kinked], axis=1
        )
        outputs[:, at] = np.where(on_kink, centres, outputs[:, at])
        return blueprint.finish(outputs)

    in_point = np.pad(matrix @ basis, ((0, 0), (len(prior.free_scalars), 0)))
    kinks = Kinks(in_point, locations - matrix @ origin, weights)
    return JointMode(replace(blueprint, arrays=arrays, finish=finish), kinks)
