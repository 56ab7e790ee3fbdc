"""Simulating the observed variables of a user's own PyMC model from its prior."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, _default_transform
from pymc.variational.minibatch_rv import MinibatchRandomVariable

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.layout import Layout
from bayescheck.errors import Failed, InputError, listing

# One draw in 720 puts six values in order.
TRIED_DRAWS, LEAST_KEPT, MOST_DRAWS = 20_000, 15, 100_000


def require_simulable(model: pm.Model) -> None:
    if model.potentials:
        raise InputError(
            "Calibration draws from the prior, which would ignore the Potential "
            f"{listing(term.name for term in model.potentials)}. State it as a distribution."
        )
    if not model.observed_RVs:
        raise InputError("This PyMC model observes nothing, so there are no data to simulate.")
    if any(isinstance(rv.owner.op, MinibatchRandomVariable) for rv in model.basic_RVs):
        raise InputError("Calibration cannot simulate a likelihood that total_size rescales.")
    try:
        pm.draw(model.basic_RVs, random_seed=0, mode="FAST_COMPILE")
        draw = _prior_sampler(model, [], np.random.default_rng(0))
    except NotImplementedError as error:
        raise InputError(f"Calibration needs a way to draw every variable: {error}") from None
    kept = 0
    for _ in range(TRIED_DRAWS):
        check_time()
        if (kept := kept + (draw() is not None)) == LEAST_KEPT:
            return
    raise InputError(
        f"The transform on {listing(rv.name for rv in _constrained(model))} confines it to a "
        "region that draws from its distribution all but never reach, so calibration cannot "
        "simulate the prior. Build the constraint in: with a sum of positive steps for an order, "
        "or pm.ZeroSumNormal for a sum."
    )


def simulate_observed(
    model: pm.Model, layout: Layout, rng: np.random.Generator
) -> tuple[Array, pm.Model]:
    """One draw from the prior, and the model that observes data drawn given it."""
    names = [variable.name for variable in layout.variables]
    observed = [variable.name for variable in model.observed_RVs]
    draw = _prior_sampler(model, [model[name] for name in (*names, *observed)], rng)
    drawn = next(filter(None, (draw() for _ in range(MOST_DRAWS))), None)
    if drawn is None:
        raise Failed("No draw from the prior met the constraints of its transforms.")
    arrays = dict(zip((*names, *observed), drawn, strict=True))
    # As shared variables, the new data leave the compiled density as it is.
    data = {name: pytensor.shared(arrays[name], shape=model[name].type.shape) for name in observed}
    return layout.pack(arrays, 1), _observing(model, data)


def _observing(model: pm.Model, data: dict[str, Tensor]) -> pm.Model:
    """`pm.observe` refuses initial values, so they are hidden from it and then put back."""
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    observing = pm.observe(bare, data)
    for rv, start in model.rvs_to_initial_values.items():
        if isinstance(start, pytensor.graph.Variable):
            start = model.compile_fn(
                model.replace_rvs_by_values([start])[0],
                inputs=model.value_vars,
                mode="FAST_COMPILE",
                on_unused_input="ignore",
            )(model.initial_point(random_seed=0))
        if start is not None:
            observing.set_initval(observing[rv.name], start)
    return observing


def _prior_sampler(
    model: pm.Model, wanted: list[Tensor], rng: np.random.Generator
) -> Callable[[], list[Array] | None]:
    """One joint draw a call, or None if it breaks a constraint.

    PyMC's draws ignore transforms such as `ordered`, under which the density is the same but on a
    smaller region. Keeping the whole draws that fall inside it gives exactly that prior.
    """
    inside = pt.all([np.array(True), *(_is_in_range(model, rv) for rv in _constrained(model))])
    seed = int(rng.integers(2**30))
    function = pm.compile([], [inside, *wanted], random_seed=seed, mode="FAST_COMPILE")

    def draw() -> list[Array] | None:
        with np.errstate(all="ignore"):
            is_inside, *values = function()
        return values if is_inside else None

    return draw


def _constrained(model: pm.Model) -> list[Tensor]:
    """The variables whose transform is not the one that merely matches their support."""
    return [
        rv
        for rv in model.free_RVs
        if (own := model.rvs_to_transforms.get(rv)) is not None
        and (
            isinstance(own, Interval) or type(own) is not type(_default_transform(rv.owner.op, rv))
        )
    ]


def _is_in_range(model: pm.Model, rv: Tensor) -> Tensor:
    transform, inputs = model.rvs_to_transforms[rv], rv.owner.inputs
    free = transform.forward(rv, *inputs)
    # Otherwise the graph is simplified, and exp(log(x)) becomes x.
    back = transform.backward(pt.switch(pt.isnan(free), 0.0, free), *inputs)
    return pt.all(~pt.isnan(free)) & pt.all(pt.isclose(back, rv, rtol=1e-7, atol=1e-12))
