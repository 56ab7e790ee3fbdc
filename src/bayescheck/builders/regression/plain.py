"""The plain PyMC model of a regression."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.prior import Block
from bayescheck.builders.regression.ties import multiplier
from bayescheck.builders.tape import declare, stacked_keywords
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
        # A column's name may hold a slash, which PyMC refuses, so group variables are numbered.
        numbered = {name: f"group_sd_{at}" for at, name in enumerate(linear.group_sds)}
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
        centre = np.array(prior.centre)
        derived = {
            "intercept": weights[0] - centre @ weights[1:] if len(centre) else weights[0],
            "coef": weights[linear.reported_columns],
        }
        eta = np.column_stack([np.ones(len(rows)), linear.predictors - centre]) @ weights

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
        auxiliary = {name: scalars[name] for name in response.family.auxiliary}
        name, keywords = response.family.pymc(pt, eta, **auxiliary, **response.given(rows))
        getattr(pm, name)("y", **keywords, observed=linear.y)
    return model


def _block_name(linear: Linear, block: Block, at: int) -> str:
    if block.columns == (0,):
        return "centred_intercept" if any(linear.prior.centre) else "intercept"
    if block.tied and linear.prior.tie == "horseshoe":
        return "coef_z"
    return "coef" if len(block.columns) == len(linear.reported_columns) else f"coef_{at}"


def _declare_block(linear: Linear, block: Block, name: str, dims: Any, stretch: Any) -> Any:
    import pymc as pm

    priors = [linear.prior.columns[column] for column in block.columns]
    shape: tuple[int, ...] = (linear.width,) if linear.has_classes else ()
    along: tuple[int, ...] = ()
    if block.columns != (0,):  # The intercept alone has no axis of terms.
        shape, along = (len(priors), *shape), (-1, 1) if linear.has_classes else (-1,)
    keywords = {key: value.reshape(along) for key, value in stacked_keywords(priors).items()}
    if name == "coef_z":
        return pm.Normal(name, shape=shape) * keywords["sigma"] * stretch
    if block.tied and (width := priors[0].row.width):
        keywords[width] = stretch * keywords[width]
    return getattr(pm, block.form.distribution)(name, **keywords, shape=shape, dims=dims)
