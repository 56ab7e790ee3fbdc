"""The maximum of a regression's likelihood, with every prior ignored."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from bayescheck.core.arrays import Array
from bayescheck.core.family import IDENTITY
from bayescheck.errors import Unavailable
from bayescheck.terms.additive import Additive
from bayescheck.terms.laplace import Expansion, Likelihood, NormalPrior

# Where a shape parameter runs off to its limit, a normal or a Poisson, it is stopped here.
LOG_SHAPE_BOUNDS = (np.log(1e-3), np.log(1e7))
# Residuals this small beside the outcome are rounding.
PERFECT_FIT = 1e-13
UNBOUNDED = "the model fits its rows exactly, so the likelihood has no maximum"


def maximum_likelihood(model: Additive) -> tuple[float, int]:
    """The log likelihood there, and the number of parameters that the rows determine."""
    if not model.has_only_coefficients or model.has_learned_scale:
        raise Unavailable("a learned scale leaves no fixed number of parameters")
    data, family, scalars = model.likelihood, model.family, model.scalars.resting.copy()
    designs = {name: (_orthonormal(design),) for name, (design,) in data.designs.items()}
    # A parameter's own formula starts from its prior's centre.
    others = [
        designs[name][0].T @ (data.designs[name][0] @ linear.stand_in[0])
        for name, linear in list(zip(designs, model.linears, strict=True))[1:]
    ]
    data = replace(data, designs=designs, _gram=[])
    weights = np.zeros(data.design.shape[1] * data.width)
    count = len(weights) + sum(map(len, others)) + len(model.scalars)
    if model.noise is not None and model.is_linear:
        weights, noise = _least_loss(data, model.count)
        if model.noise in model.scalars.moving:
            if noise <= PERFECT_FIT * np.abs(data.y).max():
                raise Unavailable(UNBOUNDED)
            scalars[model.noise] = noise
        if family.is_gaussian or family.absolute_loss:
            return data.log_likelihood(weights, model.given(scalars)), count
    elif not family.has_classes:
        weights = data.design.T @ (family.linearised(data.y, **data.given) - data.offset)
    return _climb(model, data, np.concatenate([weights, *others]), scalars), count


def _orthonormal(design: Array) -> Array:
    lengths = np.linalg.norm(design, axis=0)
    columns = design[:, lengths > 0] / lengths[lengths > 0]
    return linalg.orth(columns) if columns.size else columns


def _least_loss(data: Likelihood, rows: float) -> tuple[Array, float]:
    """Least squares, or for Laplace noise least absolute errors, and the noise that they imply."""
    design, outcome = data.design, data.y - data.offset
    rooted = np.sqrt(data.repeats)
    weights = np.linalg.lstsq(design * rooted[:, None], outcome * rooted)[0]
    residuals = outcome - design @ weights
    sigma = float(np.sqrt(data.repeats @ residuals**2 / rows))
    if not data.family.absolute_loss:
        return weights, sigma
    if sigma > 0 and len(weights):
        # The dual of median regression, whose multipliers are the weights.
        solved = optimize.linprog(
            -residuals / sigma,
            A_eq=design.T,
            b_eq=np.zeros(len(weights)),
            bounds=np.column_stack([-data.repeats, data.repeats]),
            method="highs-ipm",
        )
        if not solved.success:
            raise Unavailable("the search for the likelihood's maximum did not converge")
        weights = weights - sigma * solved.eqlin.marginals
    return weights, float(data.repeats @ np.abs(outcome - design @ weights) / rows)


def _climb(model: Additive, data: Likelihood, weights: Array, scalars: Array) -> float:
    """Fisher scoring for the weights, inside a search over the family's own parameters."""
    moving, size = model.scalars.moving, len(weights)
    flat, near = NormalPrior(weights, np.zeros((size, size))), None
    links = [model.constant_links[at] for at in moving]
    scales = {own.name for own in model.family.parameters if own.is_scale} | {model.family.noise}

    def profile(linked: Array) -> float:
        nonlocal near
        scalars[moving] = [link.inverse(value) for link, value in zip(links, linked, strict=True)]
        near = (
            data.expand(flat, model.given(scalars), near, 1e-9)
            if size
            else Expansion(weights, weights, None, 0.0)
        )
        return data.log_likelihood(near.weights, model.given(scalars))

    start = np.array(
        [link.forward(value) for link, value in zip(links, scalars[moving], strict=True)]
    )
    if not len(start):
        return profile(start)
    bounds = [
        (-np.inf, np.inf)
        if link == IDENTITY
        else (value - 20, value + 5)
        if own.name in scales
        else (LOG_SHAPE_BOUNDS[0], max(LOG_SHAPE_BOUNDS[1], value + 5))
        for own, link, value in zip(model.scalars.free, links, start, strict=True)
    ]
    simplex = np.vstack([start, start - 0.5 * np.eye(len(start))])
    options = {"initial_simplex": simplex, "xatol": 1e-2, "fatol": 1e-6, "adaptive": len(start) > 2}
    best = optimize.minimize(
        lambda logs: -profile(logs), start, method="Nelder-Mead", bounds=bounds, options=options
    )
    if not best.success:
        raise Unavailable("the search for the likelihood's maximum did not converge")
    if any(at < low + 0.1 for at, (low, _) in zip(best.x, bounds, strict=True)):
        raise Unavailable("the likelihood keeps rising towards an edge, so it has no maximum")
    return -float(best.fun)
