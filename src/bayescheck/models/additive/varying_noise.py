"""Normal noise that has its own formula, beside terms that can follow single rows.

Where the noise may be small, η must then lie near the rows, which is a funnel that no fixed
pseudo-observations remove. But given the noise, η's weights are exactly normal. So the solver
places only the noise's weights, and η's follow from a Cholesky factor taken anew at each point.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from bayescheck.core.arrays import Array, Tensor
from bayescheck.core.blueprint import Blueprint
from bayescheck.core.gaussian import Entries, as_dense
from bayescheck.density.elimination import Quadratic, plan_elimination
from bayescheck.terms.additive import Additive
from bayescheck.terms.laplace import MAIN, Expansion, side_by_side
from bayescheck.terms.pymc_model import written_for_compiling

# Of all the weights, and rows times η's squared. With more rows a weight, the funnel is mild.
MOST_WEIGHTS, MOST_WORK = 150, 1.5e6


def _size(model: Additive) -> int:
    return sum(term.size for term in model.predictors[MAIN])


def has_funnel_in_the_noise(model: Additive) -> bool:
    terms = model.predictors[MAIN]
    return (
        model.family.is_gaussian
        and len(model.predictors) > 1
        and any(term.size for term in terms[1:])
        and all(term.gaussian.is_exact for term in terms)
        and _size(model) < model.gaussian.size <= MOST_WEIGHTS
        and len(model.likelihood.y) * _size(model) ** 2 <= MOST_WORK
    )


def given_the_noise(
    blueprint: Blueprint, model: Additive, found: Expansion, values: Array
) -> Blueprint:
    """Its point holds the free scalars, z for the noise's weights, and then z for η's."""
    block, size = model.gaussian, _size(model)
    is_later = np.arange(block.size) >= size
    arrays = {"columns": as_dense(side_by_side(model.likelihood.designs[MAIN]))}
    arrays |= {"mean": block.mean[:size], "scalars": np.zeros(len(model.scalars))}
    passing = {}
    for name, entries, one in ("root", block.root, 0), ("precision", block.precision, 1):
        own = entries.where(entries.rows < size)
        arrays[f"{name}.places"] = own.rows * size + own.columns
        arrays |= {f"{name}.which": own.which, f"{name}.factors": own.factors}
        later = entries.where(entries.rows >= size)
        passing[name] = Entries.joined([Entries.diagonal(size, one), later])
    # The solver passes η's weights through as they are.
    block = replace(
        block,
        root=passing["root"],
        precision=passing["precision"],
        mean=block.mean * is_later,
        parts=np.where(is_later, block.parts, 0),
        is_sparse=block.is_sparse | ~is_later,
    )
    information = as_dense(found.information) * np.outer(is_later, is_later)
    pilot = Quadratic(found.weights * is_later, found.gradient * is_later, information, values)
    return replace(
        blueprint,
        graph=partial(_graph, model),
        structure=(blueprint.structure, "given the noise"),
        sources=(_graph, *blueprint.sources),
        arrays={**blueprint.arrays, **{f"eta.{key}": array for key, array in arrays.items()}},
        change=plan_elimination(block, pilot),
        conditional=size,
    )


def _graph(
    model: Additive, _: Hashable, point: Tensor, data: Mapping[str, Tensor]
) -> tuple[Tensor, list[Tensor]]:
    import pytensor.tensor as pt

    from bayescheck.density.compiler import density_graph

    written, writing = written_for_compiling(model, data)
    change = writing.scalar_count, writing.noise, writing.values()
    size, count = data["eta.mean"].shape[0], data["eta.scalars"].shape[0]
    free, of_noise, z = pt.split(point, [count, point.shape[0] - count - size, size], n_splits=3)

    def at(v: Tensor, outputs: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return density_graph(written, pt.concatenate([free, v, of_noise]), data, outputs, change)

    eta, given = writing.arguments()
    wanted = [pt.concatenate(change[2]), eta, *given.values()]
    values, eta, *keywords = at(pt.zeros_like(data["eta.mean"]), wanted)[1][-len(wanted) :]
    terms = model.family.log_terms(data["y"], eta, **dict(zip(given, keywords, strict=True)))
    score = pt.grad((data["repeats"] * terms).sum(), eta)
    information = -pt.grad(score.sum(), eta)

    def matrix(name: str) -> Tensor:
        numbers = data[f"eta.{name}.factors"] * values[data[f"eta.{name}.which"]]
        return pt.zeros(size * size)[data[f"eta.{name}.places"]].inc(numbers).reshape((size, size))

    columns, precision = data["eta.columns"] @ matrix("root"), matrix("precision")
    root = pt.linalg.cholesky(columns.T @ (information[:, None] * columns) + precision)
    pull = score @ columns + precision @ data["eta.mean"]
    white = pt.linalg.solve_triangular(root, pull, lower=True) + z
    v = pt.linalg.solve_triangular(root.T, white, lower=False)
    height, outputs = at(v, list(writing.weights.values()))
    return height - data["jacobian"] * pt.log(pt.diagonal(root)).sum(), outputs
