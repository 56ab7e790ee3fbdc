"""Predictions along one predictor, with the others held at typical values."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescheck.core.model import DeclaredTarget
from bayescheck.core.result import Result
from bayescheck.families.compress import spread_out
from bayescheck.predict.pieces import latents
from bayescheck.predict.prediction import Prediction
from bayescheck.predict.settings import (
    counts_trials,
    evenly,
    has_levels,
    input_column,
    levels_of,
    spelled,
    typed,
    with_each,
)

POINTS = 200
MOST_LEVELS = 40


@dataclass(frozen=True, eq=False)
class Band:
    along: str
    outcome: str
    """What the curve is of, fit for an axis."""
    level: float
    table: pd.DataFrame
    """The columns of `predict`, indexed by the predictor's values. For classes, each `p[label]`
    has a `lower[label]` and an `upper[label]`."""
    held: Mapping[str, str]
    """The value of every other input."""
    observed: pd.Series
    """The training outcome on the curve's scale, indexed by the predictor. Empty for classes."""


def band(
    result: Result,
    along: str,
    *,
    at: Mapping[str, object] | None = None,
    level: float | None = None,
    points: int = POINTS,
    until: object = None,
) -> Band:
    """Over the training range of `along`, or its commonest levels. `at` sets other inputs.

    `until` stretches the range to take in that number or date.
    """
    target, prediction = result.declared, Prediction(result, level)
    column, row = input_column(target, along), typical_row(target)
    for name, value in (at or {}).items():
        input_column(target, name)
        row[name] = typed(target, name, [value]).array
    if has_levels(column):
        values = levels_of(column)
        values = values[values.isin(column.value_counts().index[:MOST_LEVELS])]
    else:
        if until is not None:
            column = pd.concat([column, typed(target, along, [until])], ignore_index=True)
        values = evenly(column, points).drop_duplicates()
        if target.family.has_trials and counts_trials(target, along):
            values = values.round().drop_duplicates()
    rows = with_each(row, values)
    table = prediction.at(rows)
    if target.family.predicts_classes:
        table = table.assign(**_class_ends(prediction, rows))
    return Band(
        along,
        target.mean_label,
        prediction.level,
        table.set_axis(pd.Index(values)),
        {name: spelled(row[name].iloc[0], 6) for name in row if name != along},
        _observed(result, along),
    )


def typical_row(target: DeclaredTarget) -> pd.DataFrame:
    """One row with each input's median, or its commonest level. Every value is one that occurs."""
    frame = target.table.frame
    row = frame[list(target.inputs)].iloc[:1].copy()
    for name in target.inputs:
        column = frame[name].dropna()
        typical = column.mode()[:1] if has_levels(column) else column.quantile([0.5], "lower")
        row[name] = typical.array
    return row


def _class_ends(prediction: Prediction, rows: pd.DataFrame) -> dict[str, np.ndarray]:
    target, parts = prediction.target, []
    for latent in map(spread_out, latents(prediction.result, rows)):
        chances = target.family.mean(latent.mean, **latent.given)
        weights = 1.0 if latent.weights is None else latent.weights[..., None]
        weights = np.broadcast_to(weights, chances.shape)
        parts.append(
            np.quantile(chances, prediction.ends, 0, weights=weights, method="inverted_cdf")
        )
    ends = np.concatenate(parts, axis=1)
    return {
        f"{side}[{label}]": ends[end, :, at]
        for at, label in enumerate(target.classes)
        for end, side in enumerate(("lower", "upper"))
    }


def _observed(result: Result, along: str) -> pd.Series:
    target = result.declared
    frame, y = target.table.frame, target.y
    if target.family.predicts_classes:
        return pd.Series(dtype=float)
    if target.family.has_trials:
        y = y / target.latent(result.posterior.draws[:1], frame).trials
    return pd.Series(y, pd.Index(frame[along]))
