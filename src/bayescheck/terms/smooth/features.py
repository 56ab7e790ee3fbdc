"""Functions whose weights are independent standard normals under a spline's roughness penalty.

Each kind reads inputs that have been standardised, and so have no unit or origin.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import linalg, special
from scipy.interpolate import make_interp_spline
from scipy.spatial.distance import cdist

from bayescheck.core.arrays import Array
from bayescheck.core.batches import batches
from bayescheck.terms.gp.inducing import covering, far_apart

type Columns = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Features(ABC):
    knots: Array
    most_knots: ClassVar[int] = 300
    first_size: ClassVar[int] = 12
    """How many columns a curve starts with."""

    @classmethod
    @abstractmethod
    def over(cls, points: Array) -> Self:
        """For these distinct inputs."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def mixed(self, mixing: Array) -> Columns:
        """The function that gives the features at some points, times a matrix."""

    @property
    def cover(self) -> Array:
        """Points all over its domain."""
        return self.knots.reshape(len(self.knots), -1)

    def trend(self, points: Array) -> Array:
        """The functions that the penalty leaves alone. The constant is first."""
        return np.column_stack([np.ones(len(points)), points])


class Cubic(Features):
    """The penalty is ∫f″². f″ is linear between the knots, and zero beyond them."""

    @classmethod
    def over(cls, points: Array) -> Self:
        x = points[:, 0]
        # Half follow the inputs and half are evenly spaced, so that a gap has some too.
        even = np.linspace(x[0], x[-1], min(4 * len(x) + 1, 10 * cls.most_knots))
        both = np.union1d(x, even)
        share = np.interp(both, x, np.linspace(0, 1, len(x))) + (both - x[0]) / np.ptp(x)
        count = min(cls.most_knots, 4 * len(x))
        return cls(np.unique(np.interp(np.linspace(0, 2, count), share, both)))

    @property
    def size(self) -> int:
        return len(self.knots) - 2

    def mixed(self, mixing: Array) -> Columns:
        gaps = np.diff(self.knots)
        root = linalg.cholesky_banded([gaps[:-1] / 6, (gaps[:-1] + gaps[1:]) / 3])
        bends = np.pad(linalg.solve_banded((0, 1), root, mixing), ((1, 1), (0, 0)))
        slope = make_interp_spline(self.knots, bends, k=1).antiderivative()
        curve = slope.antiderivative()

        def columns(points: Array) -> Array:
            inside = points[:, 0].clip(*self.knots[[0, -1]])
            values = curve(inside)
            beyond = np.flatnonzero(inside != points[:, 0])
            values[beyond] += slope(inside[beyond]) * (points[beyond] - inside[beyond, None])
            return values

        return columns


class Cyclic(Features):
    """The same penalty around a circle of length 1. The knots are the harmonics' numbers."""

    @classmethod
    def over(cls, points: Array) -> Self:
        return cls(np.arange(1.0, 1 + min(cls.most_knots // 2, 2 * len(points))))

    @property
    def size(self) -> int:
        return 2 * len(self.knots)

    def mixed(self, mixing: Array) -> Columns:
        def waves(points: Array) -> Array:
            angles = 2 * np.pi * points * self.knots
            return np.hstack([np.sin(angles), np.cos(angles)])

        return _in_batches(waves, mixing / np.tile(self.knots, 2)[:, None] ** 2)

    @property
    def cover(self) -> Array:
        return np.linspace(0, 1, self.size + 1, endpoint=False)[:, None]

    def trend(self, points: Array) -> Array:
        return np.ones((len(points), 1))


class ThinPlate(Features):
    """The penalty is ∬ f_xx² + 2 f_xz² + f_zz², whose splines are sums of r² log r."""

    most_knots: ClassVar[int] = 500
    first_size: ClassVar[int] = 30

    @classmethod
    def over(cls, points: Array) -> Self:
        among = points[covering(points, 2 * cls.most_knots)]
        return cls(among[list(far_apart(among, cls.most_knots))])

    @property
    def size(self) -> int:
        return len(self.knots)

    def _radial(self, points: Array) -> Array:
        squares = cdist(points, self.knots, "sqeuclidean")
        return special.xlogy(squares, squares)

    @cached_property
    def _whitening(self) -> Array:
        """A symmetric root, which no choice of signs or of a basis can change."""
        bending = linalg.null_space(self.trend(self.knots).T)
        energies, vectors = np.linalg.eigh(bending.T @ self._radial(self.knots) @ bending)
        vectors, is_resolved = bending @ vectors, energies > 1e-12 * energies[-1]
        return vectors[:, is_resolved] / np.sqrt(energies[is_resolved]) @ vectors[:, is_resolved].T

    def mixed(self, mixing: Array) -> Columns:
        return _in_batches(self._radial, self._whitening @ mixing)


def _in_batches(features: Columns, mixing: Array) -> Columns:
    def columns(points: Array) -> Array:
        values = np.empty((len(points), mixing.shape[1]))
        for batch in batches(len(points), len(mixing)):
            values[batch] = features(points[batch]) @ mixing
        return values

    return columns
