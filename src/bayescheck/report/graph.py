"""A model's directed graph: its factorisation, and its picture with no program but matplotlib."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from bayescheck.core.target import Node

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Graph:
    nodes: tuple[Node, ...]

    @property
    def factorisation(self) -> str:
        """The joint density, the likelihood first: p(y | coef, sigma, X) p(coef) p(sigma)."""
        return " ".join(self.factors())

    def factors(self) -> Iterator[str]:
        """A deterministic variable has no factor, and gives way to what it is computed from."""
        by_name = {node.name: node for node in self.nodes}
        given: dict[str, list[str]] = {}
        for name in self.parents_first():
            through = (
                given[parent] if by_name[parent].role == "deterministic" else [parent]
                for parent in by_name[name].parents
            )
            given[name] = list(dict.fromkeys(source for part in through for source in part))
        random = [node for node in self.nodes if node.role in ("observed", "parameter")]
        for node in sorted(random, key=lambda node: (node.role != "observed", not node.parents)):
            conditions = ", ".join(given[node.name])
            yield f"p({node.name} | {conditions})" if conditions else f"p({node.name})"

    def parents_first(self) -> list[str]:
        return list(TopologicalSorter({n.name: n.parents for n in self.nodes}).static_order())

    def plot(self, path: str | os.PathLike[str] | None = None, *, force: bool = False) -> "Figure":
        """Draw the graph, and save it if `path` ends in .png, .svg or .pdf."""
        from bayescheck.report.graph_plot import plot_graph  # It imports matplotlib.

        return plot_graph(self.nodes, self.parents_first(), path, force=force)

    def __repr__(self) -> str:
        return self.factorisation
