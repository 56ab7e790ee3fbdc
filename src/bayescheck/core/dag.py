"""A directed acyclic graph over a table's columns, and where its parameters lie in a layout."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.layout import Layout

type Cells = Mapping[str, Array]
"""By node: the place of each row's label, or -1; or else its number, or NaN."""


@dataclass(frozen=True)
class Vertex:
    """A *setting* is one combination of its labelled parents' labels, counted in C order."""

    name: str
    levels: tuple[str, ...]
    """Empty for a number."""
    labelled: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()
    """How many labels each of `labelled` has."""
    numeric: tuple[str, ...] = ()

    @property
    def parents(self) -> tuple[str, ...]:
        return *self.labelled, *self.numeric

    @property
    def family(self) -> tuple[str, ...]:
        return *self.parents, self.name

    @property
    def settings(self) -> int:
        return prod(self.shape)

    @property
    def width(self) -> int:
        """The parameters of a setting: each label's chance; or intercept, slopes and sigma."""
        return len(self.levels) or 2 + len(self.numeric)

    def with_parent(self, parent: "Vertex") -> "Vertex":
        labelled, shape, numeric = self.labelled, self.shape, self.numeric
        if parent.levels:
            labelled, shape = (*labelled, parent.name), (*shape, len(parent.levels))
        else:
            numeric = *numeric, parent.name
        return Vertex(self.name, self.levels, labelled, shape, numeric)

    def setting(self, cells: Cells) -> Array:
        """It broadcasts with the cells."""
        setting = np.zeros((1,) * cells[self.name].ndim, int)
        for name, size in zip(self.labelled, self.shape, strict=True):
            setting = setting * size + cells[name]
        return setting

    def complete(self, cells: Cells) -> tuple[Array, dict[str, Array]]:
        """The rows that hold the node and all its parents, and their cells."""
        whole = np.logical_and.reduce([is_known(cells[name]) for name in self.family])
        chosen = slice(None) if whole.all() else whole
        return whole, {name: cells[name][chosen] for name in self.family}


def is_known(column: Array) -> Array:
    return column >= 0 if column.dtype.kind == "i" else ~np.isnan(column)


@dataclass(frozen=True, eq=False)
class Dag:
    vertices: Mapping[str, Vertex]
    """Parents come before their children, and labels before numbers."""
    layout: Layout
    places: Mapping[str, Array]
    """The layout's columns for each node, (settings, width)."""

    @cached_property
    def labels(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices.values() if vertex.levels]

    @cached_property
    def numbers(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices.values() if not vertex.levels]

    @cached_property
    def inner(self) -> frozenset[str]:
        """The nodes that have a child."""
        return frozenset(name for vertex in self.vertices.values() for name in vertex.parents)

    def ancestry(self, names: Iterable[str], cut: Collection[str] = ()) -> list[Vertex]:
        """The nodes and their ancestors, in order, less those in `cut` and all behind them."""
        wanted = set(names)
        for vertex in reversed(list(self.vertices.values())):
            if vertex.name in wanted and vertex.name not in cut:
                wanted.update(vertex.parents)
        return [own for name, own in self.vertices.items() if name in wanted and name not in cut]

    def cells(self, rows: pd.DataFrame) -> dict[str, Array]:
        """A column that the rows lack is missing in all of them."""
        cells = {}
        for name, vertex in self.vertices.items():
            if name not in rows:
                cells[name] = np.full(len(rows), -1 if vertex.levels else np.nan)
            elif vertex.levels:
                labels = rows[name].astype("category").cat
                places = pd.Index(vertex.levels).get_indexer(labels.categories)
                cells[name] = np.append(places, -1)[labels.codes]
            else:
                cells[name] = rows[name].to_numpy(float)
        return cells

    def hidden(self, cells: Cells) -> dict[str, Array]:
        """Where each node is missing though a descendant is known. Any other gap says nothing."""
        needed = {name: is_known(column) for name, column in cells.items()}
        for vertex in reversed(list(self.vertices.values())):
            for name in vertex.parents:
                needed[name] = needed[name] | needed[vertex.name]
        return {name: needed[name] & ~is_known(cells[name]) for name in self.vertices}


def linked(scopes: Mapping[str, Iterable[str]]) -> list[tuple[set[str], list[str]]]:
    """Keys gathered wherever their scopes overlap, each group with the union of its scopes."""
    apart: list[tuple[set[str], list[str]]] = []
    groups: list[tuple[set[str], list[str]]] = []
    for key, own in scopes.items():
        scope, keys = set(own), [key]
        for group in [group for group in groups if group[0] & scope]:
            groups.remove(group)
            scope, keys = scope | group[0], group[1] + keys
        (groups if scope else apart).append((scope, keys))
    return groups + apart
