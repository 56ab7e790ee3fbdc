"""The maximum of a smooth likelihood less lasso and ridge penalties, by an active-set method.

Newton's method works only on the weights that are non-zero or about to be, so a step costs what
the solution's size asks, however many columns there are. A weight at zero is exactly zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from bayescheck.clock import check_time
from bayescheck.core.arrays import Array
from bayescheck.core.dense import require_dense
from bayescheck.data.limits import DESIGN_COLUMNS
from bayescheck.errors import Failed
from bayescheck.terms.laplace import MOST_HALVINGS, ROUNDING, Likelihood

MOST_STEPS = 500
# Slopes in conditional sds: at the maximum, and at a stage on the way to it.
LEVEL, ROUGHLY_LEVEL = 1e-9, 1e-2
PENALTY_RATIO = 0.5
FEWEST_ENTERING = 20
# On a unit diagonal. It lets a step be taken among dependent columns, and moves no maximum.
DAMPING = 1e-11


@dataclass(frozen=True)
class Penalised:
    """log likelihood(w) - Σ absoluteᵢ |wᵢ| - Σ squaredᵢ wᵢ² / 2."""

    likelihood: Likelihood
    constants: Mapping[str, Any]
    absolute: Array
    squared: Array

    def height(self, weights: Array) -> float:
        penalty = self.absolute @ np.abs(weights) + self.squared @ weights**2 / 2
        return self.likelihood.log_likelihood(weights, self.constants) - float(penalty)

    def maximum(self, start: Array) -> Array:
        """Far from it too many weights would enter at once, so the penalty is eased down."""
        weights, waiting = start, (self.absolute > 0) & (start == 0)
        with np.errstate(all="ignore"):
            if waiting.any():
                pulls = np.abs(self.derivatives(start)[0][waiting]) / self.absolute[waiting]
                excess = min(float(pulls.max()), 1 / np.finfo(float).eps)
                while (excess := excess * PENALTY_RATIO) > 1:
                    stage = replace(self, absolute=self.absolute * excess)
                    weights = stage._ascend(weights, ROUGHLY_LEVEL)
            return self._ascend(weights, LEVEL)

    def derivatives(self, weights: Array) -> tuple[Array, Array, Array]:
        """Of the smooth part: the slopes, the root curvatures, and each row's information."""
        data, width = self.likelihood, self.likelihood.width
        eta, keywords = data.eta(weights), {**self.constants, **data.given}
        score = data.family.score(data.y, eta, **keywords).reshape(len(data.y), -1)
        slopes = (data.design.T @ (data.repeats[:, None] * score)).ravel()
        by_row = np.reshape(data.family.information(eta, **keywords), (-1, width, width))
        by_row = by_row * data.repeats[:, None, None]
        own = np.einsum("ij,ij,ikk->jk", data.design, data.design, by_row).ravel()
        roots = np.sqrt(np.maximum(own + self.squared, np.finfo(float).tiny))
        return slopes - self.squared * weights, roots, by_row

    def _ascend(self, weights: Array, tolerance: float) -> Array:
        height, gain = self.height(weights), np.inf
        for _ in range(MOST_STEPS):
            check_time()
            slopes, roots, by_row = self.derivatives(weights)
            signs = np.where(weights == 0, np.sign(slopes), np.sign(weights)) * (self.absolute > 0)
            slopes = (slopes - signs * self.absolute) / roots
            held = (weights == 0) & (self.absolute > 0)
            slopes[held & (signs * slopes <= 0)] = 0.0
            if np.abs(slopes).max(initial=0.0) < tolerance:
                return weights
            moving = _moving(held, slopes)
            curvature = self.curvature(moving, by_row) / roots[moving] / roots[moving, None]
            at = weights[moving] * roots[moving]
            reached, promised = _on_orthant(curvature, slopes[moving], at, signs[moving])
            target = weights.copy()
            target[moving] = reached / roots[moving]
            settled = np.array_equal(held, (target == 0) & (self.absolute > 0))
            if settled and gain / 1.2 < promised < ROUNDING:
                return weights
            for _ in range(2 * MOST_HALVINGS):
                if (higher := self.height(target)) > height or promised < ROUNDING:
                    break
                target = (target + weights) / 2
            else:
                return weights
            weights, height, gain = target, higher, promised
        raise Failed("The search for the mode did not converge; use a larger penalty, or nuts.")

    def curvature(self, moving: Array, by_row: Array) -> Array:
        """Minus the expected Hessian of the smooth part, over some of the weights."""
        require_dense(len(moving), DESIGN_COLUMNS + 1, "use a larger lasso penalty, or nuts")
        positions, classes = np.divmod(moving, self.likelihood.width)
        columns, curvature = self.likelihood.design[:, positions], np.diag(self.squared[moving])
        for each in np.unique(classes):
            own = classes == each
            curvature[own] += columns[:, own].T @ (columns * by_row[:, each, classes])
        return curvature


def _moving(held: Array, slopes: Array) -> Array:
    """The weights that are free, and those at zero that are pulled from it hardest."""
    free, pulled = np.flatnonzero(~held), np.flatnonzero(held & (slopes != 0))
    hardest = pulled[np.argsort(-np.abs(slopes[pulled]), kind="stable")]
    return np.concatenate([free, hardest[: max(FEWEST_ENTERING, len(free) // 4)]])


def _on_orthant(curvature: Array, slopes: Array, start: Array, signs: Array) -> tuple[Array, float]:
    """Climb a quadratic without changing any of `signs`. Return the point and the gain.

    A weight that reaches zero stays there, and the rest take a new Newton step.
    """
    curvature[np.diag_indices_from(curvature)] += DAMPING

    def gain(point: Array) -> float:
        return float((point - start) @ (slopes - curvature @ (point - start) / 2))

    point, free = start, np.ones(len(start), dtype=bool)
    while True:
        check_time()
        step, left = np.zeros(len(start)), slopes - curvature @ (point - start)
        factor = linalg.cho_factor(curvature[np.ix_(free, free)], check_finite=False)
        step[free] = linalg.cho_solve(factor, left[free], check_finite=False)
        crossing = signs * (point + step) < 0
        if not crossing.any():
            return point + step, gain(point + step)
        reach = np.full(len(start), np.inf)
        reach[crossing] = -point[crossing] / step[crossing]
        # Going past the first zero drops several weights for the price of one factorisation.
        lengths = np.append(np.quantile(reach[crossing], np.linspace(0, 1, 9), method="lower"), 1)
        trials = [np.where(reach <= length, 0.0, point + length * step) for length in lengths]
        best = int(np.argmax([gain(trial) for trial in trials]))
        point, free = trials[best], free & (reach > lengths[best])
