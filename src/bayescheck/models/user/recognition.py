"""Which of a model's variables are centred on a learned scale, and in what form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Identity, Mul
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.xtensor.vectorization import XRV

from bayescheck.core.arrays import Tensor
from bayescheck.models.user.forms import (
    Chain,
    Correlated,
    Form,
    Increments,
    Independent,
    Rotated,
    Scaled,
)
from bayescheck.models.user.interpreter import downstream
from bayescheck.models.user.variables import Variables

# Each one adds to the time that compiling takes.
MOST_REWRITTEN = 16
LARGEST_ROTATED = 300
# For the first value of a chain whose distribution has no location and scale.
UNKNOWN_START = (0.0, 100.0)


def _as_given(location: Tensor, scale: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return location, scale


def _spread(concentration: Tensor, variance: Tensor) -> Tensor:
    """Past 1e12, PyMC's log density is mostly rounding, and high enough to trap a chain."""
    return pt.switch(concentration < 1e12, pt.sqrt(variance), np.nan)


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
    "gamma": ("log", lambda shape, scale: (pt.log(shape * scale), _spread(shape, 1 / shape))),
    "invgamma": ("log", lambda shape, scale: (pt.log(scale / shape), _spread(shape, 1 / shape))),
    "beta": ("logodds", lambda a, b: (pt.log(a / b), _spread(a + b, 1 / a + 1 / b))),
    "ZeroSumNormal": ("zerosum", lambda scale, _: (0.0, scale)),
    "car": (None, lambda mu, w, _, tau, __: (mu, (tau * w.sum(axis=w.ndim - 1)) ** -0.5)),
}
MULTIVARIATE = ("multivariate_normal", "multivariate_studentt")


def centred_variables(variables: Variables) -> dict[Tensor, Form]:
    """In the model's order, so that parents come first."""
    forms, fixed = {}, {}
    for rv in variables.continuous:
        if set(variables.parents([variables.terms[rv]])).intersection(variables.discrete):
            continue
        if (form := _form(rv, variables)) is None:
            continue
        tensors = dict(zip(form.tensors, variables.expressed(form.tensors), strict=True))
        form = replace(form, **{k: tensors[v] for k, v in vars(form).items() if v in tensors})
        # A chain gains even at a fixed scale, since its neighbours are so correlated.
        if isinstance(form, Chain) or variables.parents([form.scale]):
            forms[rv] = _as_the_data_see_it(rv, form, variables)
        elif isinstance(form, Independent) and not variables.transforms(rv):
            fixed[rv] = form
    scales = {rv for rv in variables.continuous if variables.transforms(rv)}.difference(forms)
    for rv, form in fixed.items():
        factor = _factor(rv, variables)
        if factor is not None and set() < set(variables.parents([factor])) <= scales:
            forms[rv] = Scaled(form.location, form.scale, factor)
    largest = sorted(forms, key=variables.size, reverse=True)[:MOST_REWRITTEN]
    return {rv: forms[rv] for rv in variables.continuous if rv in set(largest)}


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


def _as_the_data_see_it(rv: Tensor, form: Form, variables: Variables) -> Form:
    """A vector that reaches the data through sums is better rewritten in terms of those."""
    symbol = variables.symbols[rv]
    if not (isinstance(form, Independent) and symbol.ndim == 1 and variables.size(rv) > 1):
        return form
    others = [term for owner, term in variables.terms.items() if owner is not rv]
    reached = downstream(others, [symbol])
    ops = {
        type(getattr(node.op, "core_op", node.op))
        for node in toposort(others)
        if node.outputs[0] in reached
    }
    is_exchangeable = rv.owner.op.name == "normal" and all(form.scale.type.broadcastable)
    if is_exchangeable and variables.size(rv) <= LARGEST_ROTATED and ops & {Dot, CumOp}:
        return Rotated(form.location, form.scale)
    if CumOp in ops and not variables.transforms(rv):
        memory = pt.constant(1.0 * (np.arange(variables.size(rv)) > 0))
        return Increments(form.location, form.scale, memory, 0)
    return form


def _factor(rv: Tensor, variables: Variables) -> Tensor | None:
    """What a vector is multiplied by before any other use, as in tau * z or tau * z[group]."""
    if isinstance(rv.owner.op, XRV) or variables.size(rv) < 2:
        return None
    model, factors, current, is_indexed = variables.model, [], rv, False
    nodes = list(toposort([*model.basic_RVs, *model.potentials]))
    while len(uses := [node for node in nodes if current in set(node.inputs)]) == 1:
        (node,) = uses
        if isinstance(getattr(node.op, "scalar_op", None), Mul):
            others = [other for other in node.inputs if other is not current]
            if not others or (is_indexed and not all(all(o.type.broadcastable) for o in others)):
                break
            factors += [other.squeeze() if is_indexed else other for other in others]
        elif isinstance(node.op, AdvancedSubtensor):
            is_indexed = True
        elif not isinstance(getattr(node.op, "scalar_op", node.op), Identity | ViewOp):
            # A Deterministic is a named copy, and anything else is a use.
            break
        current = node.outputs[0]
    if not factors:
        return None
    (factor,) = variables.expressed([pt.mul(*factors, 1.0)])
    shape, (value,) = variables.symbols[rv].type.shape, variables.at_start({rv.name: factor})
    fits = value.ndim <= len(shape) and np.broadcast_shapes(value.shape, shape) == shape
    return factor.astype("float64") if fits else None
