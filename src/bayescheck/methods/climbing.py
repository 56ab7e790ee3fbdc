"""Finding a mode and the curvature there, however badly the coordinates are scaled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize

from bayescheck.core.arrays import Array
from bayescheck.methods.gaussian import Gaussian

type Evaluate = Callable[[Array], tuple[Array, Array]]
"""From points, one a row, to log densities and gradients."""

DIFFERENCE_STEP = 1e-3
FLATTEST = 1e-10


@dataclass(frozen=True)
class Peak:
    gaussian: Gaussian
    """At the highest point reached, with the inverse curvature as its covariance."""
    height: float
    stationary: bool
    """Whether the search ended at a maximum, which may lie at the edge of a support."""
    quadratic: bool
    """Whether the curvature there is a maximum's, and holds over the difference step."""


def ascend(objective: Callable[[Array], tuple[float, Array]], size: int, **options: Any) -> Any:
    """L-BFGS uphill from zero, which steps back from points where the objective is not finite."""
    floor = np.inf

    def loss(step: Array) -> tuple[float, Array]:
        nonlocal floor
        height, gradient = objective(step)
        if not (np.isfinite(height) and np.isfinite(gradient).all()):
            # The line search needs a finite value to interpolate, or it gives up.
            return (1e3 - floor if np.isfinite(floor) else 1e300), np.zeros(size)
        floor = height if np.isinf(floor) else floor
        return -height, -gradient

    callback = options.pop("callback", None)
    with np.errstate(all="ignore"):
        return optimize.minimize(
            loss, np.zeros(size), jac=True, method="L-BFGS-B", callback=callback, options=options
        )


def walk_up(evaluate: Evaluate, guess: Gaussian, steps: int = 200, gtol: float = 1e-5) -> Array:
    """The point that L-BFGS reaches from the guess's mean, in the guess's whitened coordinates."""

    def objective(z: Array) -> tuple[float, Array]:
        heights, gradients = evaluate(guess.push(z[None]))
        return heights[0], guess.pull_gradient(gradients[0])

    return guess.push(ascend(objective, guess.dimension, maxiter=steps, gtol=gtol, ftol=1e-13).x)


class _HighEnough(Exception):
    pass


def climb_to(evaluate: Evaluate, guess: Gaussian, height: float) -> Array:
    """The first point of a climb that is this high, or else the one where it ends."""

    def watched(points: Array) -> tuple[Array, Array]:
        heights, gradients = evaluate(points)
        if heights[0] >= height:
            raise _HighEnough(points[0])
        return heights, gradients

    try:
        return climb(watched, guess, 4).gaussian.mean if guess.is_dense else walk_up(watched, guess)
    except _HighEnough as reached:
        return reached.args[0]


def curvature(evaluate: Evaluate, around: Gaussian) -> Array:
    """Minus the Hessian at the mean, in whitened coordinates, by differences of gradients."""
    steps = DIFFERENCE_STEP * np.eye(around.dimension)
    up, down = np.split(
        around.pull_gradient(evaluate(around.push(np.vstack([steps, -steps])))[1]), 2
    )
    change = (down - up) / (2 * DIFFERENCE_STEP)
    return (change + change.T) / 2


def rewhiten(evaluate: Evaluate, around: Gaussian) -> tuple[Gaussian, Array]:
    """The Gaussian with the local curvature, taken as positive, and its eigenvalues."""
    eigenvalues, directions = np.linalg.eigh(np.nan_to_num(curvature(evaluate, around)))
    sizes = np.maximum(np.abs(eigenvalues), FLATTEST * max(np.abs(eigenvalues).max(), 1.0))
    return Gaussian(around.mean, around.matrix @ directions / np.sqrt(sizes)), eigenvalues


def climb(evaluate: Evaluate, guess: Gaussian, rounds: int = 8) -> Peak:
    """Alternate L-BFGS with whitening by the curvature, and finish with Newton's steps."""
    first, stationary, quadratic = guess, False, False
    with np.errstate(all="ignore"):
        for _ in range(rounds):
            guess, eigenvalues = rewhiten(evaluate, guess.moved(walk_up(evaluate, guess)))
            heights, gradients = evaluate(guess.mean[None])
            if not np.isfinite(heights[0]) or not np.isfinite(guess.factor).all():
                return Peak(first, -np.inf, stationary=False, quadratic=False)
            slope = guess.pull_gradient(gradients[0])
            close = eigenvalues[0] > 0 and slope @ slope < 1e-6
            level = (
                np.abs(first.pull_gradient(gradients[0])).max() < 1e-6 and eigenvalues[0] > -1e-4
            )
            quadratic = bool(close and eigenvalues[0] > 0.1 and eigenvalues[-1] < 10)
            settled, stationary = stationary, bool(close or level)
            if quadratic:
                for _ in range(2):
                    guess = guess.moved(guess.push(slope))
                    slope = guess.pull_gradient(evaluate(guess.mean[None])[1][0])
            if quadratic or (settled and stationary):
                break
    return Peak(guess, float(heights[0]), stationary, quadratic)
