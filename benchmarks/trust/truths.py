"""True posteriors, by a brute-force quadrature that shares no code with bayescheck."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, special

from bayescheck.core.arrays import Array

DRAWS = 100_000
NODES_AN_AXIS = {1: 4000, 2: 240, 3: 56}
# Each node of a conditionally normal model costs a factorisation.
COSTLY_NODES_AN_AXIS = {1: 400, 2: 60, 3: 30}
NODES_A_PIECE = 4000
MOST_PASSES = 10
SETTLED = 0.015

type Box = Sequence[tuple[float, float]]


class NoTruth(Exception):
    """The computation of the truth failed its own check."""


def affordable_draws(size: int) -> int:
    """In few dimensions, enough to weigh a far mode with a ten-thousandth of the mass."""
    return max(2_000_000 // size**2, 40_000)


def on_grid(
    log_density: Callable[..., Array],
    box: Box,
    rng: np.random.Generator,
    nodes_an_axis: dict[int, int] = NODES_AN_AXIS,
    draws: int = DRAWS,
) -> Array:
    """Nodes of a midpoint rule, repeated in proportion to their mass: (coordinates, draws).

    Each pass moves the cells to where the last one found mass, until the moments stay put.
    `log_density` takes each coordinate as a column.
    """
    size = nodes_an_axis[len(box)]
    edges, earlier = [np.linspace(*ends, size + 1) for ends in box], None
    for done in range(MOST_PASSES):
        nodes = _product([(axis[1:] + axis[:-1]) / 2 for axis in edges])
        pieces = np.array_split(nodes, -(-nodes.shape[1] // NODES_A_PIECE), axis=1)
        with np.errstate(all="ignore"):
            heights = np.concatenate([log_density(*piece[..., None]) for piece in pieces])
        volumes = np.log(_product([np.diff(axis) for axis in edges])).sum(axis=0)
        mass = special.softmax(np.nan_to_num(heights, nan=-np.inf) + volumes)
        mean = nodes @ mass
        sd = np.sqrt((nodes - mean[:, None]) ** 2 @ mass)
        if earlier is not None and (np.abs([mean, sd] - earlier) < SETTLED * sd).all():
            ticks = (rng.uniform() + np.arange(draws)) / draws
            return nodes[:, np.searchsorted(np.cumsum(mass)[:-1], ticks)]
        earlier = np.array([mean, sd])
        cube = mass.reshape([len(axis) - 1 for axis in edges])
        # One more cell each pass, so that agreement is never that of the same nodes.
        edges = [_respaced(axis, cube, at, size + done + 1) for at, axis in enumerate(edges)]
    raise NoTruth("the grid did not settle")


def _product(axes: list[Array]) -> Array:
    return np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)


def _respaced(edges: Array, mass: Array, axis: int, cells: int) -> Array:
    """Cells as dense as the fourth root of the marginal density, which keeps the tails."""
    marginal, widths = (
        np.moveaxis(mass, axis, 0).reshape(len(edges) - 1, -1).sum(axis=1),
        np.diff(edges),
    )
    root = np.pad((marginal / widths) ** 0.25, 1)
    # A cell that holds nothing at its midpoint may hold something at the edge that it shares.
    share = np.maximum(root[1:-1], 0.3 * np.maximum(root[2:], root[:-2])) * widths
    first, last = np.flatnonzero(share > 1e-4 * share.max())[[0, -1]]
    reached = np.cumsum([0, *share[first : last + 1] + 1e-6 * share.max()])
    return np.interp(np.linspace(0, reached[-1], cells + 1), reached, edges[first : last + 2])


def conditionally_normal(
    y: Array,
    design: Array,
    covariances: Callable[..., tuple[Array, Array]],
    log_prior: Callable[..., Array],
    box: Box,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Draws of θ and of w, where w ~ N(0, C(θ)) and y ~ N(design·w, diag(v(θ))).

    `covariances` gives C as (nodes, p, p), and v as something that spreads to (nodes, rows).
    """

    def marginal(*theta: Array) -> tuple[Array, Array, Array]:
        prior, noise = covariances(*theta)
        cross = design @ prior
        return prior, cross, cross @ design.T + noise[..., None] * np.eye(len(y))

    def log_density(*theta: Array) -> Array:
        root = np.linalg.cholesky(marginal(*theta)[2])
        white = np.zeros(root.shape[:2])
        for row in range(len(y)):
            white[:, row] = (y[row] - np.vecdot(root[:, row], white)) / root[:, row, row]
        half_log_determinant = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        return log_prior(*theta)[:, 0] - half_log_determinant - np.vecdot(white, white) / 2

    theta = on_grid(log_density, box, rng, COSTLY_NODES_AN_AXIS, affordable_draws(design.shape[1]))
    nodes, counts = np.unique(theta, axis=1, return_counts=True)
    latent = []
    for node, count in zip(nodes.T, counts, strict=True):
        prior, cross, total = (matrix[0] for matrix in marginal(*node[:, None, None]))
        gain = np.linalg.solve(total, cross).T
        floor = 1e-12 * np.diag(np.diag(prior))
        root = linalg.cholesky(prior - gain @ cross + floor, check_finite=False)
        latent.append(gain @ y + rng.standard_normal((count, len(prior))) @ root)
    return np.repeat(nodes, counts, axis=1), np.vstack(latent)


def log_normal(x: Array, mean: Array | float, sd: Array | float) -> Array:
    return -np.log(sd) - ((x - mean) / sd) ** 2 / 2


def log_student(x: Array, nu: float, mean: Array | float, scale: Array | float) -> Array:
    return -np.log(scale) - (nu + 1) / 2 * np.log1p(((x - mean) / scale) ** 2 / nu)


def log_exponential(log_x: Array, mean: float) -> Array:
    """The log density of log x, where x is exponential."""
    return log_x - np.exp(log_x) / mean
