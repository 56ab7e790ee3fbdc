"""Ranking models of whole rows, such as networks, by their evidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayescheck.assess.common import Common
from bayescheck.assess.evidence import evidence
from bayescheck.assess.standing import Scores, Standing
from bayescheck.core.capabilities import WholeRows
from bayescheck.core.result import Result
from bayescheck.core.verdict import Verdict
from bayescheck.errors import Failed, InputError, Unavailable, listing
from bayescheck.methods.workspace import Workspace

CRITERION = "the evidence"
SCORES = (
    "A graph's elpd is its log evidence: the score of predicting each whole row from those before "
    "it. Standard errors are over the rows."
)


def on_common_nodes(targets: Mapping[str, Any]) -> Common:
    """Evidence compares only on the same cells, so each graph gains the nodes that it lacks."""
    index = next(iter(targets.values())).table.frame.index
    columns: dict[str, pd.Series] = {}
    for name, target in targets.items():
        for node, column in target.table.frame.items():
            if not (columns.setdefault(node, column).equals(column) and column.index.equals(index)):
                raise InputError(
                    f"{name} reads {node!r} otherwise than an earlier graph does. Graphs are "
                    "ranked on the same cells: give them all one table, and the same `categories`."
                )
    notes = [
        f"{name} lacks {listing(lacking)}, which it is taken to hold independent of the rest."
        for name, target in targets.items()
        if (lacking := [node for node in columns if node not in target.table.frame])
    ]
    frame = pd.DataFrame(columns)
    covering = {name: target.covering(frame) for name, target in targets.items()}
    positions = dict.fromkeys(targets, np.arange(len(frame)))
    return Common(covering, positions, index.to_numpy(), len(frame), 0, (SCORES, *notes))


def score_by_evidence(name: str, result: Result, workspace: Workspace) -> Standing:
    """A row scores its fit at the posterior mean, less an equal share of the price of fitting."""
    if result.estimate is None:
        return Standing(name, result, result.verdict)
    try:
        found = evidence(result, workspace)
    except (Unavailable, Failed) as reason:
        clause = reason if isinstance(reason, Unavailable) else "the time limit came first"
        return Standing(name, result, Verdict("failed", f"It has no evidence, since {clause}."))
    assert isinstance(result.target, WholeRows)
    [fitted] = result.target.row_log_likelihoods(result.posterior.draws.mean(axis=0)[None])
    scores = Scores(fitted + (found.log - fitted.sum()) / len(fitted), len(fitted))
    figures = {"elpd_validation": scores.total, "elpd_validation_se": scores.se} | found.figures
    return Standing(name, result, result.verdict, scores, figures, result.notes)
