"""`graph`: a model's graph and factorisation, without fitting it."""

from typing import Any

from bayescheck.data import TableLike
from bayescheck.report.graph import Graph
from bayescheck.workflow.targets import make_target


def graph(model: Any, data: TableLike | None = None) -> Graph:
    """The graph of a declared model or a `pm.Model`, with `factorisation` and `plot()`."""
    return Graph(make_target(model, data, None).description.graph)
