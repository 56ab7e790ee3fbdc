"""A graph bound to its table: all that a network and naive Bayes share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd

from bayescheck.core.arrays import Array
from bayescheck.core.blueprint import Blueprint, JointMode
from bayescheck.core.capabilities import Simulation
from bayescheck.core.dag import Dag, Vertex, is_known
from bayescheck.core.family import Family
from bayescheck.core.layout import Layout
from bayescheck.core.model import DeclaredTarget, Model
from bayescheck.core.predictive import Latent
from bayescheck.core.priors import Prior
from bayescheck.core.states import pick
from bayescheck.data import Table
from bayescheck.errors import Unavailable, listing
from bayescheck.exact.inference import latent_of
from bayescheck.exact.network import NetworkPosterior, laid_out
from bayescheck.exact.node_laws import Law
from bayescheck.families import FAMILIES
from bayescheck.families.mixed import Mixed
from bayescheck.models.network.density import Written
from bayescheck.models.network.priors import law_of
from bayescheck.models.network.query import query

if TYPE_CHECKING:
    import pymc as pm

USUAL_MOST_MEMBERS = 64


@dataclass(frozen=True, eq=False)
class GraphTarget(DeclaredTarget):
    models_inputs: ClassVar[bool] = True
    model: Model
    table: Table
    dag: Dag
    outcome: str
    """The node that is predicted from the others."""
    priors: Mapping[str, Prior]
    stated: tuple[str, ...]
    notes: tuple[str, ...]
    centres: Mapping[str, Mapping[str, float]]
    """By node: the values of its numeric parents at which its intercept's prior is placed."""

    @abstractmethod
    def keys_of(self, vertex: Vertex) -> list[str]:
        """Those of its priors, in the order that `law_of` takes them."""

    @cached_property
    def cells(self) -> dict[str, Array]:
        return self.dag.cells(self.table.frame)

    @cached_property
    def laws(self) -> dict[str, Law]:
        return {
            name: law_of(
                own, [self.priors[k] for k in self.keys_of(own)], self.centres.get(name, {})
            )
            for name, own in self.dag.vertices.items()
        }

    @cached_property
    def y(self) -> Array:
        return np.where(is_known(own := self.cells[self.outcome]), own, np.nan)

    @property
    def family(self) -> Family:
        return FAMILIES["categorical"] if self.classes else Mixed(FAMILIES["normal"])

    @property
    def members(self) -> int:
        labels = {name for vertex in self.dag.numbers for name in vertex.labelled}
        settings = prod(self.dag.vertices[name].width for name in labels)
        return 1 if self.classes else min(settings, USUAL_MOST_MEMBERS)

    @property
    def outcome_name(self) -> str:
        return self.outcome

    @property
    def classes(self) -> tuple[str, ...]:
        return self.dag.vertices[self.outcome].levels

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(self.dag.vertices)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.nodes if name != self.outcome)

    @property
    def optional_inputs(self) -> tuple[str, ...]:
        return self.inputs

    @property
    def layout(self) -> Layout:
        return self.dag.layout

    @cached_property
    def _written(self) -> Written:
        return Written(self.dag, self.laws, self.cells)

    @cached_property
    def hidden(self) -> list[str]:
        """The nodes that some row lacks though it holds a descendant."""
        return [name for name, rows in self.dag.hidden(self.cells).items() if rows.any()]

    def to_pymc(self) -> "pm.Model":
        return self._written.pymc(self.outcome)

    def free_variables(self, values: Array) -> dict[str, Array]:
        return self._written.free_variables(values)

    def plain(self, jacobian: float = 1.0) -> Blueprint:
        return self._written.blueprint(jacobian)

    def mode_problem(self) -> JointMode:
        if numbers := [name for name in self.hidden if not self.dag.vertices[name].levels]:
            raise Unavailable(
                f"The missing values of {listing(numbers)} are sampled, and a mode over them too "
                "would understate the noise; use nuts."
            )
        if any(law.updated(self.cells).mode() is None for law in self.laws.values()):
            raise Unavailable(
                "A label that some setting of its parents never has leaves no single mode under "
                "this prior; raise the Dirichlet's alpha above 1, or use exact."
            )
        return JointMode(self.plain(jacobian=0.0))

    def exact(self) -> NetworkPosterior:
        if self.hidden:
            raise Unavailable(
                f"Some rows lack {listing(self.hidden)} but hold a descendant, which leaves no "
                "closed form; use nuts."
            )
        return NetworkPosterior(self.dag, self.laws, self.cells, self.outcome)

    def probes(self, values: Array) -> dict[str, Array]:
        """None, since log odds have heavy tails wherever a count is near zero."""
        return {}

    def latent(self, values: Array, rows: pd.DataFrame) -> Latent:
        return latent_of(self.dag, self.outcome, self.dag.cells(rows), values)

    def about(self, node: str) -> Self:
        return replace(self, outcome=node)

    def query(
        self,
        values: Array,
        node: str,
        given: Mapping[str, object],
        do: Mapping[str, object],
        ends: Array,
    ) -> pd.DataFrame:
        return query(self.dag, self.table.schema, values, node, given, do, ends)

    def prior_draws(self, count: int, rng: np.random.Generator) -> Array:
        return laid_out(self.dag, (law.draws(count, rng) for law in self.laws.values()), count)

    def log_priors(self, values: Array) -> dict[str, Array]:
        terms: dict[str, Array] = {}
        for name, law in self.laws.items():
            densities = law.log_density(values[:, self.dag.places[name]]).T
            for key, density in zip(self.keys_of(law.vertex), densities, strict=True):
                terms[key] = terms.get(key, 0) + density
        return terms

    def refit(self, positions: Array | None = None, y: Array | None = None) -> Self:
        target = self if y is None else self._with_cells({self.outcome: y})
        return target if positions is None else replace(target, table=target.table_at(positions))

    def _with_cells(self, cells: Mapping[str, Array]) -> Self:
        """What was missing stays so."""
        frame = self.table.frame.copy()
        for name, own in cells.items():
            known, levels = is_known(self.cells[name]), self.dag.vertices[name].levels
            if levels:
                frame[name] = pd.Categorical.from_codes(
                    np.where(known, own, -1).astype(int), levels
                )
            else:
                frame[name] = np.where(known, own, np.nan)
        return replace(self, table=replace(self.table, frame=frame))

    def simulate(self, rng: np.random.Generator) -> Simulation:
        """The model covers every node, so all are drawn, parents first."""
        values, count = self.prior_draws(1, rng), len(self.table.frame)
        cells = dict(self.cells)
        for name, vertex in self.dag.vertices.items():
            own = values[0, self.dag.places[name]][np.broadcast_to(vertex.setting(cells), count)]
            if vertex.levels:
                cells[name] = pick(own, rng)
            else:
                x = np.column_stack([np.ones(count), *(cells[each] for each in vertex.numeric)])
                cells[name] = rng.normal(np.vecdot(x, own[:, :-1]), own[:, -1])
        refitted = self._with_cells(cells)
        return Simulation(values, refitted, refitted)
