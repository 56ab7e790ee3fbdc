"""The plain PyMC model of a regression."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.prior import Block
from bayescheck.builders.regression.ties import RELATIVE_SCALE, multiplier
from bayescheck.builders.tape import declare, stacked_keywords
from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable

if TYPE_CHECKING:
    import pymc as pm


def plain_model(linear: Linear) -> "pm.Model":
    """Coefficients are centred, but for the horseshoe's; group effects are non-centred."""
    import pymc as pm
    import pytensor.tensor as pt

    if linear.streamed_factor is not None:
        raise Unavailable(
            "The plain PyMC model needs every row in memory, and this table was streamed."
        )
    prior, response, rows = linear.prior, linear.response, linear.rows
    variables = {variable.name: variable for variable in linear.layout.variables}
    dims = {name: tuple(variable.coords) or None for name, variable in variables.items()}
    classes = (linear.width,) if linear.has_classes else ()
    coords = {dim: at for variable in variables.values() for dim, at in variable.coords.items()}

    with pm.Model(coords=coords) as model:
        numbered = _numbered(linear)
        scalars = {s.name: declare(s, numbered.get(s.name)) for s in prior.scalars}
        local = 1.0
        if prior.tie == "horseshoe":
            local = pm.HalfCauchy("local_scale", 1, dims=dims["local_scale"])
        stretch = multiplier(prior.tie, scalars, local)

        fixed = np.multiply.outer(prior.fixed_weights, np.ones(classes))
        weights = pt.as_tensor(fixed)
        for at, block in enumerate(prior.blocks):
            name = _block_name(linear, block, at)
            block_weights = _declare_block(linear, block, name, dims.get(name), stretch)
            weights = weights[list(block.columns)].set(block_weights)
        reported = weights
        if len(linear.design.labels):
            mixed = np.flatnonzero(np.diff(prior.from_weights.indptr) > 1)
            reported = weights[mixed].set(prior.from_weights[mixed].toarray() @ weights)
        derived = {"intercept": reported[0], "coef": reported[linear.reported_columns]}
        if RELATIVE_SCALE in scalars:
            derived["scale"] = scalars[RELATIVE_SCALE] * scalars["sigma"]
        eta = linear.centred(linear.predictors) @ weights

        effects: list[Any] = []
        for group in linear.design.groups:
            for column in group.matrix(rows).T:
                shape = (len(group.levels), *classes)
                standard = pm.Normal(f"group_z_{len(effects)}", shape=shape)
                effects.append(scalars[linear.group_sds[len(effects)]] * standard)
                eta = (
                    eta + (column[:, None] if classes else column) * effects[-1][group.index(rows)]
                )
        if effects:
            derived["group"] = pt.concatenate(effects)
        if free_sds := [scalars[s.name] for s in prior.free_scalars if s.name in numbered]:
            derived["group_sd"] = pt.stack(free_sds)
        for name, value in derived.items():
            if name in variables and name not in model.named_vars:
                pm.Deterministic(name, value, dims=dims[name])

        if response.offset:
            eta = eta + response.offsets(rows)
        auxiliary = {name: scalars[name] for name in response.family.parameter_names}
        outcome = response.family.pymc(eta, **auxiliary, **response.given(rows))
        model.register_rv(outcome, "y", observed=linear.y)
    return model


def _block_name(linear: Linear, block: Block, at: int) -> str:
    if block.columns == (0,):
        return "centred_intercept" if any(linear.prior.centre) else "intercept"
    if block.tied and linear.prior.tie == "horseshoe":
        return "coef_z"
    if len(block.columns) < len(linear.reported_columns):
        return f"coef_{at}"
    return "centred_coef" if linear.prior.shear else "coef"


def free_variables(linear: Linear, values: Array) -> dict[str, Array]:
    """Draws of the variables that `plain_model` samples, from draws in the layout."""
    prior, (latent, scalars) = linear.prior, linear.unreport(values)
    if not linear.has_classes:
        latent = latent[..., 0]
    numbered = _numbered(linear)
    free = {
        numbered.get(s.name, s.stated_name): s.to_stated(scalars[s.name])
        for s in prior.free_scalars
    }
    by_draw = {name: draws.reshape(-1, *[1] * (latent.ndim - 1)) for name, draws in scalars.items()}
    sizes = [*(len(block.columns) for block in prior.blocks), *linear.effect_sizes]
    parts = iter(np.split(latent, np.cumsum(sizes), axis=1))
    for at, block in enumerate(prior.blocks):
        name, weights = _block_name(linear, block, at), next(parts)
        if name == "coef_z":
            local = free["local_scale"] = linear.layout.unpack(values)["local_scale"]
            weights = weights / _keywords(linear, block)["sigma"]
            weights /= multiplier(prior.tie, by_draw, local)
        free[name] = weights[:, 0] if block.columns == (0,) else weights
    return free | {
        f"group_z_{at}": next(parts) / by_draw[sd] for at, sd in enumerate(linear.group_sds)
    }


def _numbered(linear: Linear) -> dict[str, str]:
    """A column's name may hold a slash, which PyMC refuses, so group variables are numbered."""
    return {name: f"group_sd_{at}" for at, name in enumerate(linear.group_sds)}


def _keywords(linear: Linear, block: Block) -> dict[str, Array]:
    """The intercept alone has no axis of terms."""
    along = () if block.columns == (0,) else (-1, 1) if linear.has_classes else (-1,)
    priors = [linear.prior.columns[column] for column in block.columns]
    return {key: value.reshape(along) for key, value in stacked_keywords(priors).items()}


def _declare_block(linear: Linear, block: Block, name: str, dims: Any, stretch: Any) -> Any:
    import pymc as pm

    shape: tuple[int, ...] = (linear.width,) if linear.has_classes else ()
    if block.columns != (0,):
        shape = (len(block.columns), *shape)
    keywords = _keywords(linear, block)
    if name == "coef_z":
        return pm.Normal(name, shape=shape) * keywords["sigma"] * stretch
    if block.tied and (width := linear.prior.columns[block.columns[0]].row.width):
        keywords[width] = stretch * keywords[width]
    return getattr(pm, block.form.distribution)(name, **keywords, shape=shape, dims=dims)
