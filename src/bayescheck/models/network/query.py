"""A question put to a fitted network, and its answer with the posterior's uncertainty."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from bayescheck.core.arrays import Array
from bayescheck.core.dag import Dag, is_known
from bayescheck.data import Schema, new_rows
from bayescheck.errors import InputError, unknown
from bayescheck.exact.inference import Question
from bayescheck.exact.node_laws import LEAST_CHANCE


def query(
    dag: Dag,
    schema: Schema,
    values: Array,
    node: str,
    given: Mapping[str, object],
    do: Mapping[str, object],
    ends: Array,
) -> pd.DataFrame:
    """One row for each label's chance, or one for a number's mean."""
    for name in node, *given, *do:
        if not isinstance(name, str) or name not in dag.vertices:
            raise unknown("node", str(name), dag.vertices)
    if node in given or node in do:
        raise InputError(
            f"{node!r} is what the query asks about, so it cannot be given or set too."
        )
    seen, forced = _cells(dag, schema, given), _cells(dag, schema, do)
    for name in (name for name in seen if name in forced and seen[name] != forced[name]):
        raise InputError(
            f"The evidence is impossible: {name!r} is set to {do[name]!r}, so it cannot be seen "
            f"to be {given[name]!r}."
        )
    log_joint, means, _ = Question(dag, node, seen | forced, do).answer(values, 1)
    labels = {name: at for name, at in seen.items() if dag.vertices[name].levels}
    if labels:
        chance = Question(dag, None, labels | forced, do).answer(values, 1).log_joint
        if (lost := np.mean(chance <= np.log(2 * LEAST_CHANCE))) > 0:
            raise InputError(
                f"The evidence {dict(given)} is impossible under {lost:.1%} of the fit's draws. "
                "Give less of it, or fit with a larger Dirichlet prior."
            )
    chances, levels = special.softmax(log_joint[:, 0], axis=1), dag.vertices[node].levels
    draws = chances if levels else np.vecdot(chances, means[:, 0])[:, None]
    lower, upper = np.quantile(draws, ends, axis=0)
    columns = {"mean": draws.mean(axis=0), "sd": draws.std(axis=0), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, pd.Index(levels or [node], name=node if levels else None))


def _cells(dag: Dag, schema: Schema, stated: Mapping[str, object]) -> dict[str, Array]:
    """Each value is read as a cell of a new row would be."""
    if not stated:
        return {}
    for name in (name for name, value in stated.items() if not pd.api.types.is_scalar(value)):
        raise InputError(f"A query takes one value for {name!r}, not {stated[name]!r}.")
    [row] = new_rows(pd.DataFrame([dict(stated)]), schema, list(stated))
    cells = {name: own for name, own in dag.cells(row).items() if name in stated}
    for name in (name for name, own in cells.items() if not is_known(own).all()):
        raise InputError(f"The query has no value for {name!r}. Give one, or leave the node out.")
    return cells
