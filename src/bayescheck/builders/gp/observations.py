"""The rows that a GP is fitted to, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.family import Family


@dataclass(frozen=True, eq=False)
class Observations:
    family: Family
    points: Array
    """The distinct inputs, sorted, one a row."""
    index: Array
    """Each row's place among the points."""
    y: Array
    offset: Array
    given: Mapping[str, Array]

    @classmethod
    def of(
        cls, family: Family, inputs: Array, y: Array, offset: Array, given: Mapping[str, Array]
    ) -> "Observations":
        points, index = np.unique(inputs + 0.0, axis=0, return_inverse=True)
        return cls(family, np.ascontiguousarray(points), index.ravel(), y, offset, given)

    def at_points(self, chosen: Array) -> "Observations":
        """The rows at some of the points."""
        kept = np.isin(self.index, chosen)
        given = {name: column[kept] for name, column in self.given.items()}
        inputs = self.points[self.index[kept]]
        return self.of(self.family, inputs, self.y[kept], self.offset[kept], given)

    def total(self, by_row: Array) -> Array:
        """The sum over the rows at each point."""
        return np.bincount(self.index, by_row, len(self.points))

    @cached_property
    def counts(self) -> Array:
        return self.total(np.ones(len(self.y)))

    @cached_property
    def means(self) -> Array:
        """Of y less the offset, at each point."""
        return self.total(self.y - self.offset) / self.counts

    def locate(self, inputs: Array) -> Array:
        """Each input's place among the points, or -1."""
        wanted = _as_records(inputs)
        known = _as_records(self.points)
        places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        return np.where(known[places] == wanted, places, -1)


def _as_records(points: Array) -> Array:
    """A view that sorts by the first input, then by the second, as `points` are sorted."""
    if points.shape[1] == 1:
        return points[:, 0]
    return np.ascontiguousarray(points).view([("", float)] * points.shape[1])[:, 0]


def evenly(total: int, most: int) -> Array:
    """At most `most` positions below `total`, spread evenly, the ends included."""
    return np.unique(np.linspace(0, total - 1, min(total, most)).round().astype(int))


def in_unit_box(points: Array) -> Array:
    spans = np.ptp(points, axis=0)
    return (points - points.min(axis=0)) / np.where(spans > 0, spans, 1)


def far_apart(points: Array, most: int) -> tuple[int, ...]:
    """The positions of a few points, each the farthest from those before it."""
    scaled = in_unit_box(points)
    chosen = [int(scaled.sum(axis=1).argmin())]
    for _ in range(most - 1):
        nearest = np.linalg.norm(scaled[:, None] - scaled[chosen], axis=2).min(axis=1)
        chosen.append(int(nearest.round(9).argmax()))
    return tuple(sorted(set(chosen)))
