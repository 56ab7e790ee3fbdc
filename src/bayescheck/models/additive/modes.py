"""What `map` maximises for an additive model."""

from dataclasses import replace

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint, JointMode, Kinks, MarginalMode
from bayescheck.core.dense import require_dense
from bayescheck.density.elimination import Elimination
from bayescheck.errors import Unavailable
from bayescheck.models.additive.densities import fast_blueprint
from bayescheck.models.additive.penalised import is_penalised, penalised_mode
from bayescheck.terms.additive import Additive
from bayescheck.terms.search import Surface, fit_pilot

# The optimiser ends within about 1e-9 sd of a kink that holds the mode.
ON_A_KINK = 1e-7
# In posterior sds: the unit of the search, large enough that differences outweigh rounding.
MODE_UNIT = 3.0
# Scalars times weights, up to which a search that has been wide already gets more starts.
CHEAP_SEARCH, MORE_STARTS = 300, 2


def mode_problem(model: Additive) -> JointMode | MarginalMode:
    if model.has_learned_scale:
        return marginal_mode(model)
    if is_penalised(model):
        return penalised_mode(model)
    require_dense(len(model.scalars) + model.gaussian.size)
    blueprint = fast_blueprint(model)
    blueprint = replace(
        blueprint, arrays={**blueprint.arrays, "jacobian": np.array(0.0)}, conditional=0
    )
    return JointMode(blueprint) if blueprint.smooth else _with_kinks(model, blueprint)


def marginal_mode(model: Additive) -> MarginalMode:
    searched = model.searched
    if (
        not model.gaussian.is_exact
        or len(searched) < len(model.scalars)
        or model.family.absolute_loss
    ):
        raise Unavailable(
            "A learned scale has no joint mode, and its marginal posterior needs normal priors and "
            "a smooth likelihood; fix the scale or give a penalty, or use nuts."
        )
    surface = Surface(model, jacobian=False)
    if model.modes:
        # A period may be known to one part in a million, and an amplitude only to a factor of two.
        starts, unit = np.array([mode.free for mode in model.modes]), MODE_UNIT * model.modes[0].sds
    else:
        starts, unit = searched.unconstrain(fit_pilot(model).scalars)[None], np.ones(len(searched))
    if 0 < len(searched) * model.gaussian.size <= CHEAP_SEARCH:
        for others in (p.term.starts(model, 56, np.random.default_rng(0)) for p in model.placed):
            if others is not None:
                starts = np.vstack(
                    [starts, others[np.argsort(-surface(others))[: 4 * MORE_STARTS : 4]]]
                )

    def finish(point: Array) -> Array:
        scalars = searched.constrain(starts[0] + unit * point)
        return model.report(scalars[None], surface.weights(scalars)[None])[0]

    return MarginalMode(
        lambda at: float(surface(starts[0] + unit * at[None])[0]),
        (starts - starts[0]) / unit,
        finish,
    )


def _with_kinks(model: Additive, blueprint: Blueprint) -> JointMode:
    """Laplace priors and likelihoods, in coordinates in which the weights are affine."""
    linear, likelihood, absolute_loss = model.linear, model.likelihood, model.family.absolute_loss
    if not model.is_linear or (absolute_loss and model.gaussian.confined):
        raise Unavailable(
            "The mode under a Laplace prior or likelihood cannot be found beside other terms, such "
            "as group effects, or bounded coefficients; use nuts."
        )
    basis, origin, priors = blueprint.change.basis, blueprint.change.origin, linear.priors_by_weight
    kinked = np.flatnonzero([prior.name == "Laplace" for prior in priors])
    centres, widths = np.reshape([priors[at].values for at in kinked], (-1, 2)).T
    matrix, locations = np.eye(len(origin))[kinked], centres
    if absolute_loss:
        matrix = np.vstack([matrix, likelihood.design])
        locations = np.concatenate([locations, likelihood.y - likelihood.offset])

    def weights(point: Array) -> Array:
        scalars = model.scalars.constrain(point[: len(model.scalars)])
        of_priors = 1 / (widths * linear.stretch(model.scales(model.placed[0], scalars))[kinked])
        return np.concatenate(
            [of_priors, likelihood.repeats / model.noise_of(scalars) if absolute_loss else []]
        )

    def finish(outputs: Array) -> Array:
        outputs, at = outputs.copy(), len(blueprint.start) + kinked
        on_kink = np.abs(outputs[:, at] - centres) < ON_A_KINK * np.linalg.norm(
            basis[kinked], axis=1
        )
        outputs[:, at] = np.where(on_kink, centres, outputs[:, at])
        return blueprint.finish(outputs)

    in_point = np.pad(matrix @ basis, ((0, 0), (len(model.scalars), 0)))
    kinks = Kinks(in_point, locations - matrix @ origin, weights)
    return JointMode(
        replace(blueprint, change=Elimination.affine(origin, basis), finish=finish), kinks
    )
