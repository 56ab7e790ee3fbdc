"""`NaiveBayes`: the network whose only edges lead from a class to each feature."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, field_validator

from bayescheck.core.arrays import Json
from bayescheck.core.dag import Dag, Vertex
from bayescheck.core.layout import Layout, Variable
from bayescheck.core.model import Model
from bayescheck.core.priors import DIRICHLET, Prior, as_prior, make_prior
from bayescheck.core.target import Description, Node
from bayescheck.data import Table, TableLike, parse_formula
from bayescheck.errors import InputError, listing
from bayescheck.families.classes import MOST_CLASSES
from bayescheck.models.network.columns import read_nodes, require_usable
from bayescheck.models.network.priors import default_priors, keys_of, settled, shown
from bayescheck.models.network.target import GraphTarget

ALPHAS = {"class_alpha": "share", "alpha": "chance"}
MOST_PARAMETERS = 10_000


class NaiveBayes(Model):
    """A class from features that are independent within it, as in `NaiveBayes("species ~ .")`.

    Labels are categorical within each class, and numbers normal. `alpha` and `class_alpha` are
    the concentrations of the Dirichlet priors on each feature's levels and on the classes.
    """

    kind: ClassVar[str] = "naive_bayes"
    formula: str
    alpha: PositiveFloat | None = None
    class_alpha: PositiveFloat | None = None

    def __init__(self, formula: str | None = None, **keywords: Any) -> None:
        if formula is not None:
            keywords["formula"] = formula
        super().__init__(**keywords)

    @field_validator("formula")
    @classmethod
    def _check_formula(cls, text: str) -> str:
        formula = parse_formula(text)
        derived = [
            factor
            for factor in (formula.outcome, *formula.factors)
            if factor.columns and not isinstance(factor.node, str)
        ]
        if derived or formula.groups or any(len(term) > 1 for term in formula.terms):
            raise InputError(
                'Naive Bayes takes a sum of plain columns, as in "y ~ a + C(b)" or "y ~ .", not '
                f"{text!r}. Add a transformed column to the table instead."
            )
        return text

    def bind(self, data: TableLike | None = None) -> "NaiveBayesTarget":
        source, formula = self.source(data), parse_formula(self.formula)
        outcome, *inputs = formula.columns(source.columns)
        labelled = outcome, *formula.categorical_columns
        table, constant, notes = read_nodes(self, source, inputs, [outcome], *labelled)
        inputs = [name for name in inputs if name not in constant]
        _require_usable(table, outcome, inputs)
        dag = _star(table, outcome, inputs)
        cells = dag.cells(table.frame)
        defaults: dict[str, Prior] = {}
        for vertex in dag.numbers:
            defaults |= dict(zip(keys_of(vertex, "mu"), default_priors(vertex, cells), strict=True))
        hint = "The Dirichlet priors are set by alpha and class_alpha."
        normals, stated = settled(self.priors, defaults, hint)
        if constant:
            notes.insert(0, f"Left out for having one value at most: {listing(constant)}.")
        if gaps := int(table.frame[inputs].isna().any(axis=1).sum()):
            notes.append(f"A feature is missing in {gaps:,} of the rows, which count for the rest.")
        alphas = {key: make_prior(DIRICHLET, getattr(self, key) or 1) for key in ALPHAS}
        stated += [key for key in ALPHAS if getattr(self, key) is not None]
        told = alphas | normals, tuple(stated), tuple(notes)
        return NaiveBayesTarget(self, table, dag, outcome, *told, {})

    def restore(self, state: Json, table: Table) -> "NaiveBayesTarget":
        outcome, stored = state["outcome"], state["priors"]
        priors = {key: make_prior(DIRICHLET, stored[key]) for key in ALPHAS}
        priors |= {key: as_prior(text) for key, text in stored["normals"].items()}
        dag, told = _star(table, outcome, state["inputs"]), (stored["stated"], state["notes"])
        return NaiveBayesTarget(
            self, table, dag, outcome, priors, tuple(told[0]), tuple(told[1]), {}
        )


def _star(table: Table, outcome: str, inputs: Sequence[str]) -> Dag:
    """Every variable has the classes along its last axis."""
    root = Vertex(outcome, table.schema.columns[outcome].levels)
    leaves = [Vertex(name, table.schema.columns[name].levels).with_parent(root) for name in inputs]
    labels, numbers = [v for v in leaves if v.levels], [v for v in leaves if not v.levels]
    classes, features = {"class": root.levels}, {"feature": tuple(v.name for v in numbers)}
    levels = tuple(f"{vertex.name}={level}" for vertex in labels for level in vertex.levels)
    variables = (
        Variable("share", classes),
        Variable("chance", {"level": levels} | classes),
        Variable("mu", features | classes),
        Variable("sigma", features | classes),
    )
    layout = Layout(tuple(variable for variable in variables if variable.size))
    rows = np.arange(layout.size).reshape(-1, root.width)
    share, *tables, normals = np.split(rows, np.cumsum([1, *(v.width for v in labels)]))
    places = [
        share,
        *(own.T for own in tables),
        *normals.reshape(2, -1, root.width).transpose(1, 2, 0),
    ]
    vertices = {vertex.name: vertex for vertex in (root, *labels, *numbers)}
    return Dag(vertices, layout, dict(zip(vertices, places, strict=True)))


def _require_usable(table: Table, outcome: str, inputs: Sequence[str]) -> None:
    columns = table.schema.columns
    classes = columns[outcome].levels
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"Naive Bayes takes 2 to {MOST_CLASSES} classes, but {outcome!r} has "
            f"{len(classes):,}: {listing(classes)}. For a measurement, use a regression."
        )
    require_usable(table, inputs, "formula")
    sizes = {name: len(columns[name].levels) or 2 for name in inputs}
    if (size := len(classes) * (1 + sum(sizes.values()))) > MOST_PARAMETERS:
        raise InputError(
            f"These features and classes make {size:,} parameters, and the limit is "
            f"{MOST_PARAMETERS:,}. Use fewer features, or merge the levels of "
            f"{max(sizes, key=sizes.__getitem__)!r}."
        )


@dataclass(frozen=True, eq=False)
class NaiveBayesTarget(GraphTarget):
    model: NaiveBayes

    def keys_of(self, vertex: Vertex) -> list[str]:
        if vertex.levels:
            return ["alpha" if vertex.parents else "class_alpha"]
        return keys_of(vertex, "mu")

    @cached_property
    def description(self) -> Description:
        def node(columns: Collection[str], several: str) -> str:
            """A column may have the name of another node."""
            name = ", ".join(columns) if len(columns) < 3 else several
            return f"{name} (column)" if name in self.layout.slices else name

        root, *labelled = (vertex.name for vertex in self.dag.labels)
        outcome, priors = node([root], ""), shown(self.priors)
        priors |= {key: f"{priors[key]} on {variable}" for key, variable in ALPHAS.items()}
        nodes = [Node("share"), Node(outcome, ("share",), "observed")]
        if labelled:
            labels = node(labelled, "categorical features")
            nodes += [Node("chance"), Node(labels, (outcome, "chance"), "observed")]
        else:
            del priors["alpha"]
        if self.dag.numbers:
            numbers = node([vertex.name for vertex in self.dag.numbers], "numeric features")
            nodes += [Node("sigma"), Node("mu", ("sigma",))]
            nodes.append(Node(numbers, (outcome, "mu", "sigma"), "observed"))
        return Description(
            title=f"Naive Bayes: {self.model.formula}",
            priors=priors,
            graph=tuple(nodes),
            rows=self.table.rows,
            notes=self.notes,
            default_priors=frozenset(priors).difference(self.stated),
        )

    def state(self) -> Json:
        alphas = {key: self.priors[key].values[0] for key in ALPHAS}
        normals = {key: prior.text() for key, prior in self.priors.items() if key not in ALPHAS}
        return {
            "outcome": self.outcome,
            "inputs": self.inputs,
            "priors": alphas | {"normals": normals, "stated": self.stated},
            "notes": self.notes,
        }
