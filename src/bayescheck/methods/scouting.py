"""A cheap search from many starts at once, for places where another mode may be."""

from dataclasses import dataclass

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.diffuse import Diffuse
from bayescheck.methods.gaussian import Gaussian

STEPS = 40
FIRST_STEP, SOFTLY = 0.03, 0.03
GROWTH, SHRINKAGE = 1.25, 0.5
# Nothing this far below the best height, in log density, repays a closer look.
HOPELESS = 30.0
# In sds: no tail of a mode reaches this far.
FAR = 12.0
# Draws times numbers of data, and the fewest and the most draws.
SCREENING_WORK, SCREENED = 2_000_000, (256, 16_384)


@dataclass(frozen=True, eq=False)
class Screen:
    """The density at many draws of the diffuse one, some of which land in even a narrow basin."""

    points: Array
    heights: Array
    log_weights: Array
    """Of the mass that each draw stands for."""

    @classmethod
    def of(
        cls, evaluate: Evaluate, diffuse: Diffuse, data_size: int, rng: np.random.Generator
    ) -> "Screen":
        points = diffuse.draw(int(np.clip(SCREENING_WORK / (data_size + 1), *SCREENED)), rng)
        heights = evaluate(points)[0]
        return cls(points, heights, heights - diffuse(points)[0] - np.log(len(points)))

    def highest(self, count: int) -> Array:
        return self.points[np.argsort(-self.heights)[:count]]

    def weightiest(self, main: Gaussian, count: int, least: float = -np.inf) -> Array:
        """The far draws that add most to the variances, if that is over `least` in logs."""
        squares = np.square(main.pull(self.points)).sum(axis=1)
        scores = np.where(squares > FAR**2, self.log_weights + np.log(squares), -np.inf)
        best = np.argsort(-scores)[:count]
        return self.points[best[scores[best] > least]]


def scout(evaluate: Evaluate, starts: Array, promising: Array, main: Gaussian) -> Array:
    """Where the starts end after a short climb, the highest first. The promising tread softly.

    The climb is Rprop: each coordinate's step grows while its gradient keeps its sign. That needs
    no line search, so all starts move in one batch; and its short first steps stay in the basin
    where they began, which a quasi-Newton step often leaves.
    """
    z = main.pull(np.vstack([starts, promising]))
    reach = np.median(np.abs(z - np.median(z, axis=0)), axis=0) + 1
    steps, earlier = np.tile(FIRST_STEP * reach, (len(z), 1)), np.zeros_like(z)
    steps[len(starts) :] *= SOFTLY
    for _ in range(STEPS):
        signs = np.sign(main.pull_gradient(evaluate(main.push(z))[1]))
        turned = signs * earlier < 0
        steps *= np.where(turned, SHRINKAGE, GROWTH)
        earlier = np.where(turned, 0, signs)
        z += earlier * steps
    heights = evaluate(ends := main.push(z))[0]
    order = np.argsort(-heights)
    return ends[order[heights[order] > evaluate(main.mean[None])[0][0] - HOPELESS]]
