"""The levels of a multilevel model: where each one's effects are, and what variance it adds."""

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.terms.additive import Additive
from bayescheck.terms.groups import Groups


def group_effects(model: Additive) -> dict[str, tuple[slice, tuple[str, ...]]]:
    if not model.factors or model.linear.classes:
        return {}
    found, start = {}, model.layout.slices["group"].start
    for group in (factor.group for factor in model.factors):
        for label in group.labels:
            found[label] = slice(start, start := start + len(group.levels)), tuple(group.levels)
    return found


def variances(model: Additive, values: Array) -> dict[str, Array]:
    """A slope's variance depends on the row, so it is averaged over the table (Johnson, 2014)."""
    if not group_effects(model):
        return {}
    placed = next(placed for placed in model.placed if isinstance(placed.term, Groups))
    scalars, first = model.unreport(values)[0], 0
    found: dict[str, Array] = {}
    entries = placed.term.root(model.scales(placed, scalars), placed.term.arrays)
    for factor in model.factors:
        root = factor.covariance_root(entries[:, first : (first := first + len(factor.places))])
        columns, name = factor.columns(model.rows), factor.group.name
        products = columns.T @ columns / len(columns)
        found[name] = found.get(name, 0.0) + np.einsum("dik,ij,djk->d", root, products, root)
    return found | ({"(noise)": model.noise_of(scalars)[:, 0] ** 2} if model.is_gaussian else {})
