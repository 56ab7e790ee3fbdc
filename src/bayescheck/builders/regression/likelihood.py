"""The maximum of a regression's likelihood, with every prior ignored."""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from bayescheck.builders.latent import LatentGaussian
from bayescheck.builders.regression.linear import Linear
from bayescheck.builders.regression.pilot import has_learned_scale
from bayescheck.core.arrays import Array
from bayescheck.errors import Unavailable

# Where a shape parameter runs off to its limit, a normal or a Poisson, it is stopped here.
LOG_SHAPE_BOUNDS = (np.log(1e-3), np.log(1e7))
# Residuals this small beside the outcome are rounding.
PERFECT_FIT = 1e-13
UNBOUNDED = "the model fits its rows exactly, so the likelihood has no maximum"


def maximum_likelihood(linear: Linear) -> tuple[float, int]:
    """The log likelihood there, and the number of parameters that the rows determine."""
    if linear.design.groups or has_learned_scale(linear):
        raise Unavailable("a learned scale leaves no fixed number of parameters")
    data, family = linear.fixed_part, linear.response.family
    lengths = np.linalg.norm(data.design, axis=0)
    columns = data.design[:, lengths > 0] / lengths[lengths > 0]
    data = replace(data, design=linalg.orth(columns) if columns.size else columns)
    own = [scalar for scalar in linear.prior.scalars if scalar.name in family.parameter_names]
    fixed = {scalar.name: scalar.fixed_value for scalar in own if scalar.is_fixed}
    free = [scalar.name for scalar in own if not scalar.is_fixed]
    weights, guesses = np.zeros(data.design.shape[1] * linear.width), {"nu": 8.0}
    count = len(weights) + len(free)
    if family.noise:
        weights, guesses["sigma"] = _least_loss(data, linear.count)
        if "sigma" in free and guesses["sigma"] <= PERFECT_FIT * np.abs(data.y).max():
            raise Unavailable(UNBOUNDED)
        if family.name in ("normal", "laplace"):
            return data.log_likelihood(weights, {"sigma": guesses["sigma"]} | fixed), count
    elif family.link.name == "log":
        weights = data.design.T @ (np.log(data.y + 0.5) - data.offset)
    return _climb(data, weights, fixed, {name: guesses.get(name, 1.0) for name in free}), count


def _least_loss(data: LatentGaussian, rows: int) -> tuple[Array, float]:
    """Least squares, or for Laplace noise least absolute errors, and the noise that they imply."""
    design, outcome = data.design, data.y - data.offset
    rooted = np.sqrt(data.repeats)
    weights = np.linalg.lstsq(design * rooted[:, None], outcome * rooted)[0]
    residuals = outcome - design @ weights
    sigma = float(np.sqrt(data.repeats @ residuals**2 / rows))
    if data.family.name != "laplace":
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


def _climb(
    data: LatentGaussian, weights: Array, fixed: dict[str, float], guesses: dict[str, float]
) -> float:
    """Fisher scoring for the weights, inside a search over the family's own parameters."""
    flat = np.zeros(len(weights))

    def profile(logs: Array) -> float:
        nonlocal weights
        auxiliary = fixed | dict(zip(guesses, np.exp(logs), strict=True))
        if len(weights):
            weights = data.expand(flat, flat, auxiliary, weights, tolerance=1e-9).weights
        return data.log_likelihood(weights, auxiliary)

    start = np.log(list(guesses.values()))
    if not guesses:
        return profile(start)
    bounds = [
        (at - 20, at + 5) if name == "sigma" else LOG_SHAPE_BOUNDS
        for name, at in zip(guesses, start, strict=True)
    ]
    best = optimize.minimize(
        lambda logs: -profile(logs),
        start,
        method="Nelder-Mead",
        bounds=bounds,
        options={
            "initial_simplex": np.vstack([start, start - 0.5 * np.eye(len(start))]),
            "xatol": 1e-2,
            "fatol": 1e-6,
        },
    )
    if any(at < low + 0.1 for at, (low, _) in zip(best.x, bounds, strict=True)):
        raise Unavailable("the likelihood keeps rising towards an edge, so it has no maximum")
    return -float(best.fun)
