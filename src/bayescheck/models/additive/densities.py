"""An additive model's blueprints. With and without a change of variables, they share one graph."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.priors import Prior
from bayescheck.density.elimination import Elimination, Quadratic, plan_elimination
from bayescheck.models.additive.varying_noise import given_the_noise, has_funnel_in_the_noise
from bayescheck.terms.additive import Additive
from bayescheck.terms.pymc_model import (
    prior_arrays,
    row_arrays,
    sources,
    structure,
    written_for_compiling,
)
from bayescheck.terms.search import fit_pilot

# Rounding n kinks over r widths adds at most n r²/48 to the variance of a trajectory's energy.
ROUNDING, WIDEST_ROUNDING = 3.0, 0.6
# Acceptance rates under learned scales: where a search has found their modes, and where not.
SEARCHED_ACCEPTANCE, UNEVEN_ACCEPTANCE = 0.85, 0.9
MANY_GROUPS = 20


def graph(
    model: Additive, _: Hashable, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    from bayescheck.density.compiler import density_graph

    written, writing = written_for_compiling(model, data)
    change = writing.scalar_count, writing.noise, writing.values()
    return density_graph(written, point, data, list(writing.weights.values()), change)


def plain_blueprint(model: Additive) -> Blueprint:
    scalars, weights = len(model.scalars), model.gaussian.size

    def finish(outputs: Array) -> Array:
        return model.report(
            model.scalars.constrain(outputs[:, :scalars]), outputs[:, scalars + weights :]
        )

    has_kinks = any("Laplace" in linear.distributions for linear in model.linears)
    return Blueprint(
        partial(graph, model),
        structure(model),
        prior_arrays(model) | row_arrays(model, reduced=True),
        np.zeros(scalars + weights),
        scalars + 2 * weights,
        finish,
        smooth=not (has_kinks or model.family.absolute_loss),
        sources=(graph, *sources(model)),
        change=Elimination.identity(weights),
    )


def fast_blueprint(model: Additive) -> Blueprint:
    pilot, block = fit_pilot(model), model.gaussian
    variance, found = float(model.noise_of(pilot.scalars)[0]) ** 2, pilot.expansion
    values = np.r_[1.0, model.values(pilot.scalars, variance)]
    change = plan_elimination(
        block,
        Quadratic(found.weights, found.gradient * variance, found.information * variance, values),
    )
    # With normal noise and priors the pseudo-observations are the data, and z is exactly normal.
    collapses = model.is_gaussian and block.is_exact and change.is_whole and len(model.scalars) > 0
    is_uneven = model.has_learned_scale and not (
        model.is_gaussian and len(change.basis) == block.size
    )
    blueprint = replace(
        plain_blueprint(model),
        change=change,
        start=np.r_[model.scalars.unconstrain(pilot.scalars), np.zeros(block.size)],
        for_leapfrog={
            "rounding": np.array(min(WIDEST_ROUNDING, ROUNDING / max(block.size, 1) ** 0.5))
        },
        conditional=block.size * collapses,
        leading_scales=len(model.scalars) * _has_only_groups(model, change),
        target_accept=(SEARCHED_ACCEPTANCE if model.modes else UNEVEN_ACCEPTANCE)
        if is_uneven and not _has_only_groups(model, change)
        else 0.8,
    )
    if has_funnel_in_the_noise(model):
        blueprint = given_the_noise(blueprint, model, found, values)
    is_concave = model.family.log_concave and len(model.predictors) == 1
    if (
        is_concave
        and not len(model.scalars)
        and all(prior.row.log_concave for prior in model.linear.priors_by_weight)
    ):
        return blueprint
    return (
        with_modes(blueprint, model)
        if model.modes
        else replace(blueprint, scatter=partial(_scatter, model, blueprint))
    )


def _has_only_groups(model: Additive, change: Elimination) -> bool:
    """Whether every scale is that of many groups, whose funnels the change removes whole."""
    return (
        change.is_whole
        and model.family.log_concave
        and len(model.scalars) == sum(len(f.sds) + len(f.pairs) for f in model.factors) > 0
        and min(len(factor.group.levels) for factor in model.factors) >= MANY_GROUPS
    )


def with_modes(blueprint: Blueprint, model: Additive) -> Blueprint:
    """With the modes that a term has found, for a point that starts with the free scalars."""
    searched, best = model.searched, model.modes[0]
    columns = np.argsort(model.scalars.moving)[
        np.isin(np.sort(model.scalars.moving), searched.moving)
    ]

    def placed(free: Array, rest: Array = blueprint.start) -> Array:
        points = np.tile(rest, (len(free), 1))
        points[:, columns] = free
        return points

    def scatter(count: int, rng: np.random.Generator) -> Array:
        fresh = (p.term.starts(model, count, rng) for p in model.placed)
        return placed(
            np.vstack(
                [*(mode.free for mode in model.modes[1:]), *(f for f in fresh if f is not None)]
            )[:count]
        )

    def prior(count: int, rng: np.random.Generator) -> Array:
        """Under a flat prior, which has no draws, a scalar stays near its mode."""
        free = best.free + rng.normal(0, 2, (count, len(searched)))
        for column, scalar in enumerate(searched.free):
            if not scalar.prior.is_flat:
                free[:, column] = scalar.unconstrain(scalar.draw(count, rng))
        return placed(free)

    if not len(searched):
        return blueprint
    is_complete = any(placed.term.has_found_every_mode(model) for placed in model.placed)
    return replace(
        blueprint,
        start=placed(best.free[None])[0],
        spread=placed(best.sds[None], np.ones(len(blueprint.start)) * blueprint.spread)[0],
        scatter=scatter,
        prior=prior,
        modes=placed(np.array([mode.free for mode in model.modes])) if is_complete else None,
    )


def _scatter(model: Additive, blueprint: Blueprint, count: int, rng: np.random.Generator) -> Array:
    """Starts with the scalars drawn from the prior; and, unless they are normal, the weights."""
    start, first, change = blueprint.start, len(model.scalars), blueprint.change
    starts, moved = np.tile(start, (2, count, 1))
    # Evenly spread quantiles, so that even a few starts reach both tails.
    spread = np.linspace(0.01, 0.99, count)
    for at in np.flatnonzero(np.isin(model.scalars.moving, model.searched.moving)):
        starts[:, at] = _dispersed(
            model.scalars.free[at].prior, rng.permutation(spread), start[at], 5.0
        )
    is_concave = model.gaussian.is_exact and model.family.log_concave and len(model.predictors) == 1
    if is_concave or not len(change.basis):
        return starts
    # At the pilot's scalars, z is simply the weights in the basis.
    priors = {
        model.place_of(own).weights.start + at: prior
        for own in model.linears
        for at, prior in enumerate(own.priors_by_weight)
    }
    chosen, reach = (
        change.order[: len(change.basis)],
        np.linalg.norm(change.basis, axis=1) * np.sqrt(model.count) * 3,
    )
    weights = [
        _dispersed(priors[at], rng.permutation(spread), *own)
        for at, *own in zip(chosen, change.origin, reach, strict=True)
    ]
    moved[:, first + chosen] = np.linalg.solve(change.basis, weights - change.origin[:, None]).T
    return np.vstack([starts, moved]) if first else moved


def _dispersed(prior: Prior, probabilities: Array, centre: float, reach: float) -> Array:
    if prior.is_flat:
        return centre + reach * (2 * probabilities - 1)
    return prior.unconstrain(prior.quantile(probabilities))
