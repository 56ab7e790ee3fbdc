"""The plain PyMC model of a Gaussian process."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayescheck.builders.gp.kernels import jittered
from bayescheck.builders.gp.marginal import Marginal
from bayescheck.builders.gp.process import Process
from bayescheck.builders.tape import declare
from bayescheck.core.arrays import Array
from bayescheck.core.layout import Layout

if TYPE_CHECKING:
    import pymc as pm


def plain_model(marginal: Marginal, layout: Layout, shown: Array) -> "pm.Model":
    """The non-centred latent function at Z. `shown` is B at the rows where f is reported."""
    import pymc as pm
    import pytensor.tensor as pt

    from bayescheck.builders.gp.whitened import whitened_normal

    process, seen, basis = marginal.process, marginal.seen, marginal.basis
    dims = {variable.name: tuple(variable.coords) or None for variable in layout.variables}
    coords = {dim: at for variable in layout.variables for dim, at in variable.coords.items()}
    order = list(range(len(process.scalars)))
    if process.gaussian_intercept and not process.noiseless:
        order.append(order.pop(0))

    with pm.Model(coords=coords) as model:
        scalars: list[Any] = [None] * len(order)
        for at in order:
            scalars[at] = declare(process.scalars[at], _name(process, at))
        for variable in process.variables:
            if variable.coords:
                own = [
                    scalars[at] for at in process.positions(variable.name) if at in process.unknown
                ]
                pm.Deterministic(variable.name, pt.stack(own), dims=dims[variable.name])
        theta = [pt.as_tensor(value, dtype="float64") for value in scalars[process.theta]]
        pairs = process.kernel.pairs(basis.inducing, basis.inducing)
        covariance = jittered(process.kernel.covariance(theta, pairs, pt), pt)
        if process.noiseless:
            inducing = pm.Deterministic(
                "f_inducing", pt.as_tensor(seen.means), dims=dims["f_inducing"]
            )
            pm.MvNormal("y", scalars[0] * np.ones(basis.size), covariance, observed=seen.means)
        else:
            level = scalars[0] * pt.ones(basis.size)
            root = pt.linalg.cholesky(covariance)
            inducing = whitened_normal("f_inducing", level, root, dims["f_inducing"])
            at_points = inducing if basis.envelope is None else basis.dense @ inducing
            given = {name: scalars[at] for name, at in process.auxiliary.items()}
            eta = at_points[seen.index] + seen.offset
            model.register_rv(seen.family.pymc(eta, **given, **seen.given), "y", observed=seen.y)
        pm.Deterministic("f", shown @ inducing, dims=dims["f"])
    return model


def free_variables(process: Process, values: Array, inducing: Array) -> dict[str, Array]:
    """Draws of the variables that `plain_model` samples, from draws in the layout."""
    return {"f_inducing": inducing} | {
        _name(process, at): process.scalars[at].to_stated(draws)
        for at, draws in zip(process.unknown, values.T, strict=False)
    }


def _name(process: Process, at: int) -> str:
    """An input's name may hold a slash, which PyMC refuses, so its scalars are numbered."""
    name, indexed, _ = process.scalars[at].name.partition("[")
    return f"{name}_{at}" if indexed else process.scalars[at].stated_name
