"""Simulating the observed variables of a user's own PyMC model from its prior."""

import numpy as np
import pymc as pm
import pytensor

from bayescheck.builders.user import UserTarget
from bayescheck.core.arrays import Array
from bayescheck.core.target import Target
from bayescheck.errors import Failed, InputError, listing


def require_simulable(model: pm.Model) -> None:
    if model.potentials:
        raise InputError(
            "Calibration draws from the prior, which would ignore the Potential "
            f"{listing(term.name for term in model.potentials)}. State it as a distribution."
        )
    if not model.observed_RVs:
        raise InputError("This PyMC model observes nothing, so there are no data to simulate.")
    try:
        pm.draw(model.basic_RVs, random_seed=0, mode="FAST_COMPILE")
    except NotImplementedError as error:
        raise InputError(f"Calibration needs a way to draw every variable: {error}") from None


def simulate_observed(target: Target, rng: np.random.Generator) -> tuple[Array, UserTarget]:
    assert isinstance(target, UserTarget)
    model, names = target.model, [variable.name for variable in target.layout.variables]
    observed = [variable.name for variable in model.observed_RVs]
    variables = [model[name] for name in (*names, *observed)]
    drawn = pm.draw(variables, random_seed=rng, mode="FAST_COMPILE")
    arrays = dict(zip((*names, *observed), drawn, strict=True))
    # As shared variables, the new data leave the compiled density as it is.
    data = {name: pytensor.shared(arrays[name], shape=model[name].type.shape) for name in observed}
    try:
        return target.layout.pack(arrays, 1), UserTarget(pm.observe(model, data), target.var_names)
    except InputError as error:
        raise Failed(f"On the simulated data: {error}") from None
