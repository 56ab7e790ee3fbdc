"""A regression's blueprints: the structure and the arrays that `graph` reads."""

from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from bayescheck.builders.regression.graph import Role, Structure, graph
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.pilot import Pilot
from bayescheck.builders.regression.pseudo import blank_change, fitted_change
from bayescheck.builders.tape import scalar_arrays, scalar_forms, stacked_keywords
from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.priors import Prior

# A Cholesky factor of this size at every gradient costs about as much as the funnels it removes.
LARGEST_JOINT_BLOCK = 150
# Rounding n kinks over r widths adds at most n r²/48 to the variance of a trajectory's energy.
ROUNDING, WIDEST_ROUNDING = 3.0, 0.6
LOG_CONCAVE = {"Flat", "HalfFlat", "Normal", "HalfNormal", "Laplace", "Logistic", "Exponential"}


def plain_blueprint(linear: Linear) -> Blueprint:
    structure = _structure(linear)
    prior = linear.prior
    local = sum(prior.tied) * linear.width if prior.tie == "horseshoe" else 0
    latent = (len(prior.free) + sum(linear.effect_sizes)) * linear.width
    scalars = len(prior.free_scalars)
    size = scalars + local + latent

    def finish(outputs: Array) -> Array:
        scales, weights = outputs[:, size : size + local], outputs[:, size + local :]
        return linear.report(weights, prior.scalar_values(outputs), scales)

    forms = {block.form.distribution for block in prior.blocks}
    by_row = _row_arrays(linear)
    return Blueprint(
        graph,
        structure,
        by_row | _prior_arrays(linear) | blank_change(linear, structure),
        without_rows={key: array[..., :1] for key, array in by_row.items()},
        start=np.zeros(size),
        output_size=size + local + latent,
        finish=finish,
        smooth="Laplace" not in forms and structure.family != "laplace",
    )


def fast_blueprint(linear: Linear, pilot: Pilot) -> Blueprint:
    plain, prior, family = plain_blueprint(linear), linear.prior, linear.response.family
    structure = _structure(linear)
    arrays = {**plain.arrays, **fitted_change(linear, structure, pilot)}
    latent = len(pilot.expansion.weights)
    start = np.concatenate([pilot.free, plain.start[len(pilot.free) :]])
    # With normal noise and priors the pseudo-observations are the data, and z is exactly normal.
    collapses = (
        family.name == "normal"
        and structure.joint
        and all(block.form.distribution in ("Normal", "Flat") for block in prior.blocks)
        and all(role != "apart" for _, role in structure.factors)
        and latent < len(start)
    )
    one_mode = (
        not prior.free_scalars
        and family.log_concave
        and all(block.form.distribution in LOG_CONCAVE for block in prior.blocks)
    )
    uneven = bool(linear.design.groups) or prior.tie == "horseshoe" or family.name != "normal"
    return replace(
        plain,
        arrays=arrays,
        start=start,
        for_leapfrog={"rounding": np.array(min(WIDEST_ROUNDING, ROUNDING / max(latent, 1) ** 0.5))},
        conditional=latent * collapses,
        scatter=None if one_mode else partial(_scatter, linear, arrays, start),
        target_accept=0.9 if uneven and len(pilot.free) > len(family.parameter_names) else 0.8,
    )


def _structure(linear: Linear) -> Structure:
    prior, groups = linear.prior, linear.design.groups
    sizes = [len(group.levels) * len(group.effects) * linear.width for group in groups]
    room = LARGEST_JOINT_BLOCK - len(prior.free) * linear.width
    joint = (
        (bool(groups) or prior.tie == "horseshoe")
        and not prior.is_bounded
        and 0 <= room < LARGEST_JOINT_BLOCK
    )
    roles: dict[int, Role] = {}
    for at in np.argsort(sizes, kind="stable")[:-1]:
        room -= sizes[at]
        roles[at] = "joint" if joint and room >= 0 else "apart"
    return Structure(
        linear.response.family.name,
        linear.is_compressed,
        tuple(scalar.name for scalar in prior.scalars if scalar.name not in linear.group_sds),
        scalar_forms(prior.scalars),
        prior.tie,
        tuple(kind for kind, _ in groupby(block[:2] for block in prior.blocks)),
        joint,
        tuple((len(group.effects), roles.get(at, "main")) for at, group in enumerate(groups)),
    )


def _row_arrays(linear: Linear) -> dict[str, Array]:
    likelihood = linear.fixed_part
    # With the long axis contiguous, both products with the design run at the speed of memory.
    arrays = likelihood.outcome_arrays() | {
        "columns": likelihood.design.T,
        "offset": likelihood.offset,
    }
    for at, group in enumerate(linear.design.groups):
        rows = linear.rows.iloc[linear.kept[0]]
        arrays[f"factor{at}.level"] = group.index(rows).astype(int)
        arrays[f"factor{at}.columns"] = group.matrix(rows).T
    return arrays


def _prior_arrays(linear: Linear) -> dict[str, Array]:
    prior, width = linear.prior, linear.width
    arrays = scalar_arrays(prior.scalars) | {
        "rows": np.array(float(linear.count)),
        "width": np.array(width),
        "rounding": np.array(0.0),
        "tied": np.flatnonzero(np.repeat(np.array(prior.tied)[prior.free], width)),
    }
    for at, (_, run) in enumerate(groupby(prior.blocks, lambda block: block[:2])):
        priors = [prior.columns[column] for block in run for column in block.columns]
        arrays[f"block{at}.size"] = np.array(len(priors) * width)
        for key, values in stacked_keywords(priors).items():
            arrays[f"block{at}.{key}"] = np.repeat(values, width)
    for at, group in enumerate(linear.design.groups):
        arrays[f"factor{at}.size"] = np.array(len(group.levels) * width)
    return arrays


def _scatter(
    linear: Linear, arrays: dict[str, Array], start: Array, count: int, rng: np.random.Generator
) -> Array:
    """Starts with the scalars drawn from the prior; and, unless they are normal, the weights."""
    prior, starts = linear.prior, np.tile(start, (count, 1))
    # Evenly spread quantiles, so that even a few starts reach both tails.
    spread = np.linspace(0.01, 0.99, count)
    for at, scalar in enumerate(prior.free_scalars):
        starts[:, at] = _dispersed(scalar.prior, rng.permutation(spread), start[at], 5.0)
    normal = prior.is_gaussian and linear.response.family.log_concave
    if normal or "basis" not in arrays or prior.tie == "horseshoe" or not len(prior.free):
        return starts
    # At the pilot's scalars, z is simply the weights in the basis.
    basis, origin = arrays["basis"], arrays["origin"]
    reach = np.linalg.norm(basis, axis=1) * np.sqrt(linear.count) * 3
    weights = [
        _dispersed(prior.columns[column], rng.permutation(spread), origin[at], reach[at])
        for at, column in enumerate(np.repeat(prior.free, linear.width))
    ]
    moved = np.tile(start, (count, 1))
    first = len(prior.free_scalars)
    moved[:, first : first + len(origin)] = np.linalg.solve(basis, weights - origin[:, None]).T
    return np.vstack([starts, moved]) if prior.free_scalars else moved


def _dispersed(prior: Prior, probabilities: Array, centre: float, reach: float) -> Array:
    if prior.is_flat:
        return centre + reach * (2 * probabilities - 1)
    return prior.unconstrain(prior.quantile(probabilities))
