"""Looking for structure too fine for the inducing points, and too faint for a few rows to show.

Points chosen for a long length scale cannot see a short one, and would then pass their own check.
But the residuals of neighbouring rows would agree, so they are summed over cells of every size.
"""

import numpy as np
from scipy.spatial import KDTree

from bayescheck.core.arrays import Array
from bayescheck.terms.gp.inducing import in_unit_box
from bayescheck.terms.gp.kernels import PERIODIC
from bayescheck.terms.gp.process import Process
from bayescheck.terms.search import Surface, row_scores

# In standard errors. A false alarm costs only one more search.
ALARM = 3.0


def finer_starts(process: Process, scalars: Array) -> list[Array]:
    """Scalars like these, but with one component as short and as large as the residuals suggest."""
    points, kernel = process.inducing.points, process.term.kernel
    spans = np.ptp(points, axis=0)
    order = KDTree(in_unit_box(points), leafsize=1).indices
    score, information = (by_point[order] for by_point in _scores(process, scalars))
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
        for at, (name, owner, along) in enumerate(kernel.slots, process.theta.start):
            if name == "lengthscale" and owner == component and kind != PERIODIC:
                start[at] = min(start[at], widths[along])
            elif name == "amplitude" and component in kernel.summands[owner]:
                start[at] = max(start[at], np.sqrt(2 * variance))
        if any(
            start[at] != scalars[at]
            for at in process.positions("lengthscale")
            if at in process.model.searched.moving
        ):
            starts.append(start)
    return starts


def _scores(process: Process, scalars: Array) -> tuple[Array, Array]:
    """d log p / df at each point, and its variance."""
    model, index = process.model, process.term.index
    predictor = str(model.place_of(process.term).predictor)
    score, information = row_scores(model, predictor, scalars, Surface(model).weights(scalars))
    # Of several classes, the one that the rows say most of.
    best = information.sum(axis=0).argmax()
    totals = np.bincount(index, information[:, best])
    return np.bincount(index, score[:, best]), np.maximum(totals, np.finfo(float).tiny)
