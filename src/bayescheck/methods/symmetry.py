"""Relabellings, changes of sign and rotations that leave a density as it is.

A symmetric posterior is many copies of one piece. Methods work on one copy, the *domain*, into
which any point can be folded. A random copy of each draw then gives the whole posterior.
"""

from dataclasses import dataclass
from math import lgamma, log

import numpy as np
from scipy import sparse

from bayescheck.core.arrays import Array
from bayescheck.methods.climbing import Evaluate


@dataclass(frozen=True, eq=False)
class SignFlip:
    """In the domain, the coordinate `keys[0]` has this sign."""

    keys: Array
    sign: float
    maps: tuple[sparse.csr_array]

    @property
    def log_copies(self) -> float:
        return log(2)

    def settled(self, keys: Array) -> Array:
        return self.sign * np.abs(keys)

    def arrange(self, points: Array, by: Array) -> None:
        wrong = self.sign * by[:, 0] < 0
        points[wrong] = points[wrong] @ self.maps[0].T


@dataclass(frozen=True, eq=False)
class Relabelling:
    """In the domain, the coordinates `keys` rise. Each map exchanges two neighbouring labels."""

    keys: Array
    maps: tuple[sparse.csr_array, ...]

    @property
    def log_copies(self) -> float:
        return lgamma(len(self.keys) + 1)

    def settled(self, keys: Array) -> Array:
        return np.sort(keys, axis=1)

    def arrange(self, points: Array, by: Array) -> None:
        """A bubble sort of `by`, whose every exchange is also made on the point."""
        for end in range(len(self.maps), 0, -1):
            for at, exchange in enumerate(self.maps[:end]):
                wrong = by[:, at] > by[:, at + 1]
                points[wrong] = points[wrong] @ exchange.T
                by[wrong, at : at + 2] = by[wrong, at : at + 2][:, ::-1]


@dataclass(frozen=True, eq=False)
class Rotation:
    """Free factors, a column of `block` each, which any orthogonal matrix may mix.

    Its copies are not apart, so methods do not fold it. Only the finished draws are aligned.
    """

    block: Array

    def align(self, points: Array) -> Array:
        """Procrustes' rotation of each point to their common mean."""
        aligned, centre = points.copy(), points[0, self.block]
        for _ in range(2):
            left, _, right = np.linalg.svd(points[:, self.block].mT @ centre)
            aligned[:, self.block] = points[:, self.block] @ left @ right
            centre = aligned[:, self.block].mean(axis=0)
        return aligned

    def scatter(self, points: Array, rng: np.random.Generator) -> Array:
        turned, size = points.copy(), self.block.shape[1]
        left, _, right = np.linalg.svd(rng.standard_normal((len(points), size, size)))
        turned[:, self.block] = points[:, self.block] @ left @ right
        return turned


type Symmetry = SignFlip | Relabelling


@dataclass(frozen=True)
class Symmetries:
    """None of them moves the keys of another, so they can be folded in any order."""

    each: tuple[Symmetry, ...] = ()
    rotation: Rotation | None = None

    def __bool__(self) -> bool:
        return bool(self.each)

    @property
    def log_copies(self) -> float:
        return sum(symmetry.log_copies for symmetry in self.each)

    @property
    def key_sets(self) -> set[frozenset[int]]:
        return {frozenset(symmetry.keys.tolist()) for symmetry in self.each}

    def fold(self, points: Array) -> Array:
        folded = points.reshape(-1, points.shape[-1]).copy()
        for symmetry in self.each:
            symmetry.arrange(folded, folded[:, symmetry.keys])
        return folded.reshape(points.shape)

    def unfold(self, points: Array, rng: np.random.Generator) -> Array:
        """Each point in a copy chosen at random."""
        spread = points.copy()
        for symmetry in self.each:
            symmetry.arrange(spread, rng.standard_normal((len(points), len(symmetry.keys))))
        return spread if self.rotation is None else self.rotation.scatter(spread, rng)

    def restrict(self, evaluate: Evaluate) -> Evaluate:
        """The density within the domain, and none outside it."""

        def within(points: Array) -> tuple[Array, Array]:
            heights, gradients = evaluate(points)
            for symmetry in self.each:
                keys = points[:, symmetry.keys]
                heights[(symmetry.settled(keys) != keys).any(axis=1)] = -np.inf
            return heights, gradients

        return within if self else evaluate
