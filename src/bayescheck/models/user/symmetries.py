"""Where a model may be symmetric, so that a change of variables can keep it so."""

from collections.abc import Collection

import numpy as np
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.transforms import SimplexTransform
from pytensor.graph.traversal import toposort
from pytensor.scalar import Mul
from pytensor.tensor.math import Dot

from bayescheck.core.arrays import Array, Tensor
from bayescheck.models.user.interpreter import downstream
from bayescheck.models.user.variables import Variables

MOST_COMPONENTS = 20


def simplexes(variables: Variables) -> tuple[Array, ...]:
    """The places in a point of each row of each simplex."""
    return tuple(
        row
        for rv, at in variables.slices.items()
        if [type(transform) for transform in variables.transforms(rv)] == [SimplexTransform]
        for row in np.arange(at.start, at.stop).reshape(-1, variables.symbols[rv].type.shape[-1])
    )


def maybe_symmetric(variables: Variables, rvs: Collection[Tensor]) -> dict[Tensor, bool]:
    """Those whose elements may swap places, each with whether it may change sign instead."""
    has_components = bool(simplexes(variables)) or any(
        isinstance(rv.owner.op, MixtureRV) and "float" in rv.dtype
        for rv in variables.model.basic_RVs
    )
    found = {}
    for rv in rvs:
        if _multiplies_another(rv, variables):
            found[rv] = True
        elif (has_components or variables.discrete) and variables.size(rv) <= MOST_COMPONENTS:
            found[rv] = False
    return found


def _multiplies_another(rv: Tensor, variables: Variables) -> bool:
    """Whether the likelihood has its product with another real variable, as in a factor model."""
    if variables.transforms(rv):
        return False
    model, symbol = variables.model, variables.symbols[rv]
    terms = [variables.terms[owner] for owner in (*model.observed_RVs, *model.potentials)]
    real = [
        variables.symbols[other]
        for other in variables.continuous
        if other is not rv and not variables.transforms(other)
    ]
    own = downstream(terms, [symbol]) | {symbol}
    others = downstream(terms, real).union(real)
    for node in toposort(terms):
        op = getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))
        factors = set(node.inputs)
        if isinstance(op, Mul | Dot) and (factors & own) - others and (factors & others) - own:
            return True
    return False
