"""Names for the columns of a matrix of draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array


@dataclass(frozen=True)
class Variable:
    name: str
    coords: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The labels along each dimension, by the dimension's name. Empty for a scalar."""
    reported: bool = True
    """False for what only prediction or the prior needs: it is saved, but not shown or graded."""
    landmarks: tuple[int, ...] | None = None
    """Of a smooth function, whose neighbouring values all but coincide: a few far apart."""
    discrete: bool = False
    """True for what is drawn exactly given the rest, after being summed out: it need not mix."""
    folded: bool = False
    """True for one value a group, of which printed summaries give only the number."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords.values())

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def labels(self) -> list[str]:
        if not self.coords:
            return [self.name]
        return [f"{self.name}[{', '.join(map(str, at))}]" for at in product(*self.coords.values())]


@dataclass(frozen=True)
class Layout:
    """Variables laid side by side, each flattened in C order. Reported ones come first.

    Throughout the package, `values` is an array whose last axis follows a layout.
    """

    variables: tuple[Variable, ...]

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([variable.size for variable in self.variables], dtype=int).tolist()
        return {
            variable.name: slice(end - variable.size, end)
            for variable, end in zip(self.variables, ends, strict=True)
        }

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the reported columns, which are the first `len(labels)` of `values`."""
        return tuple(label for v in self.variables if v.reported for label in v.labels)

    @property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    def first_columns(self, most: int) -> list[int]:
        """The first few of each reported variable, so that a long vector crowds out none."""
        places = np.concatenate([np.arange(v.size) for v in self.variables if v.reported])
        return sorted(np.argsort(places, kind="stable")[:most].tolist())

    def printed_columns(self, most: int) -> list[int]:
        """The same, of the variables that are not folded away."""
        shown = [v for v in self.variables if v.reported and not v.folded]
        if not shown:
            return self.first_columns(most)
        columns = np.concatenate([np.arange(v.size) + self.slices[v.name].start for v in shown])
        return columns[Layout(tuple(shown)).first_columns(most)].tolist()

    @property
    def distinct_columns(self) -> Array:
        """The reported columns, but of a smooth function only its landmarks."""
        columns = [
            self.slices[v.name].start + at
            for v in self.variables
            if v.reported
            for at in v.landmarks or range(v.size)
        ]
        return np.array(columns, dtype=int)

    @property
    def is_discrete(self) -> Array:
        """For each reported column."""
        shown = [v for v in self.variables if v.reported]
        return np.repeat([v.discrete for v in shown], [v.size for v in shown]).astype(bool)

    @property
    def continuous_columns(self) -> Array:
        """The reported columns whose draws show how well a method did."""
        return np.flatnonzero(~self.is_discrete)

    def unpack(self, values: Array) -> dict[str, Array]:
        leading = values.shape[:-1]
        return {
            v.name: values[..., self.slices[v.name]].reshape((*leading, *v.shape))
            for v in self.variables
        }

    def pack(self, arrays: Mapping[str, Array], count: int) -> Array:
        """The inverse of `unpack` for `count` draws. Arrays outside the layout are left out."""
        columns = [np.reshape(arrays[v.name], (count, v.size)) for v in self.variables]
        return np.concatenate([np.empty((count, 0)), *columns], axis=1)


def evenly(total: int, most: int) -> Array:
    """At most `most` positions below `total`, spread evenly, the ends included."""
    return np.unique(np.linspace(0, total - 1, min(total, most)).round().astype(int))
