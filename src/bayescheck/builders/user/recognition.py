"""Which of a model's variables are centred on a learned scale, and in what form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.xtensor.vectorization import XRV

from bayescheck.builders.user.forms import Chain, Correlated, Form, Independent, Rotated
from bayescheck.builders.user.interpreter import downstream
from bayescheck.builders.user.variables import Variables
from bayescheck.core.arrays import Tensor

# Each one adds to the time that compiling takes.
MOST_REWRITTEN = 16
LARGEST_ROTATED = 300
# For the first value of a chain whose distribution has no location and scale.
UNKNOWN_START = (0.0, 100.0)


def _as_given(location: Tensor, scale: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return location, scale


# By distribution: the transform that it must have, and the location and scale of its unconstrained
# value. For the gamma and the beta, these are the mode and the curvature there.
LOCATION_SCALE: dict[str, tuple[str | None, Callable[..., tuple[Any, Any]]]] = {
    "normal": (None, _as_given),
    "laplace": (None, _as_given),
    "cauchy": (None, _as_given),
    "logistic": (None, _as_given),
    "gumbel": (None, _as_given),
    "skewnormal": (None, _as_given),
    "t": (None, lambda _, location, scale: (location, scale)),
    "lognormal": ("log", _as_given),
    "gamma": ("log", lambda shape, scale: (pt.log(shape * scale), shape**-0.5)),
    "invgamma": ("log", lambda shape, scale: (pt.log(scale / shape), shape**-0.5)),
    "beta": ("logodds", lambda a, b: (pt.log(a / b), pt.sqrt(1 / a + 1 / b))),
    "ZeroSumNormal": ("zerosum", lambda scale, _: (0.0, scale)),
    "car": (None, lambda mu, w, _, tau, __: (mu, (tau * w.sum(axis=w.ndim - 1)) ** -0.5)),
}
MULTIVARIATE = ("multivariate_normal", "multivariate_studentt")


def centred_variables(variables: Variables) -> dict[Tensor, Form]:
    """In the model's order, so that parents come first."""
    forms = {}
    for rv in variables.continuous:
        if (form := _form(rv, variables)) is None:
            continue
        tensors = dict(zip(form.tensors, variables.expressed(form.tensors), strict=True))
        form = replace(form, **{k: tensors[v] for k, v in vars(form).items() if v in tensors})
        # A chain gains even at a fixed scale, since its neighbours are so correlated.
        learned = isinstance(form, Chain) or variables.parents([form.scale])
        if learned and not set(variables.parents([variables.terms[rv]])) & set(variables.discrete):
            forms[rv] = _rotated_if_mixed(rv, form, variables)
    largest = sorted(forms, key=variables.size, reverse=True)[:MOST_REWRITTEN]
    return {rv: form for rv, form in forms.items() if rv in set(largest)}


def _form(rv: Tensor, variables: Variables) -> Form | None:
    op, inputs = rv.owner.op, rv.owner.inputs
    transforms = [getattr(transform, "name", "") for transform in variables.transforms(rv)]
    if (name := getattr(op, "name", None)) in LOCATION_SCALE:
        wanted = LOCATION_SCALE[name][0]
        found = _location_scale(rv) if transforms == [wanted] * bool(wanted) else None
        return found and Independent(*found)
    if transforms or isinstance(op, XRV):
        return None
    times = variables.symbols[rv].type.shape
    if name in MULTIVARIATE:
        location, covariance = op.dist_params(rv.owner)[-2:]
        root = pt.linalg.cholesky(covariance)
        return Correlated(location, pt.diagonal(root, axis1=-2, axis2=-1), root)
    if isinstance(op, RandomWalkRV):
        step, axis = _unconstrained(inputs[1]), -1 - inputs[1].owner.op.ndim_supp
        return step and _chain(_unconstrained(inputs[0]), step, 1.0, times, axis)
    if isinstance(op, AutoRegressiveRV):
        weights, scale, start = inputs[:3]
        step = (weights[..., 0] if op.constant_term else 0.0, scale)
        memory = weights[..., int(op.constant_term) :].sum(axis=-1)
        first = _unconstrained(start)
        first = first and tuple(pt.atleast_1d(part)[..., 0] for part in first)
        return _chain(first, step, memory, times, -1)
    if isinstance(op, EulerMaruyamaRV):
        state = pt.dscalar()
        noise = pt.as_tensor(op.sde_fn(state, *inputs[2:-1])[1])
        if state not in set(ancestors([noise])):
            return _chain(_unconstrained(inputs[0]), (0.0, op.dt**0.5 * noise), 1.0, times, -1)
    return None


def _location_scale(rv: Tensor) -> tuple[Tensor, Tensor] | None:
    op = rv.owner.op
    parameters = op.dist_params(rv.owner)
    if isinstance(op, XRV):
        if any(op.core_dims[1]):
            return None
        parameters = [
            p.expand_dims([d for d in rv.dims if d not in p.dims]).transpose(*rv.dims).values
            for p in parameters
        ]
    location, scale = LOCATION_SCALE[op.name][1](*parameters)
    return pt.cast(location, "float64"), pt.cast(scale, "float64")


def _unconstrained(dist: Tensor) -> tuple[Tensor, Tensor] | None:
    """The location and scale of a chain's first value or of its steps."""
    name = getattr(dist.owner.op, "name", None)
    if name in MULTIVARIATE:
        location, covariance = dist.owner.op.dist_params(dist.owner)[-2:]
        return location, pt.sqrt(pt.diagonal(covariance, axis1=-2, axis2=-1))
    is_real = name in LOCATION_SCALE and LOCATION_SCALE[name][0] is None
    return _location_scale(dist) if is_real else None


def _chain(first: Any, step: Any, memory: Any, shape: tuple[int, ...], axis: int) -> Chain:
    is_first = (np.arange(shape[axis]) == 0).reshape(-1, *[1] * (len(shape) - 1))
    pairs = zip((*(first or UNKNOWN_START), 0.0), (*step, memory), strict=True)
    location, scale, kept = (pt.switch(is_first, *pair).astype("float64") for pair in pairs)
    return Chain(location, scale, kept, len(shape) + axis)


def _rotated_if_mixed(rv: Tensor, form: Form, variables: Variables) -> Form:
    symbol = variables.symbols[rv]
    is_exchangeable = isinstance(form, Independent) and all(form.scale.type.broadcastable)
    if not (is_exchangeable and rv.owner.op.name == "normal" and symbol.ndim == 1):
        return form
    others = [term for owner, term in variables.terms.items() if owner is not rv]
    reached = downstream(others, [symbol])
    is_mixed = any(
        isinstance(getattr(node.op, "core_op", node.op), Dot | CumOp) and node.outputs[0] in reached
        for node in toposort(others)
    )
    small = 1 < variables.size(rv) <= LARGEST_ROTATED
    return Rotated(form.location, form.scale) if is_mixed and small else form
