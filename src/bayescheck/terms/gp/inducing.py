"""The inducing points Z, and the fixed interpolation f(x) = B(x)·f(Z) from them.

B is kriging under an envelope: the kernel averaged over plausible hyperparameters. Among all fixed
interpolations it has the least squared error on average over those, and since it does not move
with the hyperparameters, the rows are reduced to m×m sums once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bayescheck.core.arrays import Array, Json
from bayescheck.core.layout import evenly
from bayescheck.terms.gp.kernels import JITTER, Kernel, Pairs

CANDIDATES = 2000
BLOCK_CELLS = 500_000
# Leaving out less than this share of the points saves too little to be worth any error.
SMALLEST_SAVING = 0.2
# While Z is this small, more points cost little, and it is made this much more accurate.
CHEAP, MARGIN = 48, 8


@dataclass(frozen=True, eq=False)
class Envelope:
    thetas: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Inducing:
    kernel: Kernel
    points: Array
    """All the distinct inputs."""
    chosen: Array
    """Which of them are Z."""
    envelope: Envelope | None = None
    """None where Z is every point, so that nothing is approximated."""

    @classmethod
    def complete(cls, kernel: Kernel, points: Array) -> "Inducing":
        return cls(kernel, points, np.arange(len(points)))

    @classmethod
    def choose(
        cls, kernel: Kernel, points: Array, envelope: Envelope, tolerance: float, most: int
    ) -> "Inducing":
        """Add the worst-interpolated point until no error variance is above `tolerance`.

        This is a pivoted Cholesky factorisation of the envelope, stopped early.
        """
        candidates = covering(points, CANDIDATES)
        among = points[candidates]
        left = kernel.average(envelope.thetas, envelope.weights, kernel.diagonal(among))
        tolerance = max(tolerance, MARGIN * JITTER * left.mean())
        factor = np.empty((min(most, len(among)), len(among)))
        pivots: list[int] = []
        while len(pivots) < len(factor):
            if len(pivots) > 1 and left.max() < tolerance / (MARGIN if len(pivots) < CHEAP else 1):
                break
            # Points that tie are taken in order, so that rounding, and so the unit, picks nothing.
            done, pivot = len(pivots), int(np.argmax(left >= left.max() * (1 - 1e-4)))
            pairs = kernel.pairs(among[[pivot]], among)
            column = kernel.average(envelope.thetas, envelope.weights, pairs)[0]
            column -= factor[:done, pivot] @ factor[:done]
            factor[done] = column / np.sqrt(max(left[pivot], tolerance / MARGIN))
            left = np.maximum(left - factor[done] ** 2, 0)
            pivots.append(pivot)
            left[pivots] = -1
        if len(points) <= most and len(pivots) > (1 - SMALLEST_SAVING) * len(points):
            return cls.complete(kernel, points)
        return cls(kernel, points, candidates[pivots], envelope)

    @property
    def size(self) -> int:
        return len(self.chosen)

    @cached_property
    def z(self) -> Array:
        return self.points[self.chosen]

    @cached_property
    def pairs(self) -> Pairs:
        return self.kernel.pairs(self.z, self.z).compacted()

    def covariance(self, theta: Array) -> Array:
        return self.kernel.covariance(theta, self.pairs)

    def matrix(self, places: Array) -> Array:
        """B at some of the points. Each row sums to one, so a constant passes through it."""
        if self.envelope is None:
            matrix = np.zeros((len(places), self.size))
        else:
            factor, level = self._kriging
            pairs = self.kernel.pairs(self.points[places], self.z)
            across = self.kernel.average(self.envelope.thetas, self.envelope.weights, pairs)
            matrix = cho_solve(factor, across.T, check_finite=False).T
            matrix += np.outer(1 - matrix.sum(axis=1), level)
        columns = self._columns[places]
        own = np.flatnonzero(columns >= 0)
        matrix[own] = 0
        matrix[own, columns[own]] = 1
        return matrix

    def blocks(
        self, among: Array | None = None, places: Array | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """A few of `among` at a time, and B at their `places`. Both default to every point."""
        among = np.arange(len(self.points)) if among is None else among
        step = max(BLOCK_CELLS // self.size, 4 * self.size)
        for start in range(0, len(among), step):
            some = among[start : start + step]
            yield some, self.matrix(some if places is None else places[some])

    def locate(self, inputs: Array) -> Array:
        """Each input's place among the points, or -1."""
        wanted, known = _as_records(inputs), _as_records(self.points)
        places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        return np.where(known[places] == wanted, places, -1)

    @cached_property
    def dense(self) -> Array:
        return np.vstack([block for _, block in self.blocks()])

    def error_variance(self, places: Array, over: Envelope) -> Array:
        """E (f(x) - B(x)·f(Z))² under the prior, on average over some hyperparameters."""
        kernel, at, matrix = self.kernel, self.points[places], self.matrix(places)
        own, across, within = (
            kernel.average(over.thetas, over.weights, pairs)
            for pairs in (kernel.diagonal(at), kernel.pairs(at, self.z), self.pairs)
        )
        return np.maximum(own + np.sum(matrix * (matrix @ within - 2 * across), axis=1), 0)

    def to_json(self) -> Json:
        if self.envelope is None:
            return {}
        thetas, weights = self.envelope.thetas.tolist(), self.envelope.weights.tolist()
        return {"chosen": self.chosen.tolist(), "thetas": thetas, "weights": weights}

    @classmethod
    def from_json(cls, stored: Json, kernel: Kernel, points: Array) -> "Inducing":
        if not stored:
            return cls.complete(kernel, points)
        envelope = Envelope(np.array(stored["thetas"]), np.array(stored["weights"]))
        return cls(kernel, points, np.array(stored["chosen"]), envelope)

    @cached_property
    def _columns(self) -> Array:
        columns = np.full(len(self.points), -1)
        columns[self.chosen] = np.arange(self.size)
        return columns

    @cached_property
    def _kriging(self) -> tuple[tuple[Array, bool], Array]:
        """The envelope's factor at Z, and the weights by which it estimates a constant."""
        assert self.envelope is not None
        within = self.kernel.average(self.envelope.thetas, self.envelope.weights, self.pairs)
        # Far below the pivots, so it matters only where the kernel's rank is below two.
        within += np.eye(self.size) * within.diagonal().mean() * JITTER / 100
        factor = cho_factor(within, lower=True)
        level = cho_solve(factor, np.ones(self.size))
        return factor, level / level.sum()


def covering(points: Array, count: int) -> Array:
    """Up to about twice `count` points: some where the points are dense, and each isolated one."""
    if len(points) <= 2 * count:
        return np.arange(len(points))
    cells = np.floor(in_unit_box(points) * int(count ** (1 / points.shape[1])) * (1 - 1e-9))
    _, first = np.unique(cells, axis=0, return_index=True)
    extremes = [points.argmin(axis=0), points.argmax(axis=0)]
    return np.unique(np.concatenate([first, evenly(len(points), count), *extremes]))


def _as_records(points: Array) -> Array:
    """A view that sorts by the first input, then by the second, as `points` are sorted."""
    if points.shape[1] == 1:
        return points[:, 0]
    return np.ascontiguousarray(points).view([("", float)] * points.shape[1])[:, 0]


def in_unit_box(points: Array) -> Array:
    spans = np.ptp(points, axis=0)
    return (points - points.min(axis=0)) / np.where(spans > 0, spans, 1)


def far_apart(points: Array, most: int) -> tuple[int, ...]:
    """The positions of a few points, each the farthest from those before it."""
    scaled = in_unit_box(points)
    chosen = [int(scaled.sum(axis=1).argmin())]
    nearest = np.full(len(points), np.inf)
    for _ in range(min(most, len(points)) - 1):
        nearest = np.minimum(nearest, np.linalg.norm(scaled - scaled[chosen[-1]], axis=1))
        chosen.append(int(nearest.round(9).argmax()))
    return tuple(sorted(set(chosen)))
