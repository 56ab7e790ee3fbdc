"""Asking a network about any of its nodes."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from bayescheck.core.capabilities import Queryable, WholeRows
from bayescheck.core.result import Result, interval_ends
from bayescheck.data import TableLike, open_table
from bayescheck.errors import InputError, unknown
from bayescheck.predict.prediction import cautions


def query(
    result: Result,
    node: str,
    given: Mapping[str, object] | None,
    do: Mapping[str, object] | None,
    level: float | None,
) -> pd.DataFrame:
    for stated in given, do:
        if not isinstance(stated, Mapping | None):
            raise InputError(f'`given` and `do` are dicts such as {{"b": "yes"}}, not {stated!r}.')
    ends = interval_ends(result.level if level is None else level)
    table = _network(result).query(result.posterior.draws, node, given or {}, do or {}, ends)
    table.attrs = {"notes": cautions(result)}
    return table


def about(result: Result, node: str | None, new: TableLike | None) -> Result:
    """The result with `node` as its outcome; by default the only node that new rows lack."""
    if node is None and new is not None and isinstance(result.target, WholeRows):
        source = open_table(new, otherwise=result.declared.table.schema.encoding)
        node = result.target.outcome_beside(source.columns)
    if node is None or node == result.declared.outcome_name:
        return result
    if node not in (network := _network(result)).nodes:
        raise unknown("node", str(node), network.nodes)
    target, estimate = network.about(node), result.posterior
    exact = None if estimate.exact is None else target.exact()
    return replace(result, target=target, estimate=replace(estimate, exact=exact))


def _network(result: Result) -> Queryable:
    if not isinstance(result.target, Queryable):
        raise InputError("Only a Network or NaiveBayes has nodes to ask about. Use predict.")
    return result.target
