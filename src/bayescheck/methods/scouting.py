"""A cheap search from many starts at once, for places where another mode may be."""

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.methods.climbing import Evaluate
from bayescheck.methods.gaussian import Gaussian

STEPS = 40
FIRST_STEP = 0.03
GROWTH, SHRINKAGE = 1.25, 0.5
# Nothing this far below the best height, in log density, repays a closer look.
HOPELESS = 30.0


def scout(evaluate: Evaluate, starts: Array, main: Gaussian) -> Array:
    """Where the starts end after a short climb, the highest first.

    The climb is Rprop: each coordinate's step grows while its gradient keeps its sign. That needs
    no line search, so all starts move in one batch; and its short first steps stay in the basin
    where they began, which a quasi-Newton step often leaves.
    """
    z = main.pull(starts[np.isfinite(starts).all(axis=1)])
    reach = np.median(np.abs(z - np.median(z, axis=0)), axis=0) + 1
    steps, earlier = np.tile(FIRST_STEP * reach, (len(z), 1)), np.zeros_like(z)
    for _ in range(STEPS):
        signs = np.sign(main.pull_gradient(evaluate(main.push(z))[1]))
        turned = signs * earlier < 0
        steps *= np.where(turned, SHRINKAGE, GROWTH)
        earlier = np.where(turned, 0, signs)
        z += earlier * steps
    heights = evaluate(ends := main.push(z))[0]
    order = np.argsort(-heights)
    return ends[order[heights[order] > evaluate(main.mean[None])[0][0] - HOPELESS]]
