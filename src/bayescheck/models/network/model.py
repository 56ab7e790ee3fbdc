"""The declaration `Network`, and its target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import field_validator

from bayescheck.core.arrays import Array, Json
from bayescheck.core.dag import Dag, Vertex
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.model import Model
from bayescheck.core.priors import Prior, as_prior
from bayescheck.core.target import Description, Node
from bayescheck.data import Table, TableLike
from bayescheck.errors import InputError, listing, unknown
from bayescheck.exact.inference import answers
from bayescheck.models.network.columns import read_nodes, require_usable
from bayescheck.models.network.independence import contradictions
from bayescheck.models.network.priors import default_priors, keys_of, kind_of, settled, shown
from bayescheck.models.network.target import GraphTarget

ARROW = "->"
MOST_NODES, MOST_PARAMETERS, MOST_TITLED_EDGES = 1000, 20_000, 6


class Network(Model):
    """A Bayesian network over a table's columns, as in `Network(edges=["a -> b", "b -> c"])`.

    A node of labels has a table of chances. A numeric node is normal, and linear in its numeric
    parents within each setting of its labelled ones. `nodes` adds columns that have no edge, and
    `outcome` is the node that is predicted unless another is asked for.
    """

    kind: ClassVar[str] = "network"
    edges: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    outcome: str | None = None

    def __init__(self, edges: Sequence[Any] | None = None, **keywords: Any) -> None:
        if edges is not None:
            keywords["edges"] = edges
        super().__init__(**keywords)
        if not 1 <= len(self.parents) <= MOST_NODES:
            raise InputError(
                f"A network takes 1 to {MOST_NODES:,} nodes, not {len(self.parents):,}. Name them "
                'in its edges, as in edges = ["a -> b"].'
            )
        if self.outcome is not None and self.outcome not in self.parents:
            raise unknown("node", self.outcome, self.parents)
        try:
            TopologicalSorter(self.parents).prepare()
        except CycleError as error:
            cycle = f" {ARROW} ".join(error.args[1])
            raise InputError(f"The edges form a cycle, {cycle}. Remove one of them.") from None

    @field_validator("edges", "nodes", mode="before")
    @classmethod
    def _read_list(cls, stated: object) -> object:
        """An edge may be a pair, too."""
        if not isinstance(stated, list | tuple):
            return (stated,) if isinstance(stated, str) else stated
        return tuple(
            f" {ARROW} ".join(map(str, own)) if isinstance(own, list | tuple) else own
            for own in stated
        )

    @property
    def parents(self) -> dict[str, list[str]]:
        """Of every node, in the order in which the edges name them."""
        parents: dict[str, list[str]] = {}
        for edge in self.edges:
            names = [name.strip().strip("`") for name in edge.split(ARROW)]
            if len(names) < 2 or not all(names):
                raise InputError(
                    f'An edge is written "parent -> child", not {edge!r}. A column with no edge '
                    "goes in `nodes`."
                )
            parents.setdefault(names[0], [])
            for parent, child in pairwise(names):
                if parent not in parents.setdefault(child, []):
                    parents[child].append(parent)
        return parents | {name: [] for name in self.nodes if name not in parents}

    def bind(self, data: TableLike | None = None) -> "NetworkTarget":
        source, nodes = self.source(data), list(self.parents)
        table, constant, notes = read_nodes(self, source, nodes, ())
        if constant:
            raise InputError(
                f"A node needs two values or more, which {listing(constant)} lacks. Leave it out."
            )
        require_usable(table, nodes, "graph")
        dag = self._dag(table)
        cells = dag.cells(table.frame)
        defaults: dict[str, Prior] = {}
        for vertex in dag.vertices.values():
            defaults |= dict(zip(keys_of(vertex), default_priors(vertex, cells), strict=True))
        priors, stated = settled(self.priors, defaults)
        centres = {
            vertex.name: {name: float(np.nanmean(cells[name])) for name in vertex.numeric}
            for vertex in dag.numbers
            if vertex.numeric and keys_of(vertex)[0] not in stated
        }
        if gaps := int(table.frame.isna().any(axis=1).sum()):
            notes.append(f"A cell is missing in {gaps:,} of the rows, which count for the rest.")
        linked = [name for name, parents in self.parents.items() if parents] or nodes
        outcome = self.outcome or [name for name in linked if name not in dag.inner][-1]
        return NetworkTarget(
            self, table, dag, outcome, priors, tuple(stated), tuple(notes), centres
        )

    def restore(self, state: Json, table: Table) -> "NetworkTarget":
        priors = {key: as_prior(text) for key, text in state["priors"].items()}
        told = tuple(state["stated"]), tuple(state["notes"]), state["centres"]
        return NetworkTarget(self, table, self._dag(table), state["outcome"], priors, *told)

    def _dag(self, table: Table) -> Dag:
        parents, columns = self.parents, table.schema.columns
        alone = {name: Vertex(name, columns[name].levels) for name in parents}
        vertices = {}
        for name in sorted(
            TopologicalSorter(parents).static_order(), key=lambda n: not alone[n].levels
        ):
            vertex = reduce(Vertex.with_parent, map(alone.__getitem__, parents[name]), alone[name])
            if vertex.levels and vertex.numeric:
                raise InputError(
                    f"{name!r} holds labels, so its parents must too, but {vertex.numeric[0]!r} "
                    f"holds numbers. If they are codes, add categories = {list(vertex.numeric)}. "
                    "Otherwise reverse the edge, or bin them."
                )
            vertices[name] = vertex
        sizes = {name: vertex.settings * vertex.width for name, vertex in vertices.items()}
        if (size := sum(sizes.values())) > MOST_PARAMETERS:
            largest = max(sizes, key=sizes.__getitem__)
            raise InputError(
                f"The graph has {size:,} parameters, and the limit is {MOST_PARAMETERS:,}. The "
                f"table of {largest!r} has {sizes[largest]:,}: give it fewer parents or labels."
            )
        return Dag(vertices, *_laid_out(vertices))


def _laid_out(vertices: Mapping[str, Vertex]) -> tuple[Layout, dict[str, Array]]:
    """Names such as chance[c=yes | b=no] and coef[y: x | b=no], and each node's columns."""
    labels: dict[str, list[str]] = {"chance": [], "intercept": [], "coef": [], "sigma": []}
    found: dict[str, list[tuple[str, int]]] = {name: [] for name in vertices}
    for name, vertex in vertices.items():
        own = [("chance", f"{name}={level}") for level in vertex.levels] or [
            ("intercept", name),
            *(("coef", f"{name}: {parent}") for parent in vertex.numeric),
            ("sigma", name),
        ]
        settings = ([f"{p}={level}" for level in vertices[p].levels] for p in vertex.labelled)
        for setting, (kind, label) in product(product(*settings), own):
            found[name].append((kind, len(labels[kind])))
            labels[kind].append(" | ".join(filter(None, (label, ", ".join(setting)))))
    layout = Layout(
        tuple(Variable(kind, {f"{kind}_of": tuple(own)}) for kind, own in labels.items() if own)
    )
    return layout, {
        name: np.reshape(
            [layout.slices[kind].start + at for kind, at in own], (-1, vertices[name].width)
        )
        for name, own in found.items()
    }


@dataclass(frozen=True, eq=False)
class NetworkTarget(GraphTarget):
    model: Network

    def keys_of(self, vertex: Vertex) -> list[str]:
        return keys_of(vertex)

    @cached_property
    def description(self) -> Description:
        vertices = self.dag.vertices
        edges = [f"{p} {ARROW} {name}" for name, own in self.model.parents.items() for p in own]
        counted = f"{len(vertices):,} nodes and {len(edges):,} edges"
        named = ", ".join(edges) if 0 < len(edges) <= MOST_TITLED_EDGES else counted
        priors = shown(self.priors, [f"intercept[{name}]" for name in self.centres])
        defaults = set(priors).difference(self.stated)
        tables = {key: text for key, text in priors.items() if kind_of(key) == "table"}
        if len({(text, key in defaults) for key, text in tables.items()}) == 1:
            first = next(iter(tables))
            priors = {"table": tables[first]} | {k: v for k, v in priors.items() if k not in tables}
            defaults = defaults.difference(tables) | ({"table"} if first in defaults else set())
        return Description(
            title=f"Network: {named}",
            priors=priors,
            graph=tuple(Node(name, own.parents, "observed") for name, own in vertices.items()),
            rows=self.table.rows,
            notes=self.notes,
            default_priors=frozenset(defaults),
        )

    @cached_property
    def _contradictions(self) -> tuple[str, ...]:
        return contradictions(self.dag, self.cells)

    def findings(self, values: Array) -> tuple[Mapping[str, float], tuple[str, ...]]:
        return {}, self._contradictions

    def row_log_likelihoods(self, values: Array) -> Array:
        return answers(self.dag, None, self.cells, values).log_joint[..., 0]

    def outcome_beside(self, columns: Collection[str]) -> str:
        lacking = [name for name in self.nodes if name not in columns]
        return self.model.outcome or (lacking[0] if len(lacking) == 1 else self.outcome)

    def covering(self, frame: pd.DataFrame) -> "NetworkTarget":
        if set(frame) == set(self.nodes):
            return self
        wider = self.model.but(nodes=tuple(frame), data=None).bind(frame)
        return replace(wider, table=replace(wider.table, rows=self.table.rows))

    def state(self) -> Json:
        return {
            "outcome": self.outcome,
            "priors": {key: prior.text() for key, prior in self.priors.items()},
            "stated": self.stated,
            "notes": self.notes,
            "centres": self.centres,
        }
