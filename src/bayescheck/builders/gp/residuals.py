"""Looking for structure that is too fine for the basis, and too faint for a few points to show.

A basis chosen for a long length scale cannot see a short one, and would then pass its own check.
But the residuals of neighbouring rows would agree, so they are summed over cells of every size.
"""

import numpy as np
from scipy.spatial import KDTree

from bayescheck.builders.gp.kernels import PERIODIC
from bayescheck.builders.gp.marginal import Marginal
from bayescheck.builders.gp.observations import in_unit_box
from bayescheck.core.arrays import Array

# In standard errors. A false alarm costs only one more search.
ALARM = 3.0


def finer_starts(marginal: Marginal, scalars: Array) -> list[Array]:
    """Scalars like these, but with one component as short and as large as the residuals suggest."""
    process, seen, kernel = marginal.process, marginal.seen, marginal.process.kernel
    spans = np.ptp(seen.points, axis=0)
    order = KDTree(in_unit_box(seen.points), leafsize=1).indices
    score, information = (by_point[order] for by_point in _scores(marginal, scalars))
    dispersion = np.mean(score**2 / information)
    strongest, cells, variance = ALARM, 0, 0.0
    for count in 2 ** np.arange(3, int(np.log2(len(order)))):
        edges = np.linspace(0, len(order), count, endpoint=False).astype(int)
        weights = np.add.reduceat(information, edges)
        excess = np.mean(np.add.reduceat(score, edges) ** 2 / weights) / dispersion - 1
        if (errors := excess * np.sqrt(count / 2)) > strongest:
            strongest, cells, variance = errors, int(count), excess * dispersion / weights.mean()
    if not cells:
        return []
    widths, starts = spans * float(cells) ** (-1 / len(spans)), []
    for component, (kind, _) in enumerate(kernel.components):
        start = scalars.copy()
        for at, (name, owner, along) in enumerate(kernel.slots, 1):
            if name == "lengthscale" and owner == component and kind != PERIODIC:
                start[at] = min(start[at], widths[along])
            elif name == "amplitude" and component in kernel.summands[owner]:
                start[at] = max(start[at], np.sqrt(2 * variance))
        if any(
            start[at] != scalars[at]
            for at in process.positions("lengthscale")
            if at in process.hyper
        ):
            starts.append(start)
    return starts


def _scores(marginal: Marginal, scalars: Array) -> tuple[Array, Array]:
    """d log p / df at each point, and its variance."""
    seen, inducing = marginal.seen, marginal.conditional(scalars).inducing_mean
    fitted = np.concatenate([matrix @ inducing for _, matrix in marginal.basis.blocks()])
    eta, given = (
        fitted[seen.index] + seen.offset,
        marginal.process.given(scalars) | dict(seen.given),
    )
    information = seen.family.information(eta, **given) * np.ones(len(eta))
    score = seen.family.score(seen.y, eta, **given)
    return seen.total(score), np.maximum(seen.total(information), np.finfo(float).tiny)
